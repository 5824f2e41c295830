//! Logs security events, and changes in the health of the gateways below this node.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use sealmq_wire::bulletin::Health;

use crate::Site;

const LOOK: Duration = Duration::from_secs(2);

pub(super) fn start(site: &Site) {
    let site = site.clone();
    thread::spawn(move || {
        let (mut logged, mut healths) = (Vec::new(), BTreeMap::new());
        loop {
            thread::sleep(LOOK);
            let Ok(status) = site.status().map(|status| status.vault) else { continue };
            for event in status.events.iter().filter(|event| !logged.contains(*event)) {
                tracing::warn!(
                    threat = crate::metrics::name(&event.kind),
                    gateway = event.id,
                    identity = event.identity,
                    address = event.address,
                    count = event.count,
                    "security event: {event}"
                );
            }
            logged = status.events;
            for gateway in status.gateways.iter().filter(|gateway| gateway.name != status.node) {
                let (name, health) = (&gateway.name, gateway.health);
                match (healths.insert(name.clone(), health), health) {
                    (Some(before), _) if before == health => {}
                    (_, Health::Online) => tracing::info!(gateway = name, "{name} is {health}"),
                    _ => tracing::warn!(gateway = name, "{name} is {health}"),
                }
            }
        }
    });
}
