//! A stand-in for the vault's work, with no ciphers: a "device envelope" is a sequence number and a
//! text, and "resealing" inverts the text's bits.

use sealmq_wire::access::{Principal, Role};
use sealmq_wire::envelope::{AttestedHeader, ChannelEnvelope, ChannelHeader, Flags, Origin};
use sealmq_wire::link::{self, OpenFrame, Output, Verdict};
use sealmq_wire::topic::is_control;
use sealmq_wire::{MemberId, Refusal, Suite, bulletin, control};

pub const WARD: MemberId = 7;

pub fn principal(name: &str, id: MemberId, role: Role) -> Principal {
    let data = vec!["ward/#".to_owned()];
    let (request, inbox) =
        (vec![control::request("+", name)], vec![control::inbox("ward", name, "#")]);
    let (publish, subscribe) = match role {
        Role::Device => ([data, request].concat(), inbox),
        Role::Reader => (request, [data, inbox, vec![bulletin::topic("+", "+")]].concat()),
        Role::Gateway => (
            [
                data,
                vec![
                    control::request("+", "+"),
                    bulletin::topic(name, "+"),
                    control::inbox("+", "+", &format!("+/{id}/#")),
                ],
            ]
            .concat(),
            vec![control::everything_for(name), control::POLICY.into()],
        ),
        Role::Client | Role::Newcomer => (data, Vec::new()),
    };
    let (tls_key, speaks_for) = (name.as_bytes().to_vec(), vec![id]);
    Principal {
        name: name.into(),
        id,
        role,
        tls_key,
        login_key: None,
        publish,
        subscribe,
        speaks_for,
    }
}

/// What a device publishes. A text that starts with `!` is retained, and one with `?` is refused.
pub fn reading(sequence: u32, text: &str) -> Vec<u8> {
    [&[0x11][..], &sequence.to_be_bytes(), text.as_bytes()].concat()
}

pub fn envelope(gateway: MemberId, origin: Origin, flags: Flags, text: &[u8]) -> Vec<u8> {
    timed_envelope(gateway, origin, flags, text, (0, 0))
}

pub fn timed_envelope(
    gateway: MemberId,
    origin: Origin,
    flags: Flags,
    text: &[u8],
    (device_time, gateway_time): (u64, u64),
) -> Vec<u8> {
    let header = ChannelHeader {
        suite: Suite::default(),
        flags,
        gateway,
        epoch: 1,
        salt: origin.stream,
        counter: origin.sequence,
        origin,
        device_time,
        gateway_time,
    };
    let hidden: Vec<u8> = text.iter().map(|byte| !byte).collect();
    [&header.to_bytes()[..], &hidden, &[0; 16 + 64], &[0, 1]].concat()
}

pub fn opened(envelope: &[u8]) -> String {
    let sealed = ChannelEnvelope::parse(envelope).unwrap().sealed;
    let hidden = &sealed[ChannelHeader::LEN..sealed.len() - 16];
    String::from_utf8(hidden.iter().map(|byte| !byte).collect()).unwrap()
}

pub fn frame(outputs: &[Output<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let frame = OpenFrame::begin(&mut bytes);
    outputs.iter().for_each(|output| output.put(&mut bytes));
    frame.end(&mut bytes);
    bytes
}

/// Answers one item. A device's receipt goes to `bed`, and holds the sequence number as text.
pub fn answer_item(topic: &str, payload: &[u8]) -> Vec<u8> {
    if is_control(topic) {
        return frame(&[Output::Verdict(Verdict::Handled)]);
    }
    if let Ok((AttestedHeader { flags, origin }, text)) = AttestedHeader::parse(payload) {
        let sealed = envelope(WARD, origin, flags.with(Flags::ATTESTED, true), text);
        return frame(&[Output::Verdict(Verdict::Sealed(&sealed))]);
    }
    let Some((&[0x11, a, b, c, d], text)) = payload.split_first_chunk() else {
        return frame(&[Output::Verdict(Verdict::Refused(Refusal::Malformed))]);
    };
    let origin = Origin { device: 1, stream: [1; 12], sequence: u32::from_be_bytes([a, b, c, d]) };
    let sealed =
        envelope(WARD, origin, Flags::NONE.with(Flags::RETAIN, text.starts_with(b"!")), text);
    let verdict = match text.starts_with(b"?") {
        true => Verdict::Refused(Refusal::Forbidden),
        false => Verdict::Sealed(&sealed),
    };
    let (topic, receipt) = (control::inbox("ward", "bed", "receipt"), origin.sequence.to_string());
    frame(&[
        Output::Verdict(verdict),
        Output::Receipt { topic: &topic, payload: receipt.as_bytes() },
    ])
}

/// Takes the items of every whole frame from the front of `bytes`.
pub fn take_items(bytes: &mut Vec<u8>) -> Vec<(String, Vec<u8>)> {
    let mut all = Vec::new();
    while let Some((mut items, size)) = link::frame(bytes, link::MAX_REQUEST).unwrap() {
        while !items.is_empty() {
            let (topic, payload) = link::take_item(&mut items).unwrap();
            all.push((topic.to_owned(), payload.to_vec()));
        }
        bytes.drain(..size);
    }
    all
}
