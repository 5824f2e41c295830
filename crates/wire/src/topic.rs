//! MQTT topic names and filters: what is valid, and how they relate.

/// The first level of the topics that carry sealmq's own messages.
pub const CONTROL_ROOT: &str = "_sealmq";
/// The longest topic or filter that a policy or a sealed message may have, in bytes.
pub const MAX_LEN: usize = 1024;
/// The most levels in one.
pub const MAX_LEVELS: usize = 32;

/// Why text cannot be used as a topic or filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum TopicError {
    /// It is empty.
    #[error("it is empty; use levels joined by `/`, such as ward1/bed4/ecg")]
    Empty,
    /// It is past a limit.
    #[error("it is longer than {MAX_LEN} bytes or {MAX_LEVELS} levels; shorten it")]
    TooLong,
    /// It holds a control character.
    #[error("it holds a control character; remove it")]
    ControlCharacter,
    /// A topic name holds `+` or `#`.
    #[error("`+` and `#` belong in filters; name one topic")]
    Wildcard,
    /// A filter's wildcard is out of place.
    #[error(
        "`+` must be a whole level, and `#` the whole last level, as in ward1/+/ecg or ward1/#"
    )]
    MisplacedWildcard,
    /// It is under `$` or the control root.
    #[error("topics that start with `$` or `{CONTROL_ROOT}` are reserved; choose another")]
    Reserved,
    /// It is where a gateway publishes its status or its security events.
    #[error("gateways publish their own status and security events there; choose another topic")]
    Bulletin,
}

/// Checks the name of a topic that carries readings.
pub fn check_name(topic: &str) -> Result<(), TopicError> {
    if topic.contains(['+', '#']) {
        return Err(TopicError::Wildcard);
    }
    if bulletin(topic).is_some() {
        return Err(TopicError::Bulletin);
    }
    check_filter(topic)
}

/// Checks a filter over topics that carry readings.
pub fn check_filter(filter: &str) -> Result<(), TopicError> {
    let misplaced = |level: &str| level.len() > 1 && level.contains(['+', '#']);
    if filter.is_empty() {
        Err(TopicError::Empty)
    } else if filter.len() > MAX_LEN || filter.split('/').count() > MAX_LEVELS {
        Err(TopicError::TooLong)
    } else if filter.contains(char::is_control) {
        Err(TopicError::ControlCharacter)
    } else if filter.split('/').any(misplaced) || filter.contains("#/") {
        Err(TopicError::MisplacedWildcard)
    } else if is_reserved(filter) {
        Err(TopicError::Reserved)
    } else {
        Ok(())
    }
}

/// Whether a topic or filter is under the control root.
pub fn is_control(topic: &str) -> bool {
    topic.strip_prefix(CONTROL_ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The node and the kind that a bulletin's topic names, or `None` for any other topic.
pub fn bulletin(topic: &str) -> Option<(&str, &str)> {
    let (node, rest) = topic.strip_prefix("hospital/")?.split_once('/')?;
    Some((
        node,
        rest.strip_prefix("broker/").filter(|kind| matches!(*kind, "status" | "security"))?,
    ))
}

/// Whether `outer` matches every topic that `inner` does. `inner` may be a topic name, so this is
/// also how a topic is matched. A first-level wildcard matches no reserved topic [MQTT-4.7.2-1].
pub fn covers(outer: &str, inner: &str) -> bool {
    if outer.starts_with(['+', '#']) && is_reserved(inner) {
        return false;
    }
    let (mut outer, mut inner) = (outer.split('/'), inner.split('/'));
    loop {
        match (outer.next(), inner.next()) {
            (Some("#"), _) | (None, None) => return true,
            (Some("+"), Some(level)) if level != "#" => {}
            (Some(a), Some(b)) if a == b => {}
            _ => return false,
        }
    }
}

/// Whether any of `filters` [`covers`] `inner`.
pub fn any_covers(filters: &[impl AsRef<str>], inner: &str) -> bool {
    filters.iter().any(|outer| covers(outer.as_ref(), inner))
}

/// Whether some topic matches both filters, neither of which is reserved.
pub fn overlaps(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.split('/'), b.split('/'));
    loop {
        match (a.next(), b.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
            _ => return false,
        }
    }
}

/// Whether some topic matches a filter from each list.
pub fn any_overlap(a: &[impl AsRef<str>], b: &[impl AsRef<str>]) -> bool {
    a.iter().any(|a| b.iter().any(|b| overlaps(a.as_ref(), b.as_ref())))
}

fn is_reserved(topic: &str) -> bool {
    topic.starts_with('$') || is_control(topic)
}
