//! `export` and `store`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use sealmq_monitor::export::{Export, Format, Subject};
use sealmq_monitor::time::{self, Millis};

use super::{StoreFlags, operator, output};
use crate::shared;

#[derive(Args)]
pub struct Readings {
    #[command(flatten)]
    store: StoreFlags,
    /// A bed, such as ward1/bed4
    #[arg(
        long,
        value_name = "WARD/BED",
        required_unless_present = "patient",
        conflicts_with = "patient"
    )]
    bed: Option<String>,
    /// A patient's number, as the dashboard shows it
    #[arg(long, value_name = "ID")]
    patient: Option<i64>,
    /// csv or fhir
    #[arg(long, default_value = "csv")]
    format: Format,
    #[command(flatten)]
    span: Span,
    /// Leave out waveforms
    #[arg(long)]
    no_waves: bool,
    /// A new file [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Args)]
pub struct Span {
    /// From this time on, such as 2027-01-02T08:00:00Z [default: the beginning]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    pub from: Option<Millis>,
    /// Until this time [default: the end]
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    pub to: Option<Millis>,
}

#[derive(Subcommand)]
pub enum Folder {
    /// Show how much it holds
    Status {
        #[command(flatten)]
        store: StoreFlags,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Copy it, in use or not and still encrypted, into a new folder
    Copy {
        #[command(flatten)]
        store: StoreFlags,
        /// The new folder
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

impl Readings {
    pub fn run(self) -> Result<()> {
        let span = (self.span.from.unwrap_or(0), self.span.to.unwrap_or(time::END));
        ensure!(span.0 < span.1, "--from is not before --to\nhint: swap them");
        let subject =
            self.patient.map_or(Subject::Bed(self.bed.unwrap_or_default()), Subject::Patient);
        let store = self.store.open()?;
        let summary = output(self.out.as_deref(), |out| {
            Export::readings(&store, &operator(), self.format, &subject, span, !self.no_waves)?
                .write(&store, out)
        })?;
        if summary.unassigned > 0 {
            eprintln!(
                "warning: {} messages were left out, since FHIR needs a patient and their device had none\n\
                 hint: assign the device under Patients in the dashboard, from the right time",
                summary.unassigned
            );
        }
        if let Some(path) = self.out {
            let what = if self.format == Format::Csv { "rows" } else { "observations" };
            println!("wrote {} {what} to {}", summary.written, path.display());
        }
        Ok(())
    }
}

impl Folder {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Status { store, json } => shared::print(&store.open()?.usage()?, json, |usage| {
                let since =
                    usage.oldest.map_or(String::new(), |it| format!(" since {}", time::format(it)));
                format!(
                    "readings  {}{since}, of which {} were not understood\naudit     {} entries\nsize      {}",
                    usage.readings,
                    usage.unparsed,
                    usage.audit_entries,
                    shared::size(usage.bytes)
                )
            }),
            Self::Copy { store, out } => {
                store.open()?.copy(&operator(), &out)?;
                println!(
                    "copied to {}; it opens only with the same site's root key, or the same key file",
                    out.display()
                );
                Ok(())
            }
        }
    }
}
