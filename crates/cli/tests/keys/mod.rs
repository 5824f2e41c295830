//! Working out the payload keys that are in use, so that a test can search for them.

use std::fs;
use std::path::Path;

use sealmq_seal::channel::ChannelKey;
use sealmq_seal::device::DeviceSecret;
use sealmq_seal::sign::VerifyingKey;
use sealmq_seal::wrap::Expected;
use sealmq_wire::envelope::Origin;
use sealmq_wire::message::{Purpose, Signed, Wrap};
use sealmq_wire::versioned;

use crate::common::{Identity, Node, TOPIC};

/// The derivation of docs/protocol.md, written again from that page.
pub fn kdf<const N: usize>(secret: &[u8], purpose: &str, context: &[&[u8]]) -> [u8; N] {
    let (info, mut key) =
        ([b"sealmq/1 ", purpose.as_bytes(), &[0], &context.concat()].concat(), [0; N]);
    hkdf::Hkdf::<sha2::Sha256>::from_prk(secret).unwrap().expand(&info, &mut key).unwrap();
    key
}

pub fn files(folder: &Path) -> Vec<u8> {
    fs::read_dir(folder)
        .unwrap()
        .flat_map(|entry| fs::read(entry.unwrap().path()).unwrap_or_default())
        .collect()
}

/// The key of a stream on `TOPIC`.
pub fn stream_key(secret: &DeviceSecret, origin: Origin) -> [u8; 32] {
    let (device, epoch) = (origin.device.to_be_bytes(), secret.epoch.to_be_bytes());
    kdf(secret.secret.expose(), "stream", &[&device, &epoch, &origin.stream, TOPIC.as_bytes()])
}

/// Every key from the top of the channel down to `TOPIC`, from the last wrap in a node's log that
/// the gateway with the key `issuer` made for `reader`.
pub fn channel_keys(node: &Node, reader: &Identity, issuer: &[u8; 32]) -> Vec<[u8; 32]> {
    let (log, it) = (files(&node.site.broker_folder()), reader.credentials());
    let inbox = format!("/to/{}/key/", it.membership.name);
    let issuer = &VerifyingKey::from_bytes(issuer).unwrap();
    let open = |at: usize| {
        let bytes = log.get(at..)?.strip_prefix(&[versioned::VERSION])?;
        let (signed, _) = postcard::take_from_bytes::<Signed<Wrap>>(bytes).ok()?;
        let expected = Expected {
            site: &it.membership.site,
            issuer,
            recipient: it.membership.id,
            purpose: Purpose::ChannelKeys,
            epoch: versioned::decode::<Wrap>(&signed.body).ok()?.label.epoch,
            now: 0,
        };
        it.keyring.wrapping().open::<Vec<ChannelKey>>(&signed, expected).ok()
    };
    // A wrap follows its topic closely.
    let keys = memchr::memmem::rfind_iter(&log, &inbox).flat_map(|at| at..at + 256).find_map(open);
    let top = serde_json::to_value(&keys.unwrap()[0]).unwrap()["secret"].take();
    let mut keys = vec![serde_json::from_value(top).unwrap()];
    for (purpose, context) in TOPIC.split('/').map(|level| ("level", level)).chain([("topic", "")])
    {
        let parent: &[u8; 32] = keys.last().unwrap();
        keys.push(kdf(parent, purpose, &[context.as_bytes()]));
    }
    keys
}
