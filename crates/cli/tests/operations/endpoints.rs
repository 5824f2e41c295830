//! `/metrics`, `/healthz` and `/readyz`.

use std::io::{Read, Write};
use std::net::TcpStream;

use sealmq_lab::rig::Signal;

use crate::common::*;
use crate::{lone_node, until};

fn ask(port: u16, request: &[u8]) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // A request that is refused early may be cut off.
    drop((socket.write_all(request), socket.read_to_end(&mut answer)));
    text(&answer)
}

fn get(port: u16, path: &str) -> String {
    ask(port, format!("GET {path} HTTP/1.1\r\nHost: node\r\n\r\n").as_bytes())
}

#[test]
fn metrics_count_readings_and_name_no_bed() {
    let (init, port) = with_port("operations.metrics_port");
    let (rig, device, _) = site_with(Init::default(), init);
    send(&Device::open(device).unwrap(), b"72");
    let has = |line: &str| until(line, || get(port, "/metrics").lines().any(|it| it == line));
    has("sealmq_resealed_total 1");
    has("sealmq_link_connected{link=\"uplink\"} 1");
    has("sealmq_gateway_down{gateway=\"ward1\"} 0");
    has("# TYPE sealmq_stored_total counter");
    let page = get(port, "/metrics?x=1");
    assert!(!page.contains("bed1") && !page.contains("ecg"), "{page}");

    rig::signal(rig.ward.processes().unwrap()[2], Signal::KILL).unwrap();
    has("sealmq_restarts_total{part=\"broker\"} 1");
    has("sealmq_up 1");
}

#[test]
fn readiness_follows_the_disk_and_health_follows_the_parts() {
    let (init, port) = with_port("operations.metrics_port");
    let (_folder, mut node) = lone_node(init);
    node.up().unwrap();
    let says = |path, words: &str| until(words, || get(port, path).contains(words));
    says("/readyz", "200 OK");
    let device = Device::open(node.add(Role::Device, "bed1", "ward1/#").unwrap()).unwrap();
    send(&device, b"71");
    node.fill_disk(true).unwrap();
    device.publish(TOPIC, b"72").unwrap();
    says("/readyz", "the disk is full");
    says("/healthz", "200 OK");
    node.fill_disk(false).unwrap();
    says("/readyz", "200 OK");

    let [_, vault, _] = node.processes().unwrap();
    rig::signal(vault, Signal::STOP).unwrap();
    says("/healthz", "503");
    rig::signal(vault, Signal::CONT).unwrap();
    says("/healthz", "200 OK");
}

#[test]
fn bad_and_idle_clients_hold_up_nobody() {
    let (init, port) = with_port("operations.metrics_port");
    let (_folder, mut node) = lone_node(init);
    node.up().unwrap();
    let idle: Vec<_> = (0..20).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect();
    assert!(get(port, "/").starts_with("HTTP/1.1 404"));
    assert!(ask(port, b"POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
    assert!(ask(port, b"\x10\x00").starts_with("HTTP/1.1 400"));
    assert!(!get(port, &format!("/healthz?{}", "a".repeat(100_000))).contains("200 OK"));
    assert!(ask(port, b"HEAD /healthz HTTP/1.0\r\n\r\n").ends_with("\r\n\r\n"));
    for mut socket in idle {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}
