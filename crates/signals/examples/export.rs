//! Prints a recording as CSV after passing every frame through its encoding.
//!
//! `cargo run --release -p sealmq-signals --example export -- RECORDING > out.csv`

use std::error::Error;
use std::process::ExitCode;
use std::{env, io};

use sealmq_signals::{Export, Frame, Recording};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("name a recording")?;
    let mut recording = Recording::open(path)?;
    let mut export = Export::new(io::stdout().lock())?;
    for frame in &mut recording {
        export.write("bed-1", &Frame::decode(frame?.as_bytes())?)?;
    }
    drop(export.finish()?);
    for warning in recording.warnings() {
        eprintln!("warning: {warning}");
    }
    Ok(())
}
