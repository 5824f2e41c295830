//! Firmware's login tokens. The broker holds no key for them, so it asks here.

use alloc::format;

use sealmq_wire::Refusal;
use sealmq_wire::login_token::LoginToken;

use crate::{Fault, Host, Vault};

impl<H: Host> Vault<H> {
    /// Spends a token, and with it every earlier one of its device. The count is stored before the
    /// verdict leaves, and outlives the device's secrets, which a standby may be given again.
    pub(crate) fn log_in(&mut self, bytes: &[u8]) -> Result<Result<(), Refusal>, Fault> {
        let Ok((token, tag)) = LoginToken::parse(bytes) else { return Ok(Err(Refusal::Malformed)) };
        let Some(usable) = self.secret(token.device, token.epoch)? else {
            return Ok(Err(Refusal::UnknownKey));
        };
        if !usable.secret.verifies_login(&token, &self.node.stored.name, &tag) {
            return Ok(Err(Refusal::BadTag));
        }
        let record = format!("logins/{}", token.device);
        if self.records.get::<u64>(&record)?.is_some_and(|spent| token.count <= spent) {
            return Ok(Err(Refusal::Stale));
        }
        self.records.put(&record, &token.count);
        Ok(Ok(()))
    }
}
