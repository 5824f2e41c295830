//! An anonymous broker on loopback: `open PORT [--data DIR] [--deny FILTER] [--workers N]`.

use std::error::Error;
use std::net::Ipv4Addr;

use sealmq_broker::{Config, Mode, Server};

fn main() -> Result<(), Box<dyn Error>> {
    let usage = "usage: open PORT [--data DIR] [--deny FILTER] [--workers N]";
    let mut arguments = std::env::args().skip(1);
    let port: u16 = arguments.next().ok_or(usage)?.parse()?;
    let mut config = Config::open((Ipv4Addr::LOCALHOST, port).into());
    let mut deny = Vec::new();
    while let Some(flag) = arguments.next() {
        let value = arguments.next().ok_or(usage)?;
        match flag.as_str() {
            "--data" => config.data = Some(value.into()),
            "--deny" => deny.push(value),
            "--workers" => config.workers = Some(value.parse()?),
            _ => return Err(usage.into()),
        }
    }
    config.mode = Mode::Open { deny };
    let broker = Server::bind(config)?.start()?;
    println!("ready on {:?}", broker.addresses().plain);
    Ok(broker.wait()?)
}
