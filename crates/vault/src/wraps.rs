//! Keys on their way out of this vault, and into it from another.

use sealmq_seal::sign::VerifyingKey;
use sealmq_seal::wrap::{self, Expected};
use sealmq_wire::message::{Purpose, Signed, Wrap, WrapLabel};
use sealmq_wire::policy::Member;
use sealmq_wire::{DAY, MemberId, Micros, Refusal};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Host, Vault};

/// How long a wrap opens.
pub(crate) fn life(purpose: Purpose) -> Micros {
    match purpose {
        // Well past the log's default retention. A reader that needs an older key asks for it again.
        Purpose::ChannelKeys => 90 * DAY,
        Purpose::DeviceSecret | Purpose::StandbySecrets | Purpose::Invitations => DAY,
    }
}

impl<H: Host> Vault<H> {
    /// Wraps to a member's key in the policy. One that has yet to enrol has none, and is refused.
    pub(crate) fn wrap_for(
        &mut self,
        member: &Member,
        purpose: Purpose,
        epoch: u32,
        contents: &impl Serialize,
    ) -> Result<Signed<Wrap>, Refusal> {
        let keys = member.keys.as_ref().ok_or(Refusal::UnknownKey)?;
        self.wrap_to(member.id, &keys.wrapping, purpose, epoch, contents)
    }

    /// Wraps to `key`, which the caller knows to be the recipient's.
    pub(crate) fn wrap_to(
        &mut self,
        recipient: MemberId,
        key: &[u8],
        purpose: Purpose,
        epoch: u32,
        contents: &impl Serialize,
    ) -> Result<Signed<Wrap>, Refusal> {
        let (issuer, expires) = (self.node.id(), self.now + life(purpose));
        let label = WrapLabel { issuer, recipient, purpose, epoch, expires };
        let (site, random) = (self.node.site(), &mut self.records.host);
        let wrapped = wrap::wrap(site, &self.node.signing, label, key, contents, random)?;
        self.counters.wraps += 1;
        Ok(wrapped)
    }

    /// Opens what another gateway's vault wrapped for this one, which is always in epoch 0.
    pub(crate) fn open_from<T: DeserializeOwned>(
        &self,
        gateway: &Member,
        purpose: Purpose,
        wrapped: &Signed<Wrap>,
    ) -> Result<T, Refusal> {
        let keys = gateway.keys.as_ref().ok_or(Refusal::UnknownKey)?;
        let expected = Expected {
            site: self.node.site(),
            issuer: &VerifyingKey::from_bytes(&keys.signing)?,
            recipient: self.node.id(),
            purpose,
            epoch: 0,
            now: self.now,
        };
        self.node.stored.keyring.wrapping().open(wrapped, expected)
    }
}
