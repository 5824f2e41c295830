//! The two ways onto a sealed broker's plain listener, as `sealmq_wire::login` describes them.

use std::mem;

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use foldhash::HashMap;
use sealmq_mqtt::{
    Ack, ConnAck, Connect, Frame, Notice, Packet, Properties, Property, PropertyList, Reason,
    Version,
};
use sealmq_wire::access::Role;
use sealmq_wire::login;

use super::Core;
use super::input::Fault;
use crate::state::connection::{Lane, Phase};
use crate::state::report::Quoted;
use crate::state::{Slot, millis};
use crate::{ConnId, Transport};

impl Core {
    pub(super) fn on_plain_connect(
        &mut self,
        id: ConnId,
        connect: &Connect<'_>,
        body: &[u8],
    ) -> Result<(), Fault> {
        match connect.properties.auth_method() {
            Some(login::METHOD) => {
                self.conns[id].extras().connect = body.to_vec();
                self.challenge(id)
            }
            Some(_) => {
                self.sight_guess(id, connect.username);
                Err(Fault::new(Reason::BAD_AUTH_METHOD, "login", "its method is unknown"))
            }
            None if connect.version == Version::V5 && connect.username == Some(login::LANE) => {
                self.attach_lane(id, connect.password.unwrap_or_default())
            }
            None if connect.password.is_some() => self.ask_about_token(id, connect, body),
            None => {
                self.sight_guess(id, connect.username);
                Err(refused("the plain listener is only for devices and lanes; use TLS".into()))
            }
        }
    }

    pub(super) fn on_auth(&mut self, id: ConnId, auth: &Notice<'_>) -> Result<(), Fault> {
        let conn = &mut self.conns[id];
        let uses_method = self.open.is_none() && conn.transport == Transport::Plain;
        if !uses_method || auth.properties.auth_method() != Some(login::METHOD) {
            return Err(Fault::protocol("AUTH names a method that CONNECT did not")); // [MQTT-4.12.0-5]
        }
        let signature = auth.properties.auth_data().unwrap_or_default();
        match (auth.reason, conn.extras().challenge.take(), conn.phase) {
            (Reason::REAUTHENTICATE, None, Phase::Client(_)) => self.challenge(id),
            (Reason::CONTINUE_AUTHENTICATION, Some(challenge), Phase::Client(slot)) => {
                let header = self.sessions[slot].header.clone();
                let name = header.owner.as_ref().map_or("", |(name, _)| name);
                self.verify(id, name, &header.client_id, &challenge, signature)?;
                self.send_auth(id, Reason::SUCCESS, None)
            }
            (Reason::CONTINUE_AUTHENTICATION, Some(challenge), _) => {
                let body = mem::take(&mut conn.extras).unwrap_or_default().connect;
                let connect = Connect::decode(&body)?;
                let name = connect.username.unwrap_or_default();
                self.verify(id, name, connect.client_id, &challenge, signature)?;
                self.log_in(id, &connect)
            }
            _ => Err(Fault::protocol("AUTH is out of turn")),
        }
    }

    /// Offers a reader a lane, if there is a plain listener. Its data is held from now on.
    pub(super) fn reserve_lane(
        &mut self,
        reader: ConnId,
        connack: &mut PropertyList,
    ) -> Result<(), Fault> {
        let Some(port) = self.lane_port else { return Ok(()) };
        let ticket = hex::encode(self.random::<16>());
        connack.push(Property::User((login::LANE_PORT, &port.to_string())))?;
        connack.push(Property::User((login::LANE_TICKET, &ticket)))?;
        let conn = self.conns.insert(Phase::Reserved(reader), Transport::Plain, self.now);
        self.set_conn_timer(conn, Some(self.now + millis(self.limits.login_time)));
        self.tickets.insert(ticket.clone(), conn);
        self.conns[reader].extras().lane = Some(Lane { conn, ticket, marks: HashMap::default() });
        Ok(())
    }

