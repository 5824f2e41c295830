//! A TCP proxy on loopback that records what crosses it, and can change what the server sends.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use sealmq_mqtt::Frame;

pub struct Proxy {
    pub port: u16,
    /// What clients sent, and what the server did.
    pub captured: [Arc<Mutex<Vec<u8>>>; 2],
}

/// Gives the bytes to send in place of one of the server's MQTT packets.
pub type Tamper = Arc<Mutex<dyn FnMut(&[u8]) -> Vec<u8> + Send>>;

impl Proxy {
    pub fn start(to: u16, tamper: Option<Tamper>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy =
            Self { port: listener.local_addr().unwrap().port(), captured: Default::default() };
        let captured = proxy.captured.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", to)) else { continue };
                let ends = [
                    (client.try_clone().unwrap(), server.try_clone().unwrap(), None),
                    (server, client, tamper.clone()),
                ];
                for ((from, to, tamper), captured) in ends.into_iter().zip(captured.clone()) {
                    thread::spawn(move || pipe(from, to, &captured, tamper));
                }
            }
        });
        proxy
    }

    pub fn capture(&self) -> Vec<u8> {
        self.captured.iter().flat_map(|bytes| bytes.lock().unwrap().clone()).collect()
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream, captured: &Mutex<Vec<u8>>, tamper: Option<Tamper>) {
    let (mut buffer, mut held) = (vec![0; 1 << 16], Vec::new());
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        captured.lock().unwrap().extend(&buffer[..len]);
        held.extend(&buffer[..len]);
        let mut out = Vec::new();
        match &tamper {
            None => out.append(&mut held),
            Some(tamper) => {
                while let Some(size) =
                    Frame::parse(&held, usize::MAX).unwrap().map(|frame| frame.size)
                {
                    out.extend(tamper.lock().unwrap()(held.drain(..size).as_slice()));
                }
            }
        }
        if to.write_all(&out).is_err() {
            break;
        }
    }
    drop(to.shutdown(Shutdown::Both));
}
