//! MQTT over WebSocket (RFC 6455; MQTT 5, section 6).
//!
//! Frames are unwrapped as their bytes arrive, since packets need not line up with them
//! [MQTT-6.0.0-2]. No frame is ever buffered whole, so MQTT's own limits are the only ones needed.

use std::io::{self, ErrorKind};
use std::mem;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sealmq_mqtt::{Buffer, Flow};

use crate::Outbox;

const MAX_REQUEST: usize = 16 << 10;
const ACCEPT_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
/// Pings go unanswered while this much is unsent, which bounds what they can queue.
const MAX_PONGS: usize = 4 << 10;

const CONTINUATION: u8 = 0;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;
const FINAL: u8 = 0x80;

#[derive(Default)]
pub(super) struct WebSocket {
    /// The bytes to write to the peer.
    pub output: Buffer,
    secure: bool,
    upgraded: bool,
    /// The unfinished request, frame header or control frame.
    held: Vec<u8>,
    /// What is left of the current data frame, and its mask turned to suit.
    remaining: u64,
    mask: [u8; 4],
    /// Whether a fragmented message is under way.
    fragmented: bool,
}

impl WebSocket {
    pub fn new(secure: bool) -> Self {
        Self { secure, ..Self::default() }
    }

    /// Replaces what the peer sent with the MQTT bytes in it.
    pub fn unwrap(&mut self, input: &mut Buffer, origins: &[String]) -> io::Result<Flow> {
        let mut raw = input.as_slice().to_vec();
        input.clear();
        if !self.upgraded {
            self.held.append(&mut raw);
            let Some(len) = self.upgrade(origins)? else { return Ok(Flow::Drained) };
            raw = mem::take(&mut self.held).split_off(len);
        }
        let mut rest = &mut raw[..];
        while !rest.is_empty() {
            let len = if self.remaining == 0 {
                1
            } else {
                self.remaining.min(rest.len() as u64) as usize
            };
            let (bytes, after) = rest.split_at_mut(len);
            rest = after;
            if self.remaining > 0 {
                unmask(bytes, self.mask);
                self.mask.rotate_left(len % 4);
                self.remaining -= len as u64;
                input.extend(bytes);
            } else if self.take_header_byte(bytes[0])? == Flow::Closed {
                return Ok(Flow::Closed);
            }
        }
        Ok(Flow::Drained)
    }

    /// Queues an outbox as one frame, and gives its length.
    pub fn wrap(&mut self, outbox: &Outbox) -> usize {
        self.put_header(BINARY, outbox.len());
        outbox.pieces().for_each(|piece| self.output.extend(piece));
        outbox.len()
    }

    pub fn say_goodbye(&mut self) {
        if self.upgraded {
            self.put_header(CLOSE, 2);
            self.output.extend(&1000u16.to_be_bytes());
        }
    }

