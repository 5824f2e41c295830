//! What every command that serves does: log, say when it is ready, and stop with its parent.

use std::io::Write;

use signal_hook::consts::SIGTERM;
use tracing::level_filters::LevelFilter;

/// Raises the limit on open files, and starts the log.
pub fn prepare() {
    prepare_with(false);
}

/// The same, with a log in JSON if `json`. `SEALMQ_LOG_FORMAT` overrides that.
pub fn prepare_with(json: bool) {
    sealmq_node::raise_file_limit();
    let level = std::env::var("SEALMQ_LOG").ok().and_then(|level| level.parse().ok());
    let format = std::env::var("SEALMQ_LOG_FORMAT");
    let log = tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(LevelFilter::INFO))
        .with_writer(std::io::stderr)
        // Otherwise a full disk under standard error would be a panic.
        .log_internal_errors(false);
    match format.map_or(json, |format| format.eq_ignore_ascii_case("json")) {
        true => log.json().flatten_event(true).init(),
        false => log.with_target(false).init(),
    }
}

/// Prints the line that scripts wait for.
pub fn say_ready(listeners: &str) {
    // A node serves whether or not anyone reads its output.
    drop(writeln!(std::io::stdout(), "ready: {listeners}"));
}

/// Raises SIGTERM at the end of standard input, which a parent's death brings however it dies.
pub fn stop_when_stdin_closes() {
    std::thread::spawn(|| {
        drop(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
        signal_hook::low_level::raise(SIGTERM)
    });
}
