//! The HTTP request that opens a WebSocket, and which pages may make it.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

const MAX_REQUEST: usize = 16 << 10;
const ACCEPT_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// Once `bytes` hold a whole request: the response, and the request's length or why it is refused.
pub(super) fn answer(
    bytes: &[u8],
    secure: bool,
    origins: &[String],
) -> Option<(String, Result<usize, &'static str>)> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let answer = match request.parse(bytes) {
        Ok(httparse::Status::Partial) if bytes.len() <= MAX_REQUEST => return None,
        Ok(httparse::Status::Complete(len)) => {
            accept_key(&request, secure, origins).map(|key| (key, len))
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
    Some((response, answer.map(|(_, len)| len).map_err(|(_, why)| why)))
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
