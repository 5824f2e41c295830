//! Enough HTTP for probes and scrapers: one GET or HEAD a connection, within fixed bounds.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

const MOST_CLIENTS: usize = 64;
const LONGEST_REQUEST: usize = 8 << 10;
/// For the whole request, and again for the whole response.
const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Response {
    status: &'static str,
    body: String,
}

impl Response {
    pub fn new(status: &'static str, body: impl Into<String>) -> Self {
        Self { status, body: body.into() }
    }
}

/// Answers each request with what `route` makes of its path.
pub(super) fn serve(
    listener: TcpListener,
    route: impl Fn(&str) -> Response + Send + Sync + 'static,
) {
    let route = Arc::new(route);
    thread::spawn(move || {
        for client in listener.incoming() {
            match client {
                // Each client's thread holds one reference.
                Ok(client) if Arc::strong_count(&route) <= MOST_CLIENTS => {
                    let route = route.clone();
                    drop(thread::Builder::new().spawn(move || answer(client, &*route)));
                }
                Ok(_) => {}
                Err(_) => thread::sleep(PATIENCE / 30),
            }
        }
    });
}

fn answer(mut client: TcpStream, route: &impl Fn(&str) -> Response) -> io::Result<()> {
    let (mut bytes, mut len, start) = ([0; LONGEST_REQUEST], 0, Instant::now());
    let (response, head_only) = loop {
        // No time left is an error to these calls.
        client.set_read_timeout(Some(PATIENCE.saturating_sub(start.elapsed())))?;
        match client.read(&mut bytes[len..])? {
            0 => return Ok(()),
            read => len += read,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let response = match (request.parse(&bytes[..len]), request.method, request.path) {
            (Ok(parsed), ..) if parsed.is_partial() && len < LONGEST_REQUEST => continue,
            (Ok(parsed), Some(method), Some(path)) if parsed.is_complete() => match method {
                "GET" | "HEAD" => route(path.split('?').next().unwrap_or_default()),
                _ => Response::new("405 Method Not Allowed", "use GET\n"),
            },
            _ => Response::new("400 Bad Request", "send an HTTP request of up to 8 KB\n"),
        };
        break (response, request.method == Some("HEAD"));
    };
    let text = format!(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n{}",
        response.status,
        response.body.len(),
        if head_only { "" } else { &response.body }
    );
    let (mut rest, start) = (text.as_bytes(), Instant::now());
    while !rest.is_empty() {
        client.set_write_timeout(Some(PATIENCE.saturating_sub(start.elapsed())))?;
        rest = &rest[client.write(rest)?..];
    }
    Ok(())
}
