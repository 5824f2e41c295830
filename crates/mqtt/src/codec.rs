//! The data representations of MQTT 5, section 1.5.

use crate::Error;

const SHORT: Error = Error::Malformed("the packet ends inside a field");

/// The unread part of a packet.
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..len).ok_or(SHORT)
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn packet_id(&mut self) -> Result<u16, Error> {
        match self.u16()? {
            0 => Err(Error::Protocol("the packet identifier is 0")), // [MQTT-2.2.1-3]
            id => Ok(id),
        }
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> Result<u32, Error> {
        let (value, len) = varint(self.0)?.ok_or(SHORT)?;
        self.0 = &self.0[len..];
        Ok(value)
    }

    #[inline]
    pub(crate) fn binary(&mut self) -> Result<&'a [u8], Error> {
        let len = self.u16()?;
        self.take(len.into())
    }

    pub(crate) fn string(&mut self) -> Result<&'a str, Error> {
        let bytes = self.binary()?;
        if bytes.contains(&0) {
            return Err(Error::Malformed("a string holds U+0000")); // [MQTT-1.5.4-2]
        }
        utf8(bytes)
    }

    /// A string with no wildcard in it [MQTT-3.3.2-2].
    #[inline]
    pub(crate) fn topic(&mut self) -> Result<&'a str, Error> {
        let bytes = self.binary()?;
        // No early exit, so that the loop is vectorised.
        let suspect =
            bytes.iter().fold(false, |found, &b| found | (b == 0) | (b == b'+') | (b == b'#'));
        match suspect {
            false => utf8(bytes),
            true if bytes.contains(&0) => Err(Error::Malformed("a topic holds U+0000")),
            true => Err(Error::WildcardInTopic),
        }
    }

    #[inline]
    pub(crate) fn finish(self) -> Result<(), Error> {
        match self.is_empty() {
            true => Ok(()),
            false => Err(Error::Malformed("bytes follow the last field")),
        }
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (head, rest) = self.0.split_first_chunk().ok_or(SHORT)?;
        self.0 = rest;
        Ok(*head)
    }
}

/// A variable byte integer and its length, or `None` if more bytes are needed.
#[inline]
pub(crate) fn varint(bytes: &[u8]) -> Result<Option<(u32, usize)>, Error> {
    let mut value = 0;
    for i in 0..4 {
        let Some(&byte) = bytes.get(i) else {
            return Ok(None);
        };
        value |= u32::from(byte & 0x7f) << (7 * i);
        if byte < 0x80 {
            if byte == 0 && i > 0 {
                return Err(Error::Malformed("a length is padded")); // [MQTT-1.5.5-1]
            }
            return Ok(Some((value, i + 1)));
        }
    }
    Err(Error::Malformed("a length runs past four bytes"))
}

#[inline]
pub(crate) fn varint_len(value: usize) -> usize {
    match value {
        0..0x80 => 1,
        0x80..0x4000 => 2,
        0x4000..0x20_0000 => 3,
        _ => 4,
    }
}

#[inline]
pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Error> {
    out.extend_from_slice(&field_len(bytes)?.to_be_bytes());
    out.extend_from_slice(bytes);
    Ok(())
}

#[inline]
pub(crate) fn field_len(bytes: &[u8]) -> Result<u16, Error> {
    u16::try_from(bytes.len())
        .map_err(|_| Error::TooLarge { size: bytes.len(), limit: u16::MAX.into() })
}

#[inline]
fn utf8(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|_| Error::Malformed("a string is not UTF-8")) // [MQTT-1.5.4-1]
}
