//! `bench`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use sealmq_lab::pipeline;

use crate::shared;

#[derive(Args)]
pub struct Bench {
    /// Which one
    #[arg(value_enum, default_value_t = Name::Pipeline)]
    name: Name,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// How long each measurement runs
    #[arg(long, default_value = "3", value_parser = shared::seconds)]
    seconds: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    /// Device to cloud reader, beside the HECS4MQTT paper's pipeline
    Pipeline,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        if cfg!(debug_assertions) {
            eprintln!("warning: this is a debug build; measure with `cargo run --release`");
        }
        shared::raise_file_limit();
        let program = std::env::current_exe()?;
        match self.name {
            Name::Pipeline => shared::print(
                &pipeline::run(&program, self.seconds)?,
                self.json,
                ToString::to_string,
            ),
        }
    }
}
