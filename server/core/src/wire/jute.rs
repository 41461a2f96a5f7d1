//! Jute, ZooKeeper's encoding: big-endian numbers, and lengths where -1 means null.

use super::ErrorCode;
use std::borrow::Cow;

/// The input ended early or held an impossible length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is cut short or malformed")]
pub struct Malformed;

impl From<Malformed> for ErrorCode {
    fn from(_: Malformed) -> Self {
        Self::Marshalling
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn bool(&mut self) -> Result<bool, Malformed> {
        Ok(self.byte()? != 0)
    }

    pub fn int(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        match self.int()? {
            -1 => Ok(None),
            length => {
                let length = usize::try_from(length).map_err(|_| Malformed)?;
                self.0.split_off(..length).map(Some).ok_or(Malformed)
            }
        }
    }

    /// Null reads as empty, which is how some clients write empty.
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        Ok(self.nullable_bytes()?.unwrap_or_default())
    }

    /// Bad UTF-8 becomes U+FFFD, as in Java; no valid path holds that.
    pub fn text(&mut self) -> Result<Cow<'a, str>, Malformed> {
        self.bytes().map(text)
    }

    /// Grows with what is really there, never by the claimed count.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.int()?).map(|_| item(self)).collect()
    }
}

/// The strict check is several times quicker, and nearly always enough.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

pub trait Put {
    fn put_int(&mut self, value: i32);
    fn put_long(&mut self, value: i64);
    fn put_bytes(&mut self, bytes: &[u8]);
    fn put_nullable_bytes(&mut self, bytes: Option<&[u8]>);
    /// Writes what `body` writes, with its length before it.
    fn put_framed<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T;
}

impl Put for Vec<u8> {
    fn put_int(&mut self, value: i32) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    fn put_long(&mut self, value: i64) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_int(bytes.len() as i32);
        self.extend_from_slice(bytes);
    }

    fn put_nullable_bytes(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.put_bytes(bytes),
            None => self.put_int(-1),
        }
    }

    fn put_framed<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.put_int(0);
        let start = self.len();
        let result = body(self);
        let length = (self.len() - start) as i32;
        self[start - 4..start].copy_from_slice(&length.to_be_bytes());
        result
    }
}
