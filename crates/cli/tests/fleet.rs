//! Rotation, revocation and changes of rights on running nodes.

mod common;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use common::*;
use sealmq_client::Error;
use sealmq_vault::admin::NewMember;

fn epoch(folder: &std::path::Path) -> u16 {
    identity(folder).credentials().secrets.last().unwrap().epoch
}

fn until_error(reader: &mut Reader) -> Error {
    wait_for(|| match reader.recv_timeout(Duration::from_millis(10)) {
        Ok(Some(Event::Message(message))) => panic!("a revoked reader got {message:?}"),
        other => other.err(),
    })
    .unwrap()
}

#[test]
fn rotation_under_load_loses_nothing_and_a_reader_that_was_away_opens_its_whole_queue() {
    let (rig, first, reader) = site();
    let here = rig.folder.path();
    run(here, "device add patch --site ward1 --topic ward1/bed1/# --out patch --psk");
    let (folders, away) =
        ([first, here.join("patch")], rig.cloud.add(Role::Reader, "away", "ward1/+/ecg").unwrap());
    Reader::open(&away, &[TOPIC]).unwrap().close().unwrap();
    let (mut reader, stop) = (Reader::open(reader, &["#"]).unwrap(), AtomicBool::new(false));
    let certificate = identity(&folders[0]).credentials().card.certificate.clone();

    let sent: u32 = thread::scope(|scope| {
        let publishers = folders.each_ref().map(|folder| {
            let (device, stop) = (Device::open(folder).unwrap(), &stop);
            scope.spawn(move || {
                let running = (0u32..).take_while(|_| !stop.load(Ordering::Relaxed));
                let count = running
                    .inspect(|_| thread::sleep(Duration::from_micros(500)))
                    .inspect(|index| _ = device.publish(TOPIC, &index.to_be_bytes()).unwrap())
                    .count();
                device.flush(PATIENCE).map(|()| count as u32).unwrap()
            })
        });
        let rotated = (2..6).try_for_each(|expected| {
            run(
                here,
                if expected % 2 == 0 { "rotate --site cloud" } else { "rotate --site ward1" },
            );
            wait_for(|| folders.iter().all(|folder| epoch(folder) >= expected).then_some(()))
        });
        stop.store(true, Ordering::Relaxed);
        rotated.unwrap();
        publishers.map(|publisher| publisher.join().unwrap()).iter().sum()
    });
    for reader in [&mut reader, &mut Reader::open(away, &[TOPIC]).unwrap()] {
        let mut expected = [0u32; 2];
        for _ in 0..sent {
            let message = next(reader);
            let expected = &mut expected[usize::from(&*message.source == "patch")];
            assert_eq!(message.payload, std::mem::replace(expected, *expected + 1).to_be_bytes());
        }
    }
    let device = Device::open(&folders[0]).unwrap();
    wait_for(|| {
        (identity(&folders[0]).credentials().card.certificate != certificate).then_some(())
    })
    .unwrap();
    drop(device);
    send(&Device::open(&folders[0]).unwrap(), b"with the new certificate");
}

/// Field case K1.
#[test]
fn revoking_ends_live_connections_on_another_node_and_holds_after_a_restart() {
    let (mut rig, folder, _) = site();
    let here = &rig.folder.path().to_owned();
    let device = Device::open(&folder).unwrap();
    let mut desk =
        Reader::open(rig.ward.add(Role::Reader, "desk", "ward1/#").unwrap(), &["ward1/#"]).unwrap();
    let before = rig.ward.site.status().unwrap().vault.channel_epoch;
    run(here, "revoke desk --site cloud");
    assert!(matches!(until_error(&mut desk), Error::NotAccepted(_)));
    assert_ne!(rig.ward.site.status().unwrap().vault.channel_epoch, before);

    run(here, "revoke bed1 --site cloud");
    wait_for(|| (!device.status().connected).then_some(())).unwrap();
    rig.ward.kill().and_then(|()| rig.ward.up()).unwrap();
    assert!(
        fail(here, "pub --identity identities/bed1 -t ward1/bed1/ecg -m x").contains("revoked")
    );
}

