//! Publishes a reading and reads it back. Run it beside the folders `bed4` and `station`, which
//! the README makes.

use std::time::Duration;

use sealmq_client::{Device, Error, Event, Reader};

fn main() -> Result<(), Error> {
    let mut reader = Reader::open("station", &["ward1/bed4/pulse"])?;

    let device = Device::open("bed4")?;
    device.publish("ward1/bed4/pulse", b"72")?;
    device.flush(Duration::from_secs(30))?; // It is now on the gateway's disk.

    let message = loop {
        match reader.recv()? {
            Event::Message(message) => break message,
            Event::Notice(notice) => eprintln!("{notice}"),
        }
    };
    println!("{} {} {}", message.source, message.topic, message.payload.escape_ascii());
    reader.close()
}