    /// Checks that a reader with a lane acknowledges the envelope that was sent under that id.
    pub(super) fn check_mark(
        &mut self,
        id: ConnId,
        slot: Slot,
        ack: Ack,
        frame: Frame<'_>,
    ) -> Result<(), Fault> {
        let Some(lane) = self.conns[id].lane_mut() else { return Ok(()) };
        let matches = match (lane.marks.remove(&ack.id), Ack::properties(frame).user(login::MARK)) {
            (Some(mark), Some(given)) => {
                let mut decoded = [0; 16];
                hex::decode_to_slice(given, &mut decoded).is_ok() && decoded == mark
            }
            // A flight that this connection has not carried yet has no mark to compare.
            (None, None) => !self.sessions[slot].window.is_unsent(ack.id),
            _ => false,
        };
        let detail = "it acknowledged an envelope under another's id; its lane was tampered with";
        matches.then_some(()).ok_or_else(|| Fault::new(Reason::PROTOCOL_ERROR, "lane_mark", detail))
    }

    /// Takes back a lane's ticket, unless it is spent.
    pub(super) fn withdraw_ticket(&mut self, ticket: String) {
        if self.tickets.remove(&ticket).is_some() {
            self.logins.note_withdrawn(ticket);
        }
    }

    fn attach_lane(&mut self, id: ConnId, ticket: &[u8]) -> Result<(), Fault> {
        let reserved = str::from_utf8(ticket).ok().and_then(|ticket| self.tickets.remove(ticket));
        let phase = reserved.and_then(|reserved| self.conns.get(reserved)).map(|conn| conn.phase);
        let (Some(reserved), Some(Phase::Reserved(reader))) = (reserved, phase) else {
            if !self.logins.was_withdrawn(ticket) {
                self.sight_guess(id, None);
            }
            return Err(refused("its lane ticket is unknown or spent".into()));
        };
        let properties = Properties::NONE;
        let ack = ConnAck { session_present: false, reason: Reason::SUCCESS, properties };
        self.conns.send(id, &Packet::ConnAck(ack));
        if let Some(held) = self.conns.unqueue(reserved) {
            self.conns.write(id, |out| out.append(held));
        }
        self.remove_conn(reserved);
        self.set_conn_timer(id, None);
        self.conns[id].phase = Phase::Lane(reader);
        if let Some(lane) = self.conns[reader].lane_mut() {
            lane.conn = id;
        }
        Ok(())
    }

    /// Even an unknown name is challenged, so that names cannot be probed.
    fn challenge(&mut self, id: ConnId) -> Result<(), Fault> {
        let challenge = self.random();
        self.conns[id].extras().challenge = Some(challenge);
        self.send_auth(id, Reason::CONTINUE_AUTHENTICATION, Some(&challenge))
    }

    fn send_auth(&mut self, id: ConnId, reason: Reason, data: Option<&[u8]>) -> Result<(), Fault> {
        let mut properties = PropertyList::new(&[Property::AuthMethod(login::METHOD)])?;
        if let Some(data) = data {
            properties.push(Property::AuthData(data))?;
        }
        let properties = properties.as_properties();
        self.conns.send(id, &Packet::Auth(Notice { reason, properties }));
        Ok(())
    }

    fn verify(
        &mut self,
        id: ConnId,
        name: &str,
        client_id: &str,
        challenge: &[u8; login::CHALLENGE_LEN],
        signature: &[u8],
    ) -> Result<(), Fault> {
        let transcript = login::transcript(self.directory.node(), client_id, challenge);
        let signed =
            |key| UnparsedPublicKey::new(&ED25519, key).verify(&transcript, signature).is_ok();
        let principal = self.directory.by_name(name);
        let device =
            principal.filter(|it| it.role == Role::Device && it.login_key.is_some_and(signed));
        let Some(device) = device else {
            self.sight_guess(id, Some(name));
            return Err(refused(format!("it did not prove to be {}", Quoted(name))));
        };
        self.conns[id].principal = Some(device.clone());
        Ok(())
    }
}

pub(super) fn refused(detail: String) -> Fault {
    Fault::new(Reason::NOT_AUTHORIZED, "login", detail)
}
