//! Links over real loopback sockets.

use std::io::{self, IoSlice};
use std::time::Duration;

use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PublicKeyData};
use sealmq_mqtt::rustls::NamedGroup;
use sealmq_mqtt::{Buffer, Flow, Link, Scratch, tls};

#[test]
fn tls_carries_a_large_vectored_write_and_names_the_client() {
    let ca = authority();
    let (client, server, key) = tls_pair(&ca, &ca, "ward");
    let mut links = [client, server];
    assert!(carry(&mut links).unwrap() == parts().concat());
    assert_eq!(links[1].peer_certificate().and_then(tls::public_key_info), Some(key));
    let group = links[0].tls_state().unwrap().negotiated_key_exchange_group();
    assert_eq!(group.unwrap().name(), NamedGroup::X25519MLKEM768);
}

#[test]
fn plain_carries_a_large_vectored_write() {
    let (a, b) = sockets();
    let mut links = [Link::plain(a).unwrap(), Link::plain(b).unwrap()];
    assert!(carry(&mut links).unwrap() == parts().concat());
    assert_eq!(links[1].peer_certificate(), None);
}

#[test]
fn a_client_from_another_ca_is_refused() {
    let (client, server, _) = tls_pair(&authority(), &authority(), "ward");
    let mut links = [client, server];
    assert_eq!(carry(&mut links).unwrap_err().kind(), io::ErrorKind::InvalidData);
    assert_eq!(links[1].peer_certificate(), None);
}

#[test]
fn a_server_with_another_name_is_refused() {
    let ca = authority();
    let (client, server, _) = tls_pair(&ca, &ca, "cloud");
    let error = carry(&mut [client, server]).unwrap_err();
    assert!(error.to_string().contains("not valid for name"), "{error}");
}

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(
        params,
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    )
    .unwrap()
}

/// A client that expects `name`, a server called "ward", and the client's public key.
fn tls_pair(ca: &Authority, client_ca: &Authority, name: &str) -> (Link, Link, Vec<u8>) {
    let issue = |ca: &Authority| {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let params = CertificateParams::new(["ward".to_owned()]).unwrap();
        (params.signed_by(&key, ca).unwrap(), key)
    };
    let ((server_cert, server_key), (client_cert, key)) = (issue(ca), issue(client_ca));
    let roots = [ca.der()];
    let server = tls::server_config(&roots, &[server_cert.der()], &server_key.serialize_der());
    let client = tls::client_config(&roots, &[client_cert.der()], &key.serialize_der());
    let (a, b) = sockets();
    (
        Link::client(a, client.unwrap(), name).unwrap(),
        Link::server(b, server.unwrap()).unwrap(),
        key.subject_public_key_info(),
    )
}

fn sockets() -> (TcpStream, TcpStream) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    server.set_nonblocking(true).unwrap();
    (client, TcpStream::from_std(server))
}

/// Slices either side of every size threshold, and more in all than a socket holds.
fn parts() -> Vec<Vec<u8>> {
    let sizes = [3, 0, 5000, 1, 2, 9_000_000, 4095, 4096, 300_000, 7];
    let part = |size| (0..size).map(|i: usize| (i % 251) as u8).collect();
    sizes.into_iter().map(part).collect()
}

/// Sends `parts` from the first link to the second, acting only on events.
fn carry(links: &mut [Link; 2]) -> io::Result<Vec<u8>> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(4));
    for (i, link) in links.iter_mut().enumerate() {
        let both = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(link, Token(i), both)?;
    }
    let parts = parts();
    let total: usize = parts.iter().map(Vec::len).sum();
    let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
    let mut unsent = &mut slices[..];
    let (mut scratch, mut received) = (Scratch::default(), Buffer::default());
    while received.len() < total {
        poll.poll(&mut events, Some(Duration::from_secs(60)))?;
        assert!(!events.is_empty(), "the links stalled");
        for event in &events {
            let link = &mut links[event.token().0];
            link.notice(event);
            while link.read(&mut scratch, &mut received)? == Flow::More {}
            link.flush(&mut scratch)?;
            if event.token() == Token(0) {
                let sent = link.write_vectored(&mut scratch, unsent)?;
                IoSlice::advance_slices(&mut unsent, sent);
            }
        }
    }
    Ok(received.as_slice().to_vec())
}
