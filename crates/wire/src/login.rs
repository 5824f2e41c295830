//! Two ways onto the plain listener; [`login_token`](crate::login_token) is the third. None sends a
//! reusable secret.
//!
//! **A device** connects with MQTT 5, its name as the user name and [`METHOD`] as the
//! authentication method. The broker answers AUTH (continue) with [`CHALLENGE_LEN`] random bytes,
//! and the device answers AUTH (continue) with its Ed25519 signature over [`transcript`].
//!
//! **A reader** keeps its session on TLS and adds a lane: a plain connection on which it only
//! receives.
//! 1. Its CONNECT over TLS has the user property [`LANE`], with any value.
//! 2. If the node has a plain listener, CONNACK has the user properties [`LANE_PORT`] and
//!    [`LANE_TICKET`]. The broker then holds the session's data until the lane is attached.
//! 3. The reader connects to that port with MQTT 5, [`LANE`] as the user name and the ticket's text
//!    as the password, and gets CONNACK. A ticket works once.
//! 4. PUBLISH packets outside the control root now go out on the lane, with no topic alias. The
//!    broker acts on nothing that it reads there. When either connection ends, so does the other.
//! 5. The reader acknowledges over TLS. Its PUBACK has the user property [`MARK`], holding the
//!    verified envelope's [`mark`](crate::envelope::ChannelHeader::mark) in lower-case hex. If that
//!    is absent or is not the mark of the message with that packet id, someone has changed packet
//!    ids on the lane: the broker ends the connection and keeps the message.

use alloc::vec::Vec;

/// The MQTT 5 authentication method of a device's login.
pub const METHOD: &str = "sealmq-ed25519";
/// The length of the broker's challenge.
pub const CHALLENGE_LEN: usize = 32;
/// The user property that asks for a lane, and the user name that attaches one.
pub const LANE: &str = "sealmq-lane";
/// The user property that gives the plain listener's port.
pub const LANE_PORT: &str = "sealmq-lane-port";
/// The user property that gives a lane's ticket: 16 random bytes in hex.
pub const LANE_TICKET: &str = "sealmq-lane-ticket";
/// The user property with which a reader says which envelope it acknowledges.
pub const MARK: &str = "m";

/// What a device signs to log in to `node` with `client_id`.
pub fn transcript(node: &str, client_id: &str, challenge: &[u8; CHALLENGE_LEN]) -> Vec<u8> {
    [b"sealmq/1 login\0", &challenge[..], node.as_bytes(), b"\0", client_id.as_bytes()].concat()
}
