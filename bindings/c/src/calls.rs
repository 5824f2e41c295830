//! The functions that C calls. Each checks its arguments and passes them on.
//!
//! Their `unsafe` blocks all rest on the promise in the crate's documentation.

use core::ffi::c_char;

use sealmq_seal::device::{StoredState, apart};
use sealmq_seal::suite;
use sealmq_wire::envelope::{DeviceHeader, Flags};
use sealmq_wire::{MAX_PAYLOAD, Suite, receipt, topic};

use crate::device::Device;
use crate::pointers::{aligned, array, check_span, get, input, output, place, put, text, wipe};
use crate::status::{self, Status, call};
use crate::stream::{self, Stream};
use crate::{DeviceStorage, Receipt, StreamStorage};
use crate::{HEADER_LEN, OVERHEAD, RANDOM_LEN, RETAIN, URGENT};

/// Starts a device, once after each reset.
///
/// `state` holds the SEALMQ_STATE_LEN bytes that were last stored, or at first those from
/// `sealmq device add --firmware`. This changes them: store them again before any other call.
/// `random` is at least SEALMQ_RANDOM_LEN bytes from a true generator. `serial` is anything that
/// tells this board from others, such as the chip's unique id.
#[no_mangle]
pub unsafe extern "C" fn sealmq_start(
    device: *mut DeviceStorage,
    tick: u32,
    state: *mut u8,
    state_len: usize,
    random: *const u8,
    random_len: usize,
    serial: *const u8,
    serial_len: usize,
) -> Status {
    call(|| unsafe {
        let (random, serial) = (input(random, random_len)?, input(serial, serial_len)?);
        let stored = array(state, state_len)?;
        if random.len() < RANDOM_LEN {
            return Err(status::BAD_LENGTH);
        }
        let device = apart(|| match StoredState::parse(stored) {
            Ok(StoredState { starts: u32::MAX, .. }) => Err(status::EXHAUSTED),
            Ok(ref state) => put(device, || Device::new(state, tick)),
            Err(_) => Err(status::BAD_STATE),
        });
        device?.start(random, serial, stored);
        Ok(status::OK)
    })
}

/// Writes the password for one CONNECT to the node called `gateway`, as SEALMQ_PASSWORD_SIZE bytes
/// of text. The user name and the client id are both the device's name. Call it for every attempt.
#[no_mangle]
pub unsafe extern "C" fn sealmq_login(
    device: *mut DeviceStorage,
    gateway: *const c_char,
    password: *mut c_char,
    password_size: usize,
) -> Status {
    call(|| unsafe {
        let gateway = text(gateway, topic::MAX_LEN)?;
        get(device)?.login(gateway, array(password.cast(), password_size)?).map(|()| status::OK)
    })
}

/// Writes SEALMQ_HELLO_LEN bytes to publish on SEALMQ_REQUEST_TOPIC, or gives SEALMQ_NO if no hello
/// is due. Call it once subscribed, and then about every second.
#[no_mangle]
pub unsafe extern "C" fn sealmq_hello(
    device: *mut DeviceStorage,
    tick: u32,
    hello: *mut u8,
    hello_size: usize,
) -> Status {
    call(|| unsafe { Ok(get(device)?.hello(tick, array(hello, hello_size)?)) })
}

/// Takes a message from SEALMQ_ANSWER_TOPIC. Gives SEALMQ_OK or SEALMQ_RENEW for the answer to the
/// latest hello, and SEALMQ_NO for the empty message with which a gateway asks for one.
#[no_mangle]
pub unsafe extern "C" fn sealmq_take_answer(
    device: *mut DeviceStorage,
    tick: u32,
    message: *const u8,
    message_len: usize,
) -> Status {
    call(|| unsafe { get(device)?.take_answer(tick, input(message, message_len)?) })
}

/// Writes the gateway's time in microseconds since 1970, or gives SEALMQ_NO if there is none to
/// trust. What is sealed while there is none is delivered, but never as live.
#[no_mangle]
pub unsafe extern "C" fn sealmq_time(
    device: *mut DeviceStorage,
    tick: u32,
    micros: *mut u64,
) -> Status {
    call(|| unsafe {
        let (micros, (time, trusted)) = (aligned(micros)?, get(device)?.time(tick));
        micros.write(if trusted { time } else { 0 });
        Ok(if trusted { status::OK } else { status::NO })
    })
}

/// Moves on to the next secret, from which the last cannot be worked out, and writes the
/// SEALMQ_STATE_LEN bytes to store. Call it after SEALMQ_RENEW, once every envelope has its
/// receipt: receipts under the last secret can no longer be checked. Streams follow by themselves.
#[no_mangle]
pub unsafe extern "C" fn sealmq_ratchet(
    device: *mut DeviceStorage,
    state: *mut u8,
    state_size: usize,
) -> Status {
    call(|| unsafe { get(device)?.ratchet(array(state, state_size)?).map(|()| status::OK) })
}

/// Starts a stream for one topic, whose text must stay as it is for as long as the stream is used.
/// At `qos` 1 its messages get receipts, and at 0 they do not.
#[no_mangle]
pub unsafe extern "C" fn sealmq_stream_start(
    stream: *mut StreamStorage,
    topic: *const c_char,
    suite: u8,
    qos: u8,
) -> Status {
    call(|| unsafe {
        let topic = text(topic, topic::MAX_LEN)?;
        if qos > 1 || topic.bytes().any(|byte| matches!(byte, b'+' | b'#')) {
            return Err(status::BAD_ARGUMENT);
        }
        let suite = Suite::try_from(suite).ok().filter(|suite| suite::is_built(*suite));
        let suite = suite.ok_or(status::NO_SUITE)?;
        put(stream, || Stream::new(topic, suite, qos == 0))?;
        Ok(status::OK)
    })
}

