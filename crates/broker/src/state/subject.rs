//! What a control topic says about its message.

use sealmq_wire::MemberId;
use sealmq_wire::control::{inbox_subject, subject};

/// Whether a control topic is a request to some node's vault.
pub(crate) fn is_request(topic: &str) -> bool {
    topic.split('/').nth(2) == Some("vault")
}

/// The gateway that a `key/` or `data/` subject claims to come from.
pub(crate) fn issuer(topic: &str) -> Option<MemberId> {
    let mut levels = inbox_subject(topic)?.split('/');
    levels.next().filter(|kind| [subject::KEY, subject::DATA].contains(kind))?;
    levels.next()?.parse().ok()
}

/// The topic of the reading, if this topic carries one reader's copy of it.
pub(crate) fn copied_topic(topic: &str) -> Option<&str> {
    let mut levels = inbox_subject(topic)?.splitn(3, '/');
    levels.next().filter(|kind| *kind == subject::DATA)?;
    levels.nth(1)
}
