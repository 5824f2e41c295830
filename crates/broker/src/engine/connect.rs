//! CONNECT: who the client is, and which session it gets.

use std::sync::Arc;

use sealmq_mqtt::{ConnAck, Connect, Packet, Property, PropertyList, Reason, Version};
use sealmq_wire::access::Role;
use sealmq_wire::login;

use super::Core;
use super::input::Fault;
use super::link::NODE_NAME;
use crate::state::connection::{Phase, Told};
use crate::state::report::Quoted;
use crate::state::session::Header;
use crate::state::{Millis, Slot};
use crate::{ConnId, Transport};

impl Core {
    pub(super) fn on_connect(
        &mut self,
        id: ConnId,
        connect: &Connect<'_>,
        body: &[u8],
    ) -> Result<(), Fault> {
        let conn = &self.conns[id];
        if self.open.is_none() && conn.transport == Transport::Plain {
            return self.on_plain_connect(id, connect, body);
        }
        if connect.properties.auth_method().is_some() {
            let detail = "this listener has no authentication methods";
            return Err(Fault::new(Reason::BAD_AUTH_METHOD, "login", detail));
        }
        if self.open.is_none() && conn.principal.is_none() {
            self.sight_stranger(id);
            let detail = "its certificate's key is not in the policy; enrol it again";
            return Err(Fault::new(Reason::NOT_AUTHORIZED, "login", detail));
        }
        self.log_in(id, connect)
    }

    /// Gives a session to a client whose identity is settled.
    pub(super) fn log_in(&mut self, id: ConnId, connect: &Connect<'_>) -> Result<(), Fault> {
        let client_id = self.client_id(connect)?;
        let owner = self.conns[id].principal.as_ref().map(|it| (it.name.as_str().into(), it.id));
        let will = connect.will.map(|will| self.check_will(id, &will)).transpose()?;
        let earlier = self.sessions.find(&client_id);
        self.check_claim(id, &client_id, earlier)?;
        let expiry = match connect.version {
            Version::V311 if connect.clean_start => 0,
            Version::V311 => u32::MAX,
            Version::V5 => connect.properties.session_expiry().unwrap_or(0),
        };
        self.check_numbers(id, earlier)?;
        let resumes = |slot| !connect.clean_start && self.sessions[slot].is_persistent();
        if self.is_log_spent() && (will.is_some() || expiry > 0 && !earlier.is_some_and(resumes)) {
            let detail = "the log has no room for a will or a new lasting session";
            return Err(Fault::new(Reason::QUOTA_EXCEEDED, "log_full", detail));
        }

        let displaced = earlier.and_then(|slot| self.sessions[slot].conn);
        self.note_login(id, &client_id, displaced);
        if let Some(old) = displaced {
            self.close(old, Reason::SESSION_TAKEN_OVER); // [MQTT-3.1.4-3]
        }
        let mut resumed = self.sessions.find(&client_id);
        let discard =
            |slot: &mut Slot| connect.clean_start || self.sessions[*slot].header.owner != owner;
        if let Some(slot) = resumed.take_if(discard) {
            self.end_session(slot);
        }
        // Replacing the header also cancels a delayed will [MQTT-3.1.3-9].
        let mut header = Header { client_id, owner, expiry, left: None, will };
        let slot = match resumed {
            Some(slot) => {
                header.client_id = self.sessions[slot].header.client_id.clone();
                self.sessions[slot].header = header;
                slot
            }
            None => self.sessions.insert(self.sessions.next_key, header),
        };
        self.sessions[slot].conn = Some(id);
        self.sessions[slot].acked = self.now;
        self.conns[id].phase = Phase::Client(slot);
        self.logged_in += 1;
        self.set_session_timer(slot);
        self.log_header(slot);
        self.seal_will(slot);
        self.welcome(id, slot, connect, resumed.is_some())?;
        self.plan_catch_up(slot);
        Ok(())
    }

    /// Checks the limits on connections and sessions, of the node and of the principal.
    fn check_numbers(&self, id: ConnId, earlier: Option<Slot>) -> Result<(), Fault> {
        let (limits, principal) = (&self.limits, self.conns[id].principal.as_ref());
        let own = principal.map_or(&[][..], |it| self.sessions.owned_by(&it.name));
        let is_connected = |slot: &&Slot| self.sessions[**slot].conn.is_some();
        let adds_connection = !earlier.as_ref().is_some_and(|slot| is_connected(&slot));
        let (counter, detail) = if adds_connection && self.logged_in >= limits.connections {
            ("connections", "the limit on connections is reached")
        } else if adds_connection
            && own.iter().filter(is_connected).count() >= limits.connections_each
        {
            ("connections", "its identity has too many connections")
        } else if earlier.is_none() && self.sessions.len() >= limits.sessions {
            ("sessions", "the limit on sessions is reached")
        } else if earlier.is_none() && own.len() >= limits.sessions_each {
            ("sessions", "its identity has too many sessions")
        } else {
            return Ok(());
        };
        Err(Fault::new(Reason::QUOTA_EXCEEDED, counter, detail))
    }

