//! A stock broker's URL, which may name several nodes of a cluster.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::{Context, Result, bail, ensure};
use sealmq_mqtt::Stock;
use sealmq_mqtt::rustls::pki_types::ServerName;

pub(super) const PLAIN_PORT: u16 = 1883;
pub(super) const TLS_PORT: u16 = 8883;
const MOST_NODES: usize = 32;
/// No error quotes the URL, which someone may have put a password in.
const FORM: &str = "hint: write mqtts://host:8883 or mqtt://host:1883, and for a cluster mqtts://one:8883,two:8883";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Url {
    pub tls: bool,
    pub first: (String, u16),
    pub others: Vec<(String, u16)>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            !text.contains('@'),
            "the URL holds a login\nhint: give the user name and the password's file by themselves"
        );
        let text = text.trim().to_ascii_lowercase();
        let (scheme, tls, port) = match text.split_once("://") {
            Some(("mqtts", _)) => ("mqtts://", true, TLS_PORT),
            Some(("mqtt", _)) => ("mqtt://", false, PLAIN_PORT),
            _ => bail!("the URL starts with neither mqtts:// nor mqtt://\n{FORM}"),
        };
        ensure!(
            text.split(',').count() <= MOST_NODES,
            "the URL names over {MOST_NODES} nodes\n{FORM}"
        );
        let nodes = text.split(',').map(|node| {
            let node = node.trim().trim_start_matches(scheme).trim_end_matches('/');
            let (name, port) = match node.rsplit_once(':').filter(|_| !node.ends_with(']')) {
                Some((name, port)) => (name, port.parse().ok().filter(|port| *port != 0)?),
                None => (node, port),
            };
            // Without brackets, the end of an IPv6 address would be taken for the port.
            (name.starts_with('[') || !name.contains(':')).then_some((host(name).ok()?, port))
        });
        let nodes = nodes.collect::<Option<Vec<_>>>();
        let mut others =
            nodes.with_context(|| format!("the URL has a bad host or port\n{FORM}"))?;
        Ok(Self { tls, first: others.remove(0), others })
    }
}

/// A host name or IP address, without brackets.
pub(super) fn host(text: &str) -> Result<String> {
    let name = text.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(text);
    ensure!(
        ServerName::try_from(name).is_ok(),
        "the broker's host is not a name or an IP address\nhint: give it with no scheme and no port"
    );
    Ok(name.to_ascii_lowercase())
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A host and port as a URL has them.
pub(crate) fn authority(host: &str, port: u16) -> String {
    match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("[{host}]:{port}"),
        Err(_) => format!("{host}:{port}"),
    }
}

/// A stock broker's URL, which never holds its login.
pub fn url(stock: &Stock) -> String {
    let nodes: Vec<_> = stock.addresses().map(|(host, port)| authority(host, port)).collect();
    format!("{}://{}", if stock.cas.is_empty() { "mqtt" } else { "mqtts" }, nodes.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_one_node_or_several() {
        let url = Url::parse(" MQTTS://One.example/, mqtts://[::1]:2,[::2] ").unwrap();
        let others = vec![("::1".into(), 2), ("::2".into(), 8883)];
        assert_eq!(url, Url { tls: true, first: ("one.example".into(), 8883), others });
        assert_eq!(Url::parse("mqtt://10.0.0.1").unwrap().first.1, 1883);
    }

    #[test]
    fn anything_else_is_refused_with_a_hint() {
        let many = format!("mqtt://a{}", ",a".repeat(MOST_NODES));
        let bad = "ward ws://a mqtt:// mqtt://a, mqtt://a:0 mqtt://a:70000 mqtt://::1:5 mqtt://a/b mqtts://a,mqtt://b";
        for text in bad.split(' ').chain([&*many]) {
            assert!(Url::parse(text).unwrap_err().to_string().contains("\nhint: "), "{text}");
        }
    }
}
