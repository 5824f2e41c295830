//! What a control topic says about its message.

use sealmq_wire::control::{inbox_subject, subject};
use sealmq_wire::{MemberId, bulletin};

/// Whether a control topic is a request to some node's vault.
pub(crate) fn is_request(topic: &str) -> bool {
    topic.split('/').nth(2) == Some("vault")
}

/// Whether a topic is some gateway's status or security event.
#[inline]
pub(crate) fn is_bulletin(topic: &str) -> bool {
    bulletin::split(topic).is_some()
}

/// The node that a control topic is for.
pub(crate) fn target(topic: &str) -> &str {
    topic.split('/').nth(1).unwrap_or_default()
}

/// The identity whose inbox a topic is in, and the first level of its subject.
pub(crate) fn addressee(topic: &str) -> Option<(&str, &str)> {
    Some((topic.split('/').nth(3)?, inbox_subject(topic)?.split('/').next()?))
}

/// The gateway that a `key/`, `data/` or `resent/` subject claims to come from.
pub(crate) fn issuer(topic: &str) -> Option<MemberId> {
    let mut levels = inbox_subject(topic)?.split('/');
    levels.next().filter(|kind| [subject::KEY, subject::DATA, subject::RESENT].contains(kind))?;
    levels.next()?.parse().ok()
}

/// The topic of the reading, if this topic carries one reader's copy of it.
pub(crate) fn copied_topic(topic: &str) -> Option<&str> {
    let mut levels = inbox_subject(topic)?.splitn(3, '/');
    levels.next().filter(|kind| *kind == subject::DATA)?;
    levels.nth(1)
}