    fn client_id(&mut self, connect: &Connect<'_>) -> Result<Arc<str>, Fault> {
        let invalid = |detail| Err(Fault::new(Reason::CLIENT_ID_INVALID, "client_id", detail));
        match connect.client_id {
            "" if connect.version == Version::V311 && !connect.clean_start => {
                invalid("a session that lasts needs a client id") // 3.1.1 [MQTT-3.1.3-8]
            }
            "" => Ok(format!("auto-{}", hex::encode(self.random::<12>())).into()),
            given if given.len() > self.limits.topic_bytes => invalid("its client id is too long"),
            given => Ok(given.into()),
        }
    }

    /// Checks that a client id is this connection's to use.
    fn check_claim(&self, id: ConnId, client_id: &str, earlier: Option<Slot>) -> Result<(), Fault> {
        let conn = &self.conns[id];
        let Some(principal) = &conn.principal else { return Ok(()) };
        let session = earlier.map(|slot| &self.sessions[slot]);
        let prefix = client_id.split('/').next().unwrap_or_default();
        let owner = match self.directory.by_name(prefix) {
            Some(named) => Some(named.name.as_str()),
            None => session.and_then(|it| it.header.owner.as_ref()).map(|(name, _)| &**name),
        };
        let holder =
            session.and_then(|session| session.conn).map(|held| self.conns[held].transport);
        let problem = if owner.is_some_and(|owner| owner != principal.name) {
            "belongs to another identity"
        } else if conn.transport == Transport::Plain && holder == Some(Transport::Tls) {
            "is in use over TLS, which a plain connection cannot take over"
        } else {
            return Ok(());
        };
        let detail = format!("client id {} {problem}", Quoted(client_id));
        Err(Fault::new(Reason::NOT_AUTHORIZED, "client_id", detail))
    }

    /// Settles the connection's terms and sends CONNACK.
    fn welcome(
        &mut self,
        id: ConnId,
        slot: Slot,
        connect: &Connect<'_>,
        session_present: bool,
    ) -> Result<(), Fault> {
        let (asked, limits) = (connect.properties, &self.limits);
        let mut properties = PropertyList::new(&[
            Property::ReceiveMaximum(limits.in_flight),
            Property::MaximumPacketSize(limits.packet_bytes as u32),
            Property::TopicAliasMaximum(limits.topic_aliases),
        ])?;
        let mut keep_alive = connect.keep_alive;
        if connect.version == Version::V5 && keep_alive > limits.keep_alive {
            keep_alive = limits.keep_alive;
            properties.push(Property::ServerKeepAlive(keep_alive))?;
        }
        if connect.client_id.is_empty() {
            properties.push(Property::AssignedClientId(&self.sessions[slot].header.client_id))?;
        }
        if let Some(method) = asked.auth_method() {
            properties.push(Property::AuthMethod(method))?; // [MQTT-4.12.0-5]
        }

        if self.conns[id].role() == Some(Role::Gateway) {
            properties.push(Property::User((NODE_NAME, self.directory.node())))?;
        }

        let conn = &mut self.conns[id];
        conn.told = Told::of(limits);
        conn.window = asked.receive_maximum().unwrap_or(u16::MAX).min(limits.in_flight);
        if self.open.is_none() {
            conn.set_window(conn.window);
        }
        conn.max_packet = asked.maximum_packet_size().unwrap_or(conn.max_packet);
        conn.patience = u32::from(keep_alive) * 1500;
        let aliases = asked.topic_alias_maximum().unwrap_or(0).min(limits.topic_aliases);
        if aliases > 0 {
            conn.extras().alias_limit = aliases;
        }
        let due = (keep_alive > 0).then(|| self.now + Millis::from(conn.patience));
        if conn.role() == Some(Role::Reader) && asked.user(login::LANE).is_some() {
            self.reserve_lane(id, &mut properties)?;
        }
        self.set_conn_timer(id, due);
        let properties = properties.as_properties();
        let ack = ConnAck { session_present, reason: Reason::SUCCESS, properties };
        self.conns.send(id, &Packet::ConnAck(ack));
        Ok(())
    }
}
