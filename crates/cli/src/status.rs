//! `status`, `list` and `show`.

mod node;

use anyhow::{Result, bail};
use clap::Args;
use sealmq_vault::admin::MemberInfo;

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
pub struct Query {
    #[command(flatten)]
    pub site: SiteFlag,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

const FIELDS: [&str; 9] =
    ["name", "role", "state", "node", "epoch", "expires", "last contact", "topics", "suites"];

impl Status {
    pub fn run(self) -> Result<()> {
        shared::print(&self.query.site.open()?.status()?, self.query.json, node::describe)
    }
}

impl List {
    pub fn run(self) -> Result<()> {
        shared::print(&self.query.site.open()?.members(None)?, self.query.json, |members| {
            let rows =
                [FIELDS.map(str::to_uppercase)].into_iter().chain(members.iter().map(fields));
            table(&rows.collect::<Vec<_>>())
        })
    }
}

impl Show {
    pub fn run(self) -> Result<()> {
        // A name may have been revoked and given out again; the last to have it is the one meant.
        let Some(member) = self.query.site.open()?.members(Some(self.name))?.pop() else {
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
