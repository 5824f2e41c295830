//! `audit`.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;
use sealmq_monitor::export::{Export, Format};
use sealmq_monitor::store::audit::Filter;
use sealmq_monitor::store::verify::{Checkpoint, Verdict};

use super::records::Span;
use super::{StoreFlags, operator, output};

#[derive(Subcommand)]
pub enum Audit {
    /// Check that no entry has been altered or removed
    Verify {
        #[command(flatten)]
        store: StoreFlags,
        /// A file from `sealmq audit checkpoint`, against which a cut tail shows
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
        /// Check a whole log that was exported as jsonl, in place of the store's
        #[arg(long, value_name = "FILE", requires = "checkpoint", conflicts_with_all = ["site", "data"])]
        file: Option<PathBuf>,
    },
    /// Write the log's signed length and hash, to keep on another machine
    Checkpoint {
        #[command(flatten)]
        store: StoreFlags,
        /// A new file [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Write the log, or the entries that match
    Export {
        #[command(flatten)]
        store: StoreFlags,
        /// jsonl, csv or fhir
        #[arg(long, default_value = "jsonl")]
        format: Format,
        /// Only this user's entries
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Only actions that start with this, such as `read` or `session.start`
        #[arg(long)]
        action: Option<String>,
        /// Only entries that concern this ward
        #[arg(long)]
        ward: Option<String>,
        /// Only entries that hold this text
        #[arg(long)]
        text: Option<String>,
        #[command(flatten)]
        span: Span,
        /// A new file [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

impl Audit {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Verify { store, checkpoint, file } => {
                let checkpoint = checkpoint.as_deref().map(read).transpose()?;
                let Verdict { entries, problem } = match file.zip(checkpoint.as_ref()) {
                    Some((path, checkpoint)) => {
                        let file = File::open(&path)
                            .with_context(|| format!("cannot read {}", path.display()))?;
                        checkpoint.verify(BufReader::new(file))?
                    }
                    None => store.open()?.verify(&operator(), checkpoint.as_ref())?,
                };
                if let Some(problem) = problem {
                    bail!(
                        "{problem}\nhint: the first {entries} entries are sound; keep the files as they are, and compare them with a copy"
                    );
                }
                let tail = checkpoint.map_or(
                    "; only a --checkpoint can show a cut tail",
                    |_| ", and reach the checkpoint",
                );
                println!("all {entries} entries are intact{tail}");
                Ok(())
            }
            Self::Checkpoint { store, out } => output(out.as_deref(), |out| {
                Ok(writeln!(
                    out,
                    "{}",
                    serde_json::to_string_pretty(&store.open()?.checkpoint(&operator())?)?
                )?)
            }),
            Self::Export { store, format, user, action, ward, text, span, out } => {
                let (store, filter) = (
                    store.open()?,
                    Filter { user, action, ward, text, from: span.from, to: span.to },
                );
                output(out.as_deref(), |out| {
                    Export::audit(&store, &operator(), format, filter)?.write(&store, out)
                })
                .map(drop)
            }
        }
    }
}

fn read(path: &Path) -> Result<Checkpoint> {
    // The parser's own message would quote a key's file that was given by mistake.
    let read = || {
        let text = sealmq_signals::rows::decode(&fs::read(path)?);
        serde_json::from_str(&text).ok().context("it holds no checkpoint")
    };
    read().map_err(|error| {
        anyhow!(
            "cannot use {}: {error}\nhint: give a file that `sealmq audit checkpoint` wrote",
            path.display()
        )
    })
}
