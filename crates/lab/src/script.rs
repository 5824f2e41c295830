//! A benchmark's part that is written in another language.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

/// Runs a script to its end, and gives the JSON that it printed. `needs` is the hint if it fails.
pub fn figures<T: DeserializeOwned>(script: &mut Command, needs: &'static str) -> Result<T> {
    let output = script.output().context(needs)?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let last = errors.lines().last().unwrap_or_default();
    ensure!(output.status.success(), "{last}\nhint: {needs}");
    Ok(serde_json::from_slice(&output.stdout)?)
}
