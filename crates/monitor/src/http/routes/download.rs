//! Exports, which are written only as fast as they are taken.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

use crate::Fault;
use crate::export::{Export, Format, Subject};
use crate::http::call::Call;
use crate::time::HOUR;

const STALLED: Duration = Duration::from_secs(60);
static PLACES: Semaphore = Semaphore::const_new(4);

/// None marks the end. Without it the connection is broken, so a part never passes for the whole.
struct Chunks {
    sender: mpsc::Sender<Option<Vec<u8>>>,
    runtime: Handle,
    /// The request, whose rights must last as long as the export.
    call: Call,
}

pub fn readings(call: &Call) -> Result<Response> {
    let format: Format = call.param("format").parse().map_err(|_| Fault::missing("such format"))?;
    let subject = match (call.query("bed"), call.parsed("patient")?) {
        (Some(bed), None) => Subject::Bed(Fault::line("bed", &bed, 1024)?.into()),
        (None, Some(id)) => Subject::Patient(id),
        _ => {
            return Err(Fault::bad(
                "an export is of one bed or one patient",
                "give `bed` or `patient`",
            ));
        }
    };
    let (span, waves) = (call.span(HOUR)?, call.parsed("waves")?.unwrap_or(true));
    send(call, "readings", format, || {
        Export::readings(&call.app.store, &call.actor, format, &subject, span, waves)
    })
}

pub fn send(
    call: &Call,
    name: &str,
    format: Format,
    make: impl FnOnce() -> Result<Export>,
) -> Result<Response> {
    let busy = |_| {
        Fault::of(StatusCode::TOO_MANY_REQUESTS, "four exports are running", "wait for one to end")
    };
    let (place, export, app) = (PLACES.try_acquire().map_err(busy)?, make()?, call.app.clone());
    let (sender, receiver) = mpsc::channel(4);
    let mut chunks = Chunks { sender, runtime: Handle::current(), call: call.clone() };
    tokio::task::spawn_blocking(move || {
        let written = export.write(&app.store, &mut chunks);
        drop(place);
        if let Err(error) = written.and_then(|_| Ok(chunks.send(None)?)) {
            tracing::warn!("an export was cut short: {error:#}");
        }
    });
    let stream = futures_util::stream::unfold(receiver, |mut receiver| async {
        let chunk = receiver.recv().await.ok_or(io::Error::from(ErrorKind::UnexpectedEof));
        chunk.transpose().map(|chunk| (chunk, receiver))
    });
    let (ending, media_type) = format.file_type();
    let disposition = format!("attachment; filename=\"{name}.{ending}\"");
    Ok((
        [(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, &disposition)],
        Body::from_stream(stream),
    )
        .into_response())
}

impl Chunks {
    fn send(&self, chunk: Option<Vec<u8>>) -> io::Result<()> {
        // Another process may have disabled the user, so the store is asked.
        let (old, mut now) = (&self.call.actor, self.call.clone());
        let is_known = now.identify().map_err(io::Error::other)?;
        if !(is_known && now.actor.role == old.role && now.actor.wards.covers(&old.wards)) {
            return Err(io::Error::other(format!("{} has lost the right to it", old.name)));
        }
        self.runtime
            .block_on(self.sender.send_timeout(chunk, STALLED))
            .map_err(|_| ErrorKind::BrokenPipe.into())
    }
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Some(bytes.into())).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
