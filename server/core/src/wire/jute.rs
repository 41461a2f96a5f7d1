//! Jute, ZooKeeper's encoding: big-endian numbers, and byte strings prefixed with their length.
//!
//! `Reader` parses untrusted input. It never panics, and never allocates according to a length or a
//! count that the input merely claims.

use super::ErrorCode;
use std::borrow::Cow;

/// The length that stands for a null byte string.
const NULL_LENGTH: i32 = -1;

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

    pub(crate) fn byte(&mut self) -> Result<u8, Malformed> {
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

    #[inline]
    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        match self.int()? {
            NULL_LENGTH => Ok(None),
            length => {
                let length = usize::try_from(length).map_err(|_| Malformed)?;
                self.0.split_off(..length).map(Some).ok_or(Malformed)
            }
        }
    }

    /// Reads a byte string. Null is read as empty, because some clients write an empty string as
    /// null.
    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        Ok(self.nullable_bytes()?.unwrap_or_default())
    }

    /// Reads a string. Invalid UTF-8 becomes U+FFFD, as in Java, and no valid path contains that
    /// character.
    pub fn text(&mut self) -> Result<Cow<'a, str>, Malformed> {
        self.bytes().map(text)
    }

    /// Reads a list. It grows with the items that are really there, so a false count cannot exhaust
    /// memory.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.int()?).map(|_| item(self)).collect()
    }
}

/// Decodes UTF-8 lossily. It tries the strict check first, which is several times faster and nearly
/// always succeeds.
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
    #[inline]
    fn put_int(&mut self, value: i32) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn put_long(&mut self, value: i64) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_int(bytes.len() as i32);
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_nullable_bytes(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.put_bytes(bytes),
            None => self.put_int(NULL_LENGTH),
        }
    }

    fn put_framed<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.put_int(0);
        let start = self.len();
        let result = body(self);
        let length = (self.len() - start) as i32;
        self[start - size_of::<i32>()..start].copy_from_slice(&length.to_be_bytes());
        result
    }
}