    /// Answers the request once it is whole, and gives its length.
    fn upgrade(&mut self, origins: &[String]) -> io::Result<Option<usize>> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let answer = match request.parse(&self.held) {
            Ok(httparse::Status::Partial) if self.held.len() <= MAX_REQUEST => return Ok(None),
            Ok(httparse::Status::Complete(len)) => {
                accept_key(&request, self.secure, origins).map(|key| (key, len))
            }
            _ => Err(("400 Bad Request", "it is neither MQTT nor a WebSocket request")),
        };
        let response = match &answer {
            Ok((key, _)) => format!(
                "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
                 Sec-WebSocket-Protocol: mqtt\r\nSec-WebSocket-Accept: {key}\r\n\r\n"
            ),
            Err((status, why)) => format!(
                "HTTP/1.1 {status}\r\nSec-WebSocket-Version: 13\r\nConnection: close\r\n\
                 Content-Length: {}\r\n\r\n{why}\n",
                why.len() + 1
            ),
        };
        self.output.extend(response.as_bytes());
        self.upgraded = answer.is_ok();
        answer.map(|(_, len)| Some(len)).map_err(|(_, why)| invalid(why))
    }

    fn take_header_byte(&mut self, byte: u8) -> io::Result<Flow> {
        self.held.push(byte);
        let [first, second, ref rest @ ..] = self.held[..] else { return Ok(Flow::More) };
        let (opcode, last, short) = (first & 0x0f, first & FINAL != 0, second & 0x7f);
        let allowed = match opcode {
            CONTINUATION => self.fragmented,
            BINARY => !self.fragmented,
            CLOSE | PING | PONG => last && short < 126,
            _ => false, // Text included [MQTT-6.0.0-1].
        };
        if !allowed || first & 0x70 != 0 || second & 0x80 == 0 {
            return Err(invalid("a WebSocket frame is not masked binary data or a control frame"));
        }
        let extended = [0, 2, 8][usize::from(short.saturating_sub(125))];
        let Some((len, rest)) = rest.split_at_checked(extended) else { return Ok(Flow::More) };
        let Some((&mask, body)) = rest.split_first_chunk() else { return Ok(Flow::More) };
        match opcode {
            CONTINUATION | BINARY => {
                let long = len.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
                self.remaining = if extended == 0 { short.into() } else { long };
                (self.mask, self.fragmented) = (mask, !last);
            }
            _ if body.len() < short.into() => return Ok(Flow::More),
            CLOSE => return Ok(Flow::Closed),
            PING if self.output.len() < MAX_PONGS => {
                let mut body = body.to_vec();
                unmask(&mut body, mask);
                self.put_header(PONG, body.len());
                self.output.extend(&body);
            }
            _ => {}
        }
        self.held.clear();
        Ok(Flow::More)
    }

    fn put_header(&mut self, opcode: u8, len: usize) {
        let long = (len as u64).to_be_bytes();
        let (short, extended) = match len {
            ..126 => (len as u8, &long[8..]),
            126..65_536 => (126, &long[6..]),
            _ => (127, &long[..]),
        };
        self.output.extend(&[FINAL | opcode, short]);
        self.output.extend(extended);
    }
}

/// The value that accepts a request, or the status and the reason that refuse it.
fn accept_key(
    request: &httparse::Request<'_, '_>,
    secure: bool,
    origins: &[String],
) -> Result<String, (&'static str, &'static str)> {
    let values = |name: &'static str| {
        let named =
            request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| str::from_utf8(header.value).unwrap_or_default().trim())
    };
    let lists = |name, token| {
        values(name).flat_map(|it| it.split(',')).any(|it| it.trim().eq_ignore_ascii_case(token))
    };
    let asks = request.method == Some("GET")
        && lists("upgrade", "websocket")
        && lists("sec-websocket-version", "13");
    let Some(key) = values("sec-websocket-key").next().filter(|_| asks) else {
        return Err((
            "426 Upgrade Required",
            "this port speaks MQTT, directly or over WebSocket 13",
        ));
    };
    if !lists("sec-websocket-protocol", "mqtt") {
        return Err(("400 Bad Request", "offer the WebSocket subprotocol mqtt")); // [MQTT-6.0.0-3]
    }
    // A browser shows its certificate for any page that asks, so the page has to be trusted too.
    // Without TLS, a page's own name proves nothing: it could have been pointed at this address.
    let own = values("host").next().filter(|_| secure).map(host_of);
    let trusted = |origin: &str| {
        let host = origin.split_once("://").map(|(_, authority)| host_of(authority));
        origins.iter().any(|listed| listed.eq_ignore_ascii_case(origin))
            || matches!(host, Some("localhost" | "127.0.0.1" | "[::1]"))
            || origin.starts_with("https://") && host == own
    };
    if !values("origin").all(trusted) {
        return Err((
            "403 Forbidden",
            "this page's origin is not among the broker's WebSocket origins",
        ));
    }
    Ok(STANDARD
        .encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), ACCEPT_SUFFIX].concat())))
}

fn host_of(authority: &str) -> &str {
    authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(authority, |(host, _)| host)
}

fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    bytes.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
