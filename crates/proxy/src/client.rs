//! One client's socket, which its own thread and its feeds share.

use std::collections::HashSet;
use std::net::Shutdown;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};
use sealmq_mqtt::{Connect, MAX_PACKET_SIZE, Notice, Packet, Publish, Reason, Version};
use tracing::warn;

use crate::listen::Socket;
use crate::{NAP, NOTICE_TOPIC};

/// The most messages that wait for a client's PUBACK, unless it asks for fewer.
const WINDOW: u16 = 256;

pub(crate) struct Client {
    pub socket: Socket,
    pub terms: OnceLock<Terms>,
    pub wants_notices: AtomicBool,
    writing: Mutex<()>,
    window: Mutex<Window>,
    acknowledged: Condvar,
}

/// What its CONNECT settled.
pub(crate) struct Terms {
    pub version: Version,
    pub id: String,
    /// Whether it asked for a session that outlasts the connection.
    pub persistent: bool,
    pub max_packet: usize,
    window: usize,
}

#[derive(Default)]
struct Window {
    waiting: HashSet<u16>,
    last: u16,
}

impl Terms {
    pub fn new(connect: &Connect<'_>) -> Self {
        let Connect { version, client_id, properties, .. } = *connect;
        let lasts = !connect.clean_start || properties.session_expiry().is_some_and(|it| it > 0);
        Self {
            version,
            id: client_id.into(),
            persistent: lasts && !client_id.is_empty(),
            max_packet: properties.maximum_packet_size().map_or(MAX_PACKET_SIZE, |it| it as usize),
            window: properties.receive_maximum().unwrap_or(WINDOW).clamp(1, WINDOW).into(),
        }
    }
}

impl Client {
    pub fn new(socket: Socket) -> Self {
        let (terms, wants_notices, writing, window, acknowledged) = Default::default();
        Self { socket, terms, wants_notices, writing, window, acknowledged }
    }

    /// Writes whole packets, empties `out`, and says whether they went.
    pub fn send(&self, out: &mut Vec<u8>) -> bool {
        let _writing = self.writing.lock();
        let sent = self.socket.write_all(out);
        out.clear();
        // What the client had already sent, its acknowledgements too, can still be read.
        sent.inspect_err(|_| self.socket.shutdown(Shutdown::Both)).is_ok()
    }

    /// Ends the connection, and tells a client of MQTT 5 why.
    pub fn dismiss(&self, reason: Reason) {
        let mut out = Vec::new();
        if self.terms.get().is_some_and(|terms| terms.version == Version::V5)
            && Packet::Disconnect(Notice::new(reason)).encode(Version::V5, &mut out).is_ok()
        {
            self.send(&mut out);
        }
        self.hang_up();
    }

    pub fn hang_up(&self) {
        self.socket.shutdown(Shutdown::Both);
    }

    /// Logs something that the client's operator should know, and tells the client if it asked.
    pub fn tell(&self, terms: &Terms, text: &str) {
        warn!(client = ?terms.id, "{text}");
        let (notice, mut out) = (Publish::new(NOTICE_TOPIC, text.as_bytes()), Vec::new());
        if self.wants_notices.load(Ordering::Relaxed)
            && notice.size(terms.version) <= terms.max_packet
            && notice.encode(terms.version, &mut out).is_ok()
        {
            self.send(&mut out);
        }
    }

    /// A free packet id, if the client has room for another message.
    pub fn reserve(&self, terms: &Terms) -> Option<u16> {
        let Window { waiting, last } = &mut *self.window.lock();
        while waiting.len() < terms.window {
            *last = *last % u16::MAX + 1;
            if waiting.insert(*last) {
                return Some(*last);
            }
        }
        None
    }

    pub fn acknowledge(&self, id: u16) {
        self.window.lock().waiting.remove(&id);
        self.acknowledged.notify_all();
    }

    pub fn is_waiting(&self, id: u16) -> bool {
        self.window.lock().waiting.contains(&id)
    }

    /// Waits a moment for `id` to be acknowledged or, if there is none, for room.
    pub fn wait(&self, terms: &Terms, id: Option<u16>) {
        let blocked = |window: &mut Window| match id {
            Some(id) => window.waiting.contains(&id),
            None => window.waiting.len() >= terms.window,
        };
        self.acknowledged.wait_while_for(&mut self.window.lock(), blocked, NAP);
    }
}
