//! A plain, blocking client of the monitor's API.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use sealmq_mqtt::rustls::{self, ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::http::HeaderName;
use tungstenite::{Message, WebSocket};

const PATIENCE: Duration = Duration::from_secs(60);

type Stream = StreamOwned<ClientConnection, TcpStream>;

/// A browser or a program, on loopback.
#[derive(Clone)]
pub struct Client {
    /// The monitor's port.
    pub port: u16,
    /// Sent with every request.
    pub headers: BTreeMap<&'static str, String>,
    tls: Arc<ClientConfig>,
}

/// An HTTP answer.
#[derive(Debug)]
pub struct Answer {
    /// Its status.
    pub status: u16,
    /// Its headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body: Vec<u8>,
}

/// A live stream.
pub struct Live(WebSocket<Stream>);

impl Client {
    /// One that trusts only the certificate in this PEM file.
    pub fn new(certificate: &Path, port: u16) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(pem::parse(std::fs::read(certificate)?)?.into_contents().into())?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let tls = Arc::new(builder.with_root_certificates(roots).with_no_client_auth());
        Ok(Self { port, headers: BTreeMap::new(), tls })
    }

    /// A copy that sends this header too.
    pub fn with(&self, name: &'static str, value: impl Into<String>) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.into());
        client
    }

    /// A copy that is signed in, as a browser would be.
    pub fn sign_in(&self, name: &str, password: &str) -> Result<Self> {
        self.in_session(&self.send(
            "POST",
            "/api/session",
            &json!({"name": name, "password": password}),
        )?)
    }

    /// A copy that carries on the session that `answer` started.
    pub fn in_session(&self, answer: &Answer) -> Result<Self> {
        let cookie =
            answer.cookie("session").with_context(|| format!("no session: {}", answer.text()))?;
        let client =
            self.with("cookie", cookie).with("origin", format!("https://127.0.0.1:{}", self.port));
        let session = client.get("/api/session")?;
        Ok(client.with("x-csrf-token", session["csrf"].as_str().unwrap_or_default()))
    }

    /// The JSON that a GET gives.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, &Value::Null)
    }

    /// The JSON that a request gives, which must succeed.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let answer = self.send(method, path, body)?;
        ensure!(answer.status < 300, "{method} {path} gave {}: {}", answer.status, answer.text());
        Ok(if answer.body.is_empty() { Value::Null } else { serde_json::from_slice(&answer.body)? })
    }

    /// Makes a request, with no body if `body` is null.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Result<Answer> {
        let (mut answer, mut rest) = self.begin(method, path, body)?;
        match rest.read_to_end(&mut answer.body) {
            Err(error) if error.kind() != ErrorKind::ConnectionReset => Err(error.into()),
            _ => Ok(answer),
        }
    }

    /// Makes a request, and gives the head of the answer, and its body to read.
    pub fn begin(
        &self,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Result<(Answer, impl Read + use<>)> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut headers = BTreeMap::from([
            ("host", format!("127.0.0.1:{}", self.port)),
            ("content-type", "application/json".into()),
            ("content-length", body.len().to_string()),
        ]);
        headers.extend(self.headers.clone());
        let head: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        // In HTTP/1.0 a body simply ends with its connection.
        let (mut stream, mut bytes) = (BufReader::new(self.connect()?), Vec::new());
        stream
            .get_mut()
            .write_all(format!("{method} {path} HTTP/1.0\r\n{head}\r\n{body}").as_bytes())?;
        while stream.read_until(b'\n', &mut bytes)? > "\r\n".len() {}
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        ensure!(response.parse(&bytes)?.is_complete(), "the answer is cut short");
        let header = |it: &httparse::Header<'_>| {
            (it.name.to_lowercase(), String::from_utf8_lossy(it.value).into())
        };
        let headers = response.headers.iter().map(header).collect();
        Ok((Answer { status: response.code.unwrap_or(0), headers, body: Vec::new() }, stream))
    }

    /// Opens the live stream.
    pub fn live(&self) -> Result<Live> {
        let mut request =
            format!("wss://127.0.0.1:{}/api/live", self.port).into_client_request()?;
        for (name, value) in &self.headers {
            request.headers_mut().insert(HeaderName::from_static(name), value.parse()?);
        }
        let opened = tungstenite::client(request, self.connect()?);
        Ok(Live(opened.map_err(|error| anyhow!("{error}"))?.0))
    }

    fn connect(&self) -> Result<Stream> {
        let socket = TcpStream::connect(("127.0.0.1", self.port))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        Ok(StreamOwned::new(
            ClientConnection::new(self.tls.clone(), "127.0.0.1".try_into()?)?,
            socket,
        ))
    }
}

impl Answer {
    /// Its body.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// The first header of this name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    /// The name and value of the cookie of this kind that it sets.
    pub fn cookie(&self, kind: &str) -> Option<&str> {
        let set = self.headers.iter().filter(|(name, _)| name == "set-cookie");
        set.filter_map(|(_, value)| value.split(';').next())
            .find(|pair| pair.contains(&format!("-{kind}-")))
    }
}

impl Live {
    /// Chooses the beds whose waves are to come.
    pub fn choose(&mut self, tiles: &[String], full: &[String]) -> Result<()> {
        Ok(self.0.send(Message::text(json!({"tiles": tiles, "full": full}).to_string()))?)
    }

    /// The text of the next message, which comes within a second.
    pub fn read(&mut self) -> Result<String> {
        match self.0.read()? {
            Message::Text(text) => Ok(text.as_str().into()),
            _ => Err(anyhow!("the stream has ended")),
        }
    }
}
