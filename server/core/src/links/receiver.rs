//! The receiving half of a link: cuts bytes into frames, and joins fragments into messages.
//!
//! Bytes may arrive in pieces of any size. After an error the stream cannot be resynchronised, so
//! the caller must close the link.

use super::message::PeerMessage;
use super::window::{self, Acknowledgement};
use crate::format::link::{FrameKind, MAX_MESSAGE_BYTES, take_frame};
use crate::format::{self, Convert};
use crate::wire::jute::Malformed;

/// Fragments may be acknowledged once this much has come. The next tick acknowledges any amount.
const ACKNOWLEDGE_BYTES: u64 = window::MIN_BYTES / 2;
const KEPT_BUFFER_BYTES: usize = 512 << 10;

pub(super) enum Received {
    Message(PeerMessage),
    Acknowledged(Acknowledgement),
}

#[derive(Default)]
pub(super) struct Receiver {
    /// The start of a frame that has not fully arrived.
    input: Vec<u8>,
    /// The fragments received so far of the current message.
    message: Vec<u8>,
    arrived: Acknowledgement,
    acknowledged_bytes: u64,
}

impl Receiver {
    pub(crate) fn is_mid_message(&self) -> bool {
        !self.input.is_empty() || !self.message.is_empty()
    }

    pub(crate) fn receive(
        &mut self,
        bytes: &[u8],
        now_us: u64,
        deliver: impl FnMut(Received),
    ) -> Result<(), Malformed> {
        if self.input.is_empty() {
            let rest = self.read_frames(bytes, now_us, deliver)?;
            self.input.extend_from_slice(rest);
            return Ok(());
        }
        let mut input = std::mem::take(&mut self.input);
        input.extend_from_slice(bytes);
        let used = input.len() - self.read_frames(&input, now_us, deliver)?.len();
        input.drain(..used);
        if input.is_empty() {
            input.shrink_to(KEPT_BUFFER_BYTES);
        }
        self.input = input;
        Ok(())
    }

    pub(crate) fn poll_acknowledgement(&mut self, is_tick: bool) -> Option<Acknowledgement> {
        let least_bytes = if is_tick { 1 } else { ACKNOWLEDGE_BYTES };
        if self.arrived.total_bytes - self.acknowledged_bytes < least_bytes {
            return None;
        }
        self.acknowledged_bytes = self.arrived.total_bytes;
        Some(self.arrived)
    }

    /// Returns what follows the last whole frame.
    fn read_frames<'a>(
        &mut self,
        mut bytes: &'a [u8],
        now_us: u64,
        mut deliver: impl FnMut(Received),
    ) -> Result<&'a [u8], Malformed> {
        while let Some((kind, payload)) = take_frame(&mut bytes)? {
            if matches!(kind, FrameKind::Fragment | FrameKind::LastFragment) {
                self.arrived.total_bytes += payload.len() as u64;
                self.arrived.arrived_us = now_us;
            }
            if self.message.len() + payload.len() > MAX_MESSAGE_BYTES {
                return Err(Malformed);
            }
            match kind {
                // An empty message is a keepalive.
                FrameKind::Message if payload.is_empty() => {}
                FrameKind::Message => deliver(decode(payload)?),
                FrameKind::Fragment => self.message.extend_from_slice(payload),
                FrameKind::LastFragment if self.message.is_empty() => deliver(decode(payload)?),
                FrameKind::LastFragment => {
                    self.message.extend_from_slice(payload);
                    deliver(decode(&self.message)?);
                    self.message.clear();
                    self.message.shrink_to(KEPT_BUFFER_BYTES);
                }
                FrameKind::Acknowledgement => {
                    deliver(Received::Acknowledged(Convert::from_format(format::decode(payload)?)));
                }
            }
        }
        Ok(bytes)
    }
}

fn decode(payload: &[u8]) -> Result<Received, Malformed> {
    Ok(Received::Message(PeerMessage::from_format(format::decode(payload)?)))
}