/// Field case K1.
#[test]
fn a_connection_ends_when_its_certificate_expires() {
    let folder = tempfile::tempdir().unwrap();
    let mut node = Node::init(program(), &folder.path().join("site"), Init::default()).unwrap();
    let settings = node.site.folder().join("sealmq.toml");
    let text = std::fs::read_to_string(&settings).unwrap();
    std::fs::write(settings, text.replace("[keys]", "[keys]\ncertificate_life = '6s'")).unwrap();
    node.up().unwrap();
    // This connection never fetches its renewed certificate; the device below does.
    let stale = identity(&node.add(Role::Device, "stale", TOPIC).unwrap());
    let (mut raw, device) = (
        Raw::connect(&stale, node.port),
        Device::open(node.add(Role::Device, "bed1", TOPIC).unwrap()).unwrap(),
    );
    assert!(raw.answer().is_error());
    wait_for(|| device.publish(TOPIC, b"renewed").and_then(|_| device.flush(PATIENCE)).ok())
        .unwrap();
}

#[test]
fn a_cut_off_gateway_revokes_by_itself() {
    let (mut rig, device, _) = site();
    let here = &rig.folder.path().to_owned();
    let device = Device::open(device).unwrap();
    let [mut kept, mut lost] = ["kept", "lost"].map(|name| {
        Reader::open(rig.ward.add(Role::Reader, name, "ward1/#").unwrap(), &[TOPIC]).unwrap()
    });
    rig.cloud.stop().unwrap();
    run(here, "revoke lost --site ward1");
    send(&device, b"after");
    assert!(
        next(&mut kept).payload == b"after"
            && matches!(until_error(&mut lost), Error::NotAccepted(_))
    );
    rig.cloud.up().unwrap();
    wait_for(|| run(here, "show lost --site cloud").contains("revoked").then_some(())).unwrap();
}

#[test]
fn a_revoked_gateway_loses_its_uplink() {
    let (rig, ..) = site();
    run(rig.folder.path(), "revoke ward1 --site cloud");
    wait_for(|| rig.ward.site.status().unwrap().broker.uplink.filter(|uplink| !uplink.connected))
        .unwrap();
    assert!(run(rig.folder.path(), "show bed1 --site cloud").contains("revoked"));
}

#[test]
fn a_reader_that_joins_and_leaves_in_a_loop_causes_no_rekey() {
    let (rig, device, reader) = site();
    let (device, mut counts) = (Device::open(device).unwrap(), Vec::new());
    for _ in 0..20 {
        let mut reader = Reader::open(&reader, &["#"]).unwrap();
        send(&device, b"x");
        next(&mut reader);
        reader.close().unwrap();
        let vault = rig.ward.site.status().unwrap().vault;
        counts.push((vault.channel_epoch, vault.counters.wraps));
    }
    assert_eq!(counts[1], counts[19]);
}

#[test]
fn rights_change_without_a_new_identity() {
    let (rig, _, reader) = site();
    let (here, mut reader) = (rig.folder.path(), Reader::open(reader, &["#"]).unwrap());
    run(here, "pub --identity identities/bed1 -t ward1/bed1/ecg -m before");
    run(here, "change bed1 --site ward1 --topic ward1/bed2/#");
    run(here, "pub --identity identities/bed1 -t ward1/bed2/ecg -m after");
    assert!(
        fail(here, "pub --identity identities/bed1 -t ward1/bed1/ecg -m x").contains("no right")
    );
    assert_eq!([(); 2].map(|()| text(&next(&mut reader).payload)), ["before", "after"]);

    run(here, "change station --site cloud --topic ward2/#");
    assert!(matches!(until_error(&mut reader), Error::Forbidden { .. }));
}

#[test]
fn a_per_reader_channel_reaches_readers_on_both_nodes_and_one_that_was_away() {
    let (rig, device, away) = site();
    run(rig.folder.path(), "channel ward1/# --site cloud --per-reader");
    Reader::open(&away, &["#"]).unwrap().close().unwrap();
    let desk =
        rig.ward.add_all([NewMember::new("desk", Role::Reader, &[TOPIC])]).unwrap().remove(0);
    let mut desk = Reader::open(desk, &[TOPIC]).unwrap();
    send(&Device::open(device).unwrap(), b"private");
    let messages = [next(&mut desk), next(&mut Reader::open(away, &["#"]).unwrap())];
    assert!(
        messages.iter().all(|message| message.payload == b"private" && &*message.topic == TOPIC)
    );
}
