//! Runs in the emulated guest, and gives each connection a session with the trusted application.

use std::error::Error;
use std::net::TcpListener;

use sealmq_tee::{Libteec, relay};

fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("usage: relay ADDRESS:PORT")?;
    for stream in TcpListener::bind(address)?.incoming() {
        let stream = stream?;
        std::thread::spawn(move || match Libteec::open() {
            Ok(mut session) => eprintln!("{:?}", relay::serve(stream, &mut session)),
            Err(fault) => eprintln!("{fault}"),
        });
    }
    Ok(())
}
