//! One message as each hop holds it, read back from the files on disk.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use sealmq_client::Message;
use sealmq_lab::rig::{self, Rig};
use sealmq_signals::Frame;

const SHOWN: usize = 16;
/// What follows the message's identity in a device's header and in a channel's: the times.
const TIMES: (usize, usize) = (7, 14);

pub fn show(rig: &Rig, message: &Message, frame: &Frame) -> Result<()> {
    let origin = message.origin;
    let identity =
        [&origin.device.to_be_bytes()[..], &origin.stream, &origin.sequence.to_be_bytes()].concat();
    let stored =
        |folder: &Path, skip| find(folder, &identity, skip).map(|bytes| hex::encode(bytes) + "…");
    let in_log = |node: &rig::Node| {
        rig::wait_for(|| stored(&node.site.broker_folder(), TIMES.1))
            .context("the message is not in a log")
    };
    let spool = rig.folder.path().join("identities").join(&*message.source).join("spool/0");
    let signal = frame.signals().next().context("a frame is empty")?;
    let values = signal
        .samples()
        .take(5)
        .map(|sample| sample.value.map_or("-".into(), |value| format!("{value:.3}")));

    println!("The first message, {} bytes on {}:", message.payload.len(), message.topic);
    println!(
        "  the device sealed it     {}",
        stored(&spool, TIMES.0).unwrap_or("(already cleared from its spool)".into())
    );
    println!("  the ward broker stored   {}  resealed and signed by the vault", in_log(&rig.ward)?);
    println!("  the cloud broker stored  {}  the same bytes; it has no key", in_log(&rig.cloud)?);
    let plain = hex::encode(&message.payload[..SHOWN.min(message.payload.len())]);
    println!(
        "  the reader opened        {plain}…  {} = {} … {}\n",
        signal.name().escape_debug(),
        values.collect::<Vec<_>>().join(" "),
        signal.unit().escape_debug()
    );
    Ok(())
}

/// The first bytes of ciphertext of the envelope with this identity, in any log in `folder`.
fn find(folder: &Path, identity: &[u8], skip: usize) -> Option<Vec<u8>> {
    let mut logs = fs::read_dir(folder)
        .ok()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|it| it == "log"));
    logs.find_map(|path| {
        let bytes = fs::read(path).ok()?;
        let start = memchr::memmem::find(&bytes, identity)? + identity.len() + skip;
        bytes.get(start..start + SHOWN).map(Vec::from)
    })
}
