//! The broker's core, fed by clients and by its own log.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use sealmq_broker::{Action, Core, Error, Mode, Settings, Transport};
use sealmq_mqtt::{Connect, Frame, Version};
use sealmq_store::{Log, SimDisk};

/// Each piece is a client's number, then a packet's first byte, then its body. Afterwards the broker
/// must start again from its log.
pub fn client_bytes(bytes: &[u8]) {
    let disk = SimDisk::default();
    let (mut core, mut clients, mut now) = (open(&disk).unwrap(), [None; 4], Duration::ZERO);
    for piece in bytes.split(|byte| *byte == 0xfe) {
        let [who, first, body @ ..] = piece else { continue };
        let (index, body) = (usize::from(who & 3), &body[..body.len().min(127)]);
        now += Duration::from_secs((who >> 4).into());
        if who & 4 != 0
            && let Some(id) = clients[index].take()
        {
            core.closed(now, id, "gone");
        }
        let mut out = Vec::new();
        if clients[index].is_none() && *first != 0x10 {
            let (version, name) = ([Version::V311, Version::V5][index % 2], index.to_string());
            Connect { clean_start: who & 8 != 0, ..Connect::new(version, &name) }
                .encode(&mut out)
                .unwrap();
        }
        out.extend([&[*first, body.len() as u8], body].concat());
        let id = *clients[index].get_or_insert_with(|| {
            core.accept(now, Transport::Plain, Ipv4Addr::LOCALHOST.into()).unwrap()
        });
        core.receive(now, id, &out);
        settle(&mut core, now);
    }
    settle(&mut open(&disk).unwrap(), Duration::ZERO);
}

/// Records with good checksums and any contents.
pub fn log_records(bytes: &[u8]) {
    let disk = SimDisk::default();
    let (mut log, _) = Log::open(Arc::new(disk.clone())).unwrap();
    for record in bytes.split(|byte| *byte == 0xfe).filter(|record| !record.is_empty()) {
        log.append(&[record]);
    }
    log.sync().unwrap();
    if let Ok(mut core) = open(&disk) {
        settle(&mut core, Duration::from_secs(100));
    }
}

fn open(disk: &SimDisk) -> Result<Core, Error> {
    let settings = Settings { mode: Mode::Open { deny: Vec::new() }, ..Settings::default() };
    Core::open(settings, Some(Arc::new(disk.clone())), Duration::ZERO, 1 << 50, [0; 32])
}

/// Whatever it is told, a broker sends only whole packets.
fn settle(core: &mut Core, now: Duration) {
    while let Some(action) = core.poll(now) {
        match action {
            Action::Send(id, outbox) => {
                let bytes = outbox.to_vec();
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    rest = &rest[Frame::parse(rest, usize::MAX).unwrap().unwrap().size..];
                }
                core.sent(id, outbox);
            }
            Action::Sync(job) => core.synced(now, job.run()),
            Action::Fatal(error) => panic!("{error}"),
            _ => {}
        }
    }
}
