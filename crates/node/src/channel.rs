//! Messages and sockets passed over a Unix stream: between `sealmq up` and its parts, and between a
//! command and the vault.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use sealmq_wire::versioned;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

/// Room for the tokens of 100,000 devices.
const MAX_MESSAGE: usize = 512 << 20;

pub(crate) fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let bytes = Zeroizing::new(versioned::encode(message));
    stream.write_all(&(bytes.len() as u32).to_be_bytes())?;
    stream.write_all(&bytes)
}

pub(crate) fn receive<T: DeserializeOwned>(mut stream: &UnixStream) -> Result<T> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let len = u32::from_be_bytes(len) as usize;
    ensure!(len <= MAX_MESSAGE, "a message of {len} bytes is too long");
    let mut bytes = Zeroizing::new(vec![0; len]);
    stream.read_exact(&mut bytes)?;
    Ok(versioned::decode(&bytes)?)
}

/// Sends a request, and waits for its answer.
pub(crate) fn ask<T: DeserializeOwned>(stream: &UnixStream, request: &impl Serialize) -> Result<T> {
    send(stream, request)?;
    receive(stream)
}

/// What a socket that the supervisor passes to a part is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// The link between broker and vault.
    Link,
    /// New settings come on it, and the answer goes back.
    Reload,
}

pub(crate) fn send_socket(
    stream: &UnixStream,
    socket: &UnixStream,
    purpose: Purpose,
) -> io::Result<()> {
    let (mut space, sockets) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [socket.as_fd()]);
    let mut extra = SendAncillaryBuffer::new(&mut space);
    extra.push(SendAncillaryMessage::ScmRights(&sockets));
    rustix::net::sendmsg(
        stream,
        &[IoSlice::new(&[purpose as u8])],
        &mut extra,
        SendFlags::empty(),
    )?;
    Ok(())
}

/// The next socket, or `None` once the other end has closed.
pub(crate) fn receive_socket(stream: &UnixStream) -> io::Result<Option<UnixStream>> {
    Ok(receive_with_purpose(stream)?.map(|(socket, _)| socket))
}

pub(crate) fn receive_with_purpose(
    stream: &UnixStream,
) -> io::Result<Option<(UnixStream, Purpose)>> {
    let mut tag = [0];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(
            stream,
            &mut [IoSliceMut::new(&mut tag)],
            &mut extra,
            RecvFlags::empty(),
        )
    })?;
    let purpose = if tag == [Purpose::Link as u8] { Purpose::Link } else { Purpose::Reload };
    Ok(extra.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => Some((sockets.next()?.into(), purpose)),
        _ => None,
    }))
}
