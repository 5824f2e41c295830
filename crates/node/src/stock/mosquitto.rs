//! The Mosquitto configuration and ACL that match a node's settings and its site's identities.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use sealmq_mqtt::{Abilities, Stock};
use sealmq_vault::admin::{MemberInfo, State};
use sealmq_wire::access::Role;
use sealmq_wire::topic::CONTROL_ROOT;
use sealmq_wire::{bulletin, control};

use super::address::{PLAIN_PORT, is_loopback, url};
use crate::{Side, Site, StockSettings};

/// Mosquitto's own 20 would hold a link to 20 messages a round trip.
const IN_FLIGHT: u16 = 1000;

/// Mosquitto's two files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mosquitto {
    /// `mosquitto.conf`.
    pub config: String,
    /// `acl`.
    pub acl: String,
}

impl Site {
    /// Describes the Mosquitto that this node expects on one side, as `flags` amend its settings.
    /// That Mosquitto has its files in `folder` and its database in `data`.
    pub fn mosquitto(
        &self,
        side: Side,
        flags: &StockSettings,
        [folder, data]: [&Path; 2],
    ) -> Result<Mosquitto> {
        let stock = flags.amend(self.load_stock(&self.settings()?, side)?, Path::new(""))?;
        let stock = stock.unwrap_or_else(|| Stock::new("127.0.0.1", PLAIN_PORT));
        let (status, members) = (self.vault_status()?, self.members(None)?);
        let members: Vec<_> = members.iter().filter(|it| it.state != State::Revoked).collect();
        let served = |member: &MemberInfo| match (side, member.role) {
            (_, Role::Client | Role::Newcomer) => false,
            (Side::Ward, Role::Gateway) => member.name == status.node,
            (Side::Ward, _) => member.home == status.node || status.failover.contains(&member.home),
            (Side::Cloud, role) => role != Role::Device,
        };
        let homes = members.iter().filter(|it| it.role == Role::Gateway);
        let homes: BTreeMap<_, _> = homes.map(|it| (&*it.name, &*it.home)).collect();
        let mut acl = format!(
            "# Who may do what on {}'s {side}. Print it again after adding or revoking an identity.\n",
            status.node
        );
        if has_login(&stock) {
            for member in members.iter().filter(|member| served(member)) {
                let own = stock.username.as_ref().filter(|_| member.name == status.node);
                acl += &format!("\nuser {}\n", own.unwrap_or(&member.name));
                acl += &rights(member, &homes, side);
            }
        } else {
            acl += "# Nobody logs in, so everyone has the same rights.\n";
            let nodes = members.iter().filter(|it| it.role == Role::Gateway && served(it));
            let topics = nodes.flat_map(|node| node.topics.iter().cloned());
            let own = [format!("{CONTROL_ROOT}/#"), bulletin::topic("+", "+")];
            acl += &lines("readwrite", topics.chain(own));
        }
        Ok(Mosquitto { config: config(&stock, &one_line(folder)?, &one_line(data)?), acl })
    }
}

fn has_login(stock: &Stock) -> bool {
    stock.username.is_some() || !stock.chain.is_empty()
}

fn config(stock: &Stock, folder: &str, data: &str) -> String {
    let (Abilities { max_packet, receive_maximum, retain }, port) = (stock.abilities, stock.port);
    let bind = match &*stock.host {
        "localhost" => " 127.0.0.1".into(),
        host if is_loopback(host) => format!(" {host}"),
        _ => String::new(),
    };
    let tls =
        format!("certfile {folder}/server.pem\nkeyfile {folder}/server.key\ntls_version tlsv1.3\n");
    let login = if !stock.chain.is_empty() {
        format!(
            "# The common name in each client's certificate is its user name in the ACL.\n\
             cafile {folder}/ca.pem\nrequire_certificate true\nuse_identity_as_username true\n"
        )
    } else if stock.username.is_some() {
        format!(
            "# Add each user in the ACL with `mosquitto_passwd`.\npassword_file {folder}/passwords\n"
        )
    } else {
        String::new()
    };
    let packets = format!("max_packet_size {max_packet}\n");
    format!(
        "# Mosquitto 2, for sealmq at {url}\n\
         listener {port}{bind}\n\
         {tls}{login}\
         allow_anonymous {anonymous}\n\
         acl_file {folder}/acl\n\
         \n\
         max_qos 1\n\
         max_inflight_messages {in_flight}\n\
         {packets}\
         retain_available {retain}\n\
         set_tcp_nodelay true\n\
         \n\
         # By default it keeps 1,000 messages for an absent client, and only in memory.\n\
         max_queued_messages 0\n\
         max_queued_bytes 268435456\n\
         persistent_client_expiration 30d\n\
         persistence true\n\
         persistence_location {data}/\n\
         autosave_interval 60\n",
        url = url(stock),
        tls = if stock.cas.is_empty() { "" } else { &tls },
        anonymous = !has_login(stock),
        in_flight = receive_maximum.min(IN_FLIGHT),
        packets = if max_packet == Abilities::default().max_packet { "" } else { &packets },
    )
}

/// `homes` has the parent of each gateway.
fn rights(member: &MemberInfo, homes: &BTreeMap<&str, &str>, side: Side) -> String {
    let (name, topics) = (&*member.name, member.topics.iter().cloned());
    let bulletins = || [bulletin::topic("+", "+")];
    let own = lines("write", [control::request("+", name)])
        + &lines("read", [control::inbox("+", name, "#")]);
    match member.role {
        Role::Device => lines("write", topics) + &own,
        Role::Reader => lines("read", topics.chain(bulletins())) + &own,
        // What goes between the ward's clients and any node passes through this one.
        _ if side == Side::Ward || member.home == name => {
            lines("readwrite", topics.chain(bulletins()).chain([format!("{CONTROL_ROOT}/#")]))
        }
        _ => {
            let leads_here = |node: &&str| {
                let path = std::iter::successors(Some(*node), |node| homes.get(node).copied());
                path.take(homes.len()).any(|node| node == name)
            };
            let branch: Vec<_> = homes.keys().copied().filter(leads_here).collect();
            let requests = branch.iter().map(|node| control::everything_for(node));
            let reports = branch.iter().map(|node| bulletin::topic(node, "+"));
            let answers = [control::request("+", "+"), control::inbox("+", "+", "#")];
            let news = bulletins().into_iter().filter(|_| branch.len() > 1);
            lines("read", requests.chain([sealmq_broker::STOCK_POLICY.into()]).chain(news))
                + &own
                + &lines("write", topics.chain(reports).chain(answers))
        }
    }
}

/// A filter holds no control character, and Mosquitto takes the rest of the line for it.
fn lines(access: &str, filters: impl IntoIterator<Item = String>) -> String {
    filters.into_iter().map(|filter| format!("topic {access} {filter}\n")).collect()
}

fn one_line(path: &Path) -> Result<String> {
    let text = std::path::absolute(path)?.to_string_lossy().trim_end_matches('/').to_owned();
    ensure!(
        !text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\u{fffd}'),
        "Mosquitto cannot read the path {path:?}\nhint: choose one in UTF-8 with no spaces"
    );
    Ok(text)
}