/// Writes an envelope of `payload_len` + SEALMQ_OVERHEAD bytes, to publish on the stream's topic.
/// `flags` is 0, or SEALMQ_RETAIN and SEALMQ_URGENT joined. To seal in place, put the payload at
/// `envelope` + SEALMQ_HEADER_LEN. At QoS 1, keep the envelope and send it again until a receipt
/// covers it.
#[no_mangle]
pub unsafe extern "C" fn sealmq_seal(
    device: *mut DeviceStorage,
    stream: *mut StreamStorage,
    tick: u32,
    flags: u8,
    payload: *const u8,
    payload_len: usize,
    envelope: *mut u8,
    envelope_size: usize,
) -> Status {
    call(|| unsafe {
        let (device, stream) = (get(device)?, get(stream)?);
        check_span(envelope, envelope_size)?;
        if payload_len > MAX_PAYLOAD || envelope_size < payload_len + OVERHEAD {
            return Err(status::BAD_LENGTH);
        }
        if flags & !(RETAIN | URGENT) != 0 {
            return Err(status::BAD_ARGUMENT);
        }
        let flags = Flags::NONE
            .with(Flags::RETAIN, flags & RETAIN != 0)
            .with(Flags::URGENT, flags & URGENT != 0);
        place(payload, envelope.add(HEADER_LEN), payload_len)?;
        stream.seal(device, tick, flags, output(envelope, payload_len + OVERHEAD)?);
        Ok(status::OK)
    })
}

/// Writes a heartbeat of SEALMQ_HEARTBEAT_LEN bytes, to publish once on the stream's topic at
/// QoS 1. It tells readers how far the stream has come, and promises another message within
/// `interval` seconds. The last before a planned stop has an `interval` of 0.
#[no_mangle]
pub unsafe extern "C" fn sealmq_heartbeat(
    device: *mut DeviceStorage,
    stream: *mut StreamStorage,
    tick: u32,
    interval: u8,
    envelope: *mut u8,
    envelope_size: usize,
) -> Status {
    call(|| unsafe {
        get(stream)?.heartbeat(get(device)?, tick, interval, array(envelope, envelope_size)?);
        Ok(status::OK)
    })
}

/// Verifies a message from SEALMQ_RECEIPT_TOPIC, and writes what it says. It may be for what was
/// sealed on this stream's topic before a reset. One for another topic is SEALMQ_NOT_AUTHENTIC, so
/// offer it to each stream in turn.
#[no_mangle]
pub unsafe extern "C" fn sealmq_take_receipt(
    device: *mut DeviceStorage,
    stream: *mut StreamStorage,
    message: *const u8,
    message_len: usize,
    receipt: *mut Receipt,
) -> Status {
    call(|| unsafe {
        let (out, message) = (aligned(receipt)?, input(message, message_len)?);
        let (it, tag) = apart(|| receipt::Receipt::parse(message)).map_err(status::refused)?;
        get(stream)?.take_receipt(get(device)?.secret(), &it, &tag)?;
        let refusal = it.refusal.map_or(0, |refusal| refusal as u8);
        out.write(Receipt { stream: it.stream, first: it.first, last: it.last, refusal });
        Ok(status::OK)
    })
}

/// Gives SEALMQ_OK if `receipt` is for this envelope, which may then be dropped, or SEALMQ_NO.
#[no_mangle]
pub unsafe extern "C" fn sealmq_covers(
    receipt: *const Receipt,
    envelope: *const u8,
    envelope_len: usize,
) -> Status {
    call(|| unsafe {
        let receipt = &*aligned(receipt.cast_mut())?;
        let header = DeviceHeader::parse(input(envelope, envelope_len)?);
        let origin = header.map_err(status::refused)?.origin;
        let within = (receipt.first..=receipt.last).contains(&origin.sequence);
        Ok(if within && origin.stream == receipt.stream { status::OK } else { status::NO })
    })
}

/// Verifies and decrypts one of this device's own envelopes in place, leaving the payload at
/// `envelope` + SEALMQ_HEADER_LEN. Use it on a copy of what was spooled before a power cut: a
/// damaged envelope would never get a receipt.
#[no_mangle]
pub unsafe extern "C" fn sealmq_open(
    device: *mut DeviceStorage,
    topic: *const c_char,
    envelope: *mut u8,
    envelope_len: usize,
) -> Status {
    call(|| unsafe {
        let (topic, envelope) = (text(topic, topic::MAX_LEN)?, output(envelope, envelope_len)?);
        stream::open(get(device)?.secret(), topic, envelope).map(|()| status::OK)
    })
}

/// Wipes a stream's keys.
#[no_mangle]
pub unsafe extern "C" fn sealmq_stream_stop(stream: *mut StreamStorage) -> Status {
    call(|| unsafe { wipe(stream) })
}

/// Wipes a device's keys.
#[no_mangle]
pub unsafe extern "C" fn sealmq_stop(device: *mut DeviceStorage) -> Status {
    call(|| unsafe { wipe(device) })
}
