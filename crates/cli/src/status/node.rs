//! A running node's state, in words.

use sealmq_node::Status;
use sealmq_vault::admin::GatewayInfo;

use super::table;
use crate::shared::{date, size};

/// `--json` has more of each.
const EXPIRIES: usize = 5;
const EVENTS: usize = 10;

pub fn describe(status: &Status) -> String {
    let Status { vault, broker, pids } = status;
    let counters = &broker.counters;
    let mut rows = Vec::new();
    let mut add = |name: &str, values: Vec<String>| {
        let names = [name].into_iter().chain(std::iter::repeat(""));
        rows.extend(names.zip(values).map(|(name, value)| [name.to_owned(), value]));
    };
    let (node, site) = (&vault.node, &vault.site[..16]);
    add(
        "node",
        vec![format!("{node} (vault process {}, broker process {})", pids.vault, pids.broker)],
    );
    add("site", vec![format!("{site}, whose authority is {}", vault.authority)]);
    let (signed, ends) = (date(vault.policy_version), date(vault.lease_ends));
    add("policy", vec![format!("signed {signed}; its lease ends {ends}")]);
    add("identities", list(vault.members.iter().map(|(role, count)| format!("{role}s {count}"))));
    add("gateways", vault.gateways.iter().map(gateway).collect());
    if !vault.failover.is_empty() {
        let state = match vault.unshared {
            0 => "every device can move there".into(),
            count => format!("{count} confirmations are awaited"),
        };
        add("failover", vec![format!("{}; {state}", vault.failover.join(", "))]);
    }
    add("devices", vec![format!("{} heard by this node in the last 20 s", vault.devices_heard)]);
    if broker.uplink.is_none() {
        add("uplink", vec!["none; this node is the authority".into()]);
    }
    for (name, link) in status.links() {
        let state = match (link.connected, link.last_error.as_deref()) {
            (true, _) => "connected".into(),
            (false, why) => format!("DOWN ({})", why.unwrap_or("connecting")),
        };
        let queue = queue(link.queued_bytes, link.oldest_age_ms);
        add(name, vec![format!("{} {state}; {queue}", link.address)]);
    }
    let (connections, sessions, log) =
        (broker.connections, broker.sessions, size(broker.log_bytes));
    add("broker", vec![format!("{connections} connections, {sessions} sessions, {log} of log")]);
    let (resealed, stored, twice) = (vault.counters.resealed, counters.stored, counters.duplicates);
    add(
        "messages",
        vec![format!("{resealed} resealed, {stored} stored, {twice} duplicates dropped")],
    );
    add(
        "refused",
        list(counters.refusals.iter().map(|(reason, count)| format!("{reason} {count}"))),
    );
    let lost = status.undelivered().map(|(_, count, what)| (count, what)).into_iter();
    let lost = lost.chain([(counters.damaged_bytes, "damaged bytes of log")]);
    add(
        "undelivered",
        list(lost.filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}"))),
    );
    let expiries = vault.expiries.iter().take(EXPIRIES);
    add(
        "expiries",
        or_none(expiries.map(|(what, time)| format!("{} {what}", date(*time))).collect()),
    );
    let mut events: Vec<_> = vault.events.iter().collect();
    events.sort_by_key(|event| std::cmp::Reverse(event.time));
    let events = events.iter().take(EVENTS).map(|event| format!("{} {event}", date(event.time)));
    add("security", or_none(events.collect()));
    status.alarms().for_each(|alarm| add("ALARM", vec![alarm.clone()]));
    // Other nodes and other brokers wrote some of this, and must not drive the terminal.
    rows.iter_mut().for_each(|[_, value]| *value = value.replace(char::is_control, " "));
    table(&rows)
}

fn gateway(GatewayInfo { name, health, last }: &GatewayInfo) -> String {
    let Some(last) = last else { return format!("{name} {health}; no status has come") };
    let why =
        if last.why.is_empty() { String::new() } else { format!(" ({})", last.why.join("; ")) };
    let queue = queue(last.queued_bytes, last.oldest_queued_ms);
    format!("{name} {health}{why}; at {}: {} devices, {queue}", date(last.time), last.devices)
}

fn queue(bytes: u64, oldest_ms: Option<u64>) -> String {
    let age = oldest_ms.map(|age| format!(", the oldest for {:.1} s", age as f64 / 1e3));
    format!("{} queued{}", size(bytes), age.unwrap_or_default())
}

/// One line.
fn list(items: impl Iterator<Item = String>) -> Vec<String> {
    vec![or_none(items.collect()).join(", ")]
}

fn or_none(items: Vec<String>) -> Vec<String> {
    if items.is_empty() { vec!["none".into()] } else { items }
}
