//! Firmware's way onto the plain listener, as `sealmq_wire::login_token` describes it.

use std::mem;

use sealmq_mqtt::{Connect, Reason};
use sealmq_wire::access::Role;
use sealmq_wire::bulletin::Threat;
use sealmq_wire::link::Verdict;
use sealmq_wire::login_token::LoginToken;
use sealmq_wire::{MemberId, Refusal, control};

use super::Core;
use super::input::Fault;
use super::plain::refused;
use super::vault_link::Purpose;
use crate::ConnId;
use crate::state::connection::Phase;
use crate::state::record::Message;
use crate::state::report::Quoted;

impl Core {
    /// Passes the token to the vault, and reads no more until the verdict.
    pub(super) fn ask_about_token(
        &mut self,
        id: ConnId,
        connect: &Connect<'_>,
        body: &[u8],
    ) -> Result<(), Fault> {
        let bytes = hex::decode(connect.password.unwrap_or_default()).unwrap_or_default();
        let Ok((token, _)) = LoginToken::parse(&bytes) else {
            self.sight_guess(id, connect.username);
            return Err(refused(
                "its password is no login token; other clients must use TLS".into(),
            ));
        };
        if connect.username != Some(connect.client_id) {
            self.sight_guess(id, connect.username);
            return Err(refused("with a token, user name and client id must be the same".into()));
        }
        if self.vault.conn.is_none() || self.vault.is_behind() {
            let detail = "the vault cannot check its token now";
            return Err(Fault::new(Reason::SERVER_UNAVAILABLE, "vault_busy", detail));
        }
        // The name is not proven yet, so it stays out of the topic.
        let topic = control::request(self.directory.node(), "~");
        let message = Message::new(&topic, &bytes, self.now);
        self.vault.submit(&message, &[], Purpose::Login(id, token.device), None);
        self.conns[id].extras().connect = body.to_vec();
        self.conns[id].paused = true;
        Ok(())
    }

    pub(super) fn on_token_verdict(&mut self, id: ConnId, device: MemberId, verdict: Verdict<'_>) {
        let Some(conn) = self.conns.get_mut(id).filter(|it| it.phase == Phase::Opening) else {
            return;
        };
        let body = mem::take(&mut conn.extras).unwrap_or_default().connect;
        match self.let_in(id, device, verdict, &body) {
            Err(fault) => self.fail(id, &fault),
            Ok(()) if self.conns[id].partial.is_empty() => self.resume(id),
            // What it sent early is not acted on in the middle of the vault's frame.
            Ok(()) => self.agenda.paused.push_back(id),
        }
    }

    fn let_in(
        &mut self,
        id: ConnId,
        device: MemberId,
        verdict: Verdict<'_>,
        body: &[u8],
    ) -> Result<(), Fault> {
        let connect = Connect::decode(body)?;
        let name = Quoted(connect.client_id);
        let principal = self.directory.by_name(connect.client_id);
        match (verdict, principal.filter(|it| (it.id, it.role) == (device, Role::Device))) {
            (Verdict::Handled, Some(principal)) => {
                self.conns[id].principal = Some(principal.clone());
                // Firmware need not say hello, and its token is as fresh as one.
                self.begin_visit(id);
            }
            (Verdict::Refused(Refusal::Stale), Some(_)) => {
                self.sight(Threat::Replay, Some(device), self.conns[id].peer);
                let causes = "it is a replay, or the device did not store its state at its start";
                return Err(refused(format!("its token for {name} is spent; {causes}")));
            }
            _ => {
                self.sight_guess(id, Some(connect.client_id));
                return Err(refused(format!("it did not prove to be {name}")));
            }
        }
        self.log_in(id, &connect)
    }
}
