//! Finds where packets begin and end in a byte stream.

use crate::{Error, codec};

/// The largest packet that MQTT can describe, fixed header included.
pub const MAX_PACKET_SIZE: usize = MAX_BODY + 5;

const MAX_BODY: usize = 0x0fff_ffff;

/// One whole packet, not yet decoded.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// The packet type and flags.
    pub first_byte: u8,
    /// What follows the fixed header.
    pub body: &'a [u8],
    /// How many bytes of the stream the packet takes.
    pub size: usize,
}

impl<'a> Frame<'a> {
    /// The packet at the start of `bytes`, or `None` until all of it has arrived.
    ///
    /// A packet of more than `limit` bytes is refused as soon as its length is known.
    #[inline]
    pub fn parse(bytes: &'a [u8], limit: usize) -> Result<Option<Self>, Error> {
        let Some((header, size)) = measure(bytes, limit)? else {
            return Ok(None);
        };
        Ok(bytes.get(header..size).map(|body| Self { first_byte: bytes[0], body, size }))
    }

    /// The size of the packet at the start of `bytes`, once its fixed header has arrived.
    #[inline]
    pub fn announced_size(bytes: &[u8], limit: usize) -> Result<Option<usize>, Error> {
        Ok(measure(bytes, limit)?.map(|(_, size)| size))
    }

    /// Whether this is a PUBLISH.
    #[inline]
    pub fn is_publish(&self) -> bool {
        self.first_byte >> 4 == 3
    }
}

/// Writes a fixed header, or nothing if the body is too long for one.
#[inline]
pub(crate) fn put_header(out: &mut Vec<u8>, first_byte: u8, body: usize) -> Result<(), Error> {
    if body > MAX_BODY {
        return Err(Error::TooLarge { size: body, limit: MAX_BODY });
    }
    out.push(first_byte);
    codec::put_varint(out, body);
    Ok(())
}

/// Writes a packet whose length is not known beforehand, or nothing if `fill` fails.
pub(crate) fn put_packet(
    out: &mut Vec<u8>,
    first_byte: u8,
    fill: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    let start = out.len();
    let written = fill(out).and_then(|()| {
        let end = out.len();
        put_header(out, first_byte, end - start)?;
        let header = out.len() - end;
        out[start..].rotate_right(header);
        Ok(())
    });
    written.inspect_err(|_| out.truncate(start))
}

#[inline]
fn measure(bytes: &[u8], limit: usize) -> Result<Option<(usize, usize)>, Error> {
    let Some((body, len)) = codec::varint(bytes.get(1..).unwrap_or_default())? else {
        return Ok(None);
    };
    let size = 1 + len + body as usize;
    if size > limit {
        return Err(Error::TooLarge { size, limit });
    }
    Ok(Some((1 + len, size)))
}
