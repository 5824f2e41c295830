//! `status`, `list` and `show`.

use anyhow::{Result, bail};
use clap::Args;
use sealmq_vault::admin::{Answer, Command, MemberInfo};

use crate::shared::{self, SiteFlag, date};

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    query: Query,
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    query: Query,
}

#[derive(Args)]
pub struct Show {
    /// The identity
    name: String,
    #[command(flatten)]
    query: Query,
}

#[derive(Args)]
struct Query {
    #[command(flatten)]
    site: SiteFlag,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const FIELDS: [&str; 9] =
    ["name", "role", "state", "node", "epoch", "expires", "last contact", "topics", "suites"];

impl Status {
    pub fn run(self) -> Result<()> {
        shared::print(&self.query.site.open()?.status()?, self.query.json, describe)
    }
}

impl List {
    pub fn run(self) -> Result<()> {
        shared::print(&self.query.members(None)?, self.query.json, |members| {
            let rows =
                [FIELDS.map(str::to_uppercase)].into_iter().chain(members.iter().map(fields));
            table(&rows.collect::<Vec<_>>())
        })
    }
}

impl Show {
    pub fn run(self) -> Result<()> {
        // A name may have been revoked and given out again; the last to have it is the one meant.
        let Some(member) = self.query.members(Some(self.name))?.pop() else {
            bail!("the vault gave no identity")
        };
        shared::print(&member, self.query.json, |member| {
            table(
                &FIELDS
                    .into_iter()
                    .zip(fields(member))
                    .map(|(name, value)| [name.into(), value])
                    .collect::<Vec<_>>(),
            )
        })
    }
}

impl Query {
    fn members(&self, name: Option<String>) -> Result<Vec<MemberInfo>> {
        let Answer::Members(members) = self.site.open()?.admin(&Command::List(name))? else {
            bail!("the vault gave no list")
        };
        Ok(members)
    }
}

fn fields(member: &MemberInfo) -> [String; 9] {
    let auto = member.suites.len() == sealmq_wire::Suite::ALL.len();
    [
        member.name.clone(),
        member.role.to_string(),
        format!("{:?}", member.state).to_lowercase(),
        member.home.clone(),
        member.epoch.map(|epoch| epoch.to_string()).unwrap_or_default(),
        member.expires.map(date).unwrap_or_default(),
        member.last_contact.map(date).unwrap_or_default(),
        member.topics.join(" "),
        if auto { "auto".into() } else { member.suites.join(" ") },
    ]
    .map(|field| if field.is_empty() { "-".into() } else { field })
}

fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default()
    });
    let line = |row: &[String; N]| {
        let cells: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn describe(status: &sealmq_node::Status) -> String {
    let sealmq_node::Status { vault, broker, pids } = status;
    let size = |bytes| bytesize::ByteSize(bytes).display().si();
    let list = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
    let counters = &broker.counters;
    let lost = [
        (counters.expired, "removed by retention before an absent reader came"),
        (counters.dropped_qos0, "QoS 0 dropped"),
        (counters.timed_out, "past their publisher's expiry"),
        (counters.oversize, "too large for their reader"),
        (counters.refused_by_parent, "refused by the parent node"),
        (counters.lost_shared, "lost with a shared subscriber's session"),
        (counters.lost_wills, "wills lost"),
        (counters.damaged_bytes, "damaged bytes of log"),
    ];
    let uplink =
        broker.uplink.as_ref().map_or("none; this node is the authority".into(), |uplink| {
            let state = if uplink.connected {
                "connected".into()
            } else {
                format!("DOWN ({})", uplink.last_error.as_deref().unwrap_or("connecting"))
            };
            let age = uplink
                .oldest_age_ms
                .map_or(String::new(), |age| format!(", the oldest for {:.1} s", age as f64 / 1e3));
            format!("{} {state}; {} queued{age}", uplink.address, size(uplink.queued_bytes))
        });
    let rows = [
        (
            "node",
            format!(
                "{} (vault process {}, broker process {})",
                vault.node, pids.vault, pids.broker
            ),
        ),
        ("site", format!("{}, whose authority is {}", &vault.site[..16], vault.authority)),
        (
            "policy",
            format!(
                "signed {}; its lease ends {}",
                date(vault.policy_version),
                date(vault.lease_ends)
            ),
        ),
        (
            "identities",
            list(vault.members.iter().map(|(role, count)| format!("{role}s {count}")).collect()),
        ),
        ("uplink", uplink),
        (
            "broker",
            format!(
                "{} connections, {} sessions, {} of log",
                broker.connections,
                broker.sessions,
                size(broker.log_bytes)
            ),
        ),
        (
            "messages",
            format!(
                "{} resealed, {} stored, {} duplicates dropped",
                vault.counters.resealed, counters.stored, counters.duplicates
            ),
        ),
        (
            "refused",
            list(
                counters
                    .refusals
                    .iter()
                    .map(|(reason, count)| format!("{reason} {count}"))
                    .collect(),
            ),
        ),
        (
            "undelivered",
            list(
                lost.iter()
                    .filter(|(count, _)| *count > 0)
                    .map(|(count, what)| format!("{count} {what}"))
                    .collect(),
            ),
        ),
    ];
    let alarms = vault.alarms.iter().chain(broker.alarms.iter().map(|alarm| &alarm.message));
    let rows = rows.into_iter().chain(alarms.map(|alarm| ("ALARM", alarm.clone())));
    table(&rows.map(|(name, value)| [name.into(), value]).collect::<Vec<_>>())
}
