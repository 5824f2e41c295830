//! A node's state in Prometheus's text format.

use std::sync::atomic::Ordering;

use sealmq_broker::UplinkStatus;
use sealmq_wire::SECOND;
use sealmq_wire::bulletin::{GatewayStatus, Health};
use serde::Serialize;

use super::{Restarts, hindrance};
use crate::Status;
use crate::parts::Part;

#[derive(Default)]
struct Page(String);

pub(super) fn render(status: Option<&Status>, restarts: &Restarts) -> String {
    let mut page = Page::default();
    page.one("up", "Whether the broker and the vault answer.", status.is_some().into());
    page.one("ready", "Whether the node takes readings.", hindrance(status).is_none().into());
    let restarts = Part::ALL.map(|part| (part, restarts[part as usize].load(Ordering::Relaxed)));
    page.counts("restarts_total", "Restarts of a part.", "part", restarts);
    if let Some(status) = status {
        page.node(status);
        page.messages(status);
        page.links(status);
        page.gateways(status);
    }
    page.0
}

/// The name that an enum's variant has in JSON.
pub(crate) fn name(variant: &impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|it| it.as_str().map(Into::into))
        .unwrap_or_default()
}

impl Page {
    fn node(&mut self, Status { vault, broker, .. }: &Status) {
        for (name, help, value) in [
            ("connections", "Clients that have logged in.", broker.connections as u64),
            ("sessions", "Sessions, connected or not.", broker.sessions as u64),
            ("retained", "Retained values.", broker.retained as u64),
            ("paused_publishers", "Publishers that are being held back.", broker.paused as u64),
            ("log_bytes", "The size of the log.", broker.log_bytes),
            ("log_syncs_total", "Syncs of the log.", broker.counters.syncs),
            (
                "log_damaged_bytes_total",
                "Bytes of log found damaged.",
                broker.counters.damaged_bytes,
            ),
            ("devices_heard", "Devices heard in the last 20 s.", vault.devices_heard),
            (
                "alarms",
                "Things that need attention.",
                (vault.alarms.len() + broker.alarms.len()) as u64,
            ),
            (
                "lease_end_timestamp_seconds",
                "When the policy's lease ends.",
                vault.lease_ends / SECOND,
            ),
        ] {
            self.one(name, help, value as f64);
        }
        if let Some(soonest) = vault.expiries.iter().map(|(_, time)| time / SECOND).min() {
            let help = "When the first token or certificate expires.";
            self.one("next_expiry_timestamp_seconds", help, soonest as f64);
        }
        let members = vault.members.iter().map(|(role, count)| (role, *count));
        self.counts("identities", "Identities that are not revoked.", "role", members);
        let alarms = broker.alarms.iter().map(|alarm| (name(&alarm.kind), 1));
        self.counts("broker_alarm", "The broker's alarms that are raised.", "kind", alarms);
        let threats = vault.counters.threats.iter().map(|(kind, count)| (name(kind), *count));
        self.counts("threats_total", "Things met that may be attacks.", "kind", threats);
    }

    fn messages(&mut self, status: &Status) {
        let counters = &status.broker.counters;
        for (name, help, value) in [
            ("received_total", "PUBLISH packets received.", counters.received),
            ("resealed_total", "Messages resealed by the vault.", status.vault.counters.resealed),
            ("stored_total", "Messages appended to the log.", counters.stored),
            ("delivered_total", "PUBLISH packets sent.", counters.delivered),
            ("duplicates_total", "Messages that were already stored.", counters.duplicates),
        ] {
            self.one(name, help, value as f64);
        }
        let refusals = counters.refusals.iter().map(|(reason, count)| (reason, *count));
        self.counts("refused_total", "Logins and packets refused.", "reason", refusals);
        let undelivered = status.undelivered().map(|(reason, count, _)| (reason, count));
        self.counts("undelivered_total", "Messages not delivered.", "reason", undelivered);
    }

    fn links(&mut self, status: &Status) {
        let mut family = |name, help, value: fn(&UplinkStatus) -> f64| {
            self.family(name, help, "link", status.links().map(|(name, link)| (name, value(link))));
        };
        family("link_connected", "Whether a link to another broker is up.", |it| {
            it.connected.into()
        });
        family("link_queued_bytes", "The log that it has yet to take.", |it| {
            it.queued_bytes as f64
        });
        family("link_oldest_queued_seconds", "The age of the oldest message in that.", |it| {
            seconds(it.oldest_age_ms)
        });
    }

    fn gateways(&mut self, status: &Status) {
        let gateways = &status.vault.gateways;
        for (name, help, health) in [
            ("gateway_down", "Whether a gateway's status has stopped coming.", Health::Down),
            (
                "gateway_degraded",
                "Whether a gateway says that it needs attention.",
                Health::Degraded,
            ),
        ] {
            let values = gateways.iter().map(|it| (&it.name, (it.health == health).into()));
            self.family(name, help, "gateway", values);
        }
        let mut family = |name, help, value: fn(&GatewayStatus) -> f64| {
            let values =
                gateways.iter().filter_map(|it| Some((&it.name, value(it.last.as_ref()?))));
            self.family(name, help, "gateway", values);
        };
        family("gateway_devices", "Devices in a gateway's last status.", |it| it.devices as f64);
        family("gateway_queued_bytes", "Its uplink's queue then.", |it| it.queued_bytes as f64);
        family("gateway_oldest_queued_seconds", "The age of that queue's oldest message.", |it| {
            seconds(it.oldest_queued_ms)
        });
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        self.heading(name, help);
        self.0 += &format!("sealmq_{name} {value}\n");
    }

    fn counts(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        counts: impl IntoIterator<Item = (impl ToString, u64)>,
    ) {
        self.family(name, help, label, counts.into_iter().map(|(key, count)| (key, count as f64)));
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl Iterator<Item = (impl ToString, f64)>,
    ) {
        self.heading(name, help);
        for (key, value) in values {
            let key =
                key.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            self.0 += &format!("sealmq_{name}{{{label}=\"{key}\"}} {value}\n");
        }
    }

    fn heading(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP sealmq_{name} {help}\n# TYPE sealmq_{name} {kind}\n");
    }
}

fn seconds(millis: Option<u64>) -> f64 {
    millis.unwrap_or_default() as f64 / 1e3
}
