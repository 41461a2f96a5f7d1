//! The sending half of a link.
//!
//! Small messages are framed at once. Bulk messages wait in a queue and, from cluster version 2, go
//! out in fragments as the window allows, so that heartbeats can overtake them. Only one message is
//! being fragmented at a time, so the receiver needs just one buffer to reassemble.

use super::message::PeerMessage;
use super::window::{self, Acknowledgement, Window};
use crate::format::link::{FrameKind, HEADER_BYTES, MAX_MESSAGE_BYTES, put_frame};
use crate::format::{self, Convert};
use crate::timing::KEEPALIVE_US;
use std::collections::VecDeque;

/// Two fragments fit in the smallest window, so the link is not idle while one is being
/// acknowledged.
const FRAGMENT_BYTES: usize = window::MIN_BYTES as usize / 2;
/// No more bulk data is framed while this much waits for the socket.
const OUTPUT_HIGH_WATER_BYTES: usize = 256 << 10;
const KEPT_BUFFER_BYTES: usize = 512 << 10;
/// The memory that a queued message uses in addition to its data.
const MESSAGE_OVERHEAD_BYTES: usize = 256;
/// A link with more than this queued is closed. Raft and the outbox stay far below it, even with
/// the largest message.
const MAX_WAITING_BYTES: usize = 2 * MAX_MESSAGE_BYTES;

pub(super) struct Sender {
    output: Vec<u8>,
    /// How much of `output` the socket has taken.
    output_sent: usize,
    /// The queued bulk messages, each with the size of its data.
    bulk: VecDeque<(PeerMessage, usize)>,
    bulk_bytes: usize,
    /// The encoded message that is being cut into fragments.
    large: Vec<u8>,
    /// How much of `large` is already in frames.
    large_framed: usize,
    window: Window,
    last_sent_us: u64,
}

impl Sender {
    pub(crate) fn new(now_us: u64) -> Self {
        Self {
            output: Vec::new(),
            output_sent: 0,
            bulk: VecDeque::new(),
            bulk_bytes: 0,
            large: Vec::new(),
            large_framed: 0,
            window: Window::new(),
            last_sent_us: now_us,
        }
    }

    pub(crate) fn is_backlogged(&self) -> bool {
        self.bulk_bytes + self.large.len() + self.unsent_bytes() > FRAGMENT_BYTES
            || self.window.in_flight_bytes() > window::MIN_BYTES
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        self.bulk_bytes + self.unsent_bytes() > MAX_WAITING_BYTES
    }

    fn unsent_bytes(&self) -> usize {
        self.output.len() - self.output_sent
    }

    pub(crate) fn push(&mut self, message: PeerMessage) {
        if let Some(bytes) = message.bulk_bytes() {
            self.bulk_bytes += bytes + MESSAGE_OVERHEAD_BYTES;
            self.bulk.push_back((message, bytes));
        } else {
            self.frame_whole(FrameKind::Message, &message);
        }
    }

    /// Tells the peer how many bytes of its fragments have arrived.
    pub(crate) fn acknowledge(&mut self, acknowledgement: Acknowledgement) {
        put_frame(&mut self.output, FrameKind::Acknowledgement, |out| {
            format::encode_into(&acknowledgement.to_format(), out);
        });
    }

    pub(crate) fn handle_acknowledged(&mut self, acknowledgement: Acknowledgement) {
        self.window.handle_acknowledged(acknowledgement);
    }

    pub(crate) fn tick(&mut self, now_us: u64) {
        self.window.tick(now_us);
        if self.output.is_empty() && now_us >= self.last_sent_us + KEEPALIVE_US {
            put_frame(&mut self.output, FrameKind::Message, |_| {});
        }
    }

    pub(crate) fn output(&mut self, may_fragment: bool, now_us: u64) -> &[u8] {
        while self.unsent_bytes() < OUTPUT_HIGH_WATER_BYTES && self.window.room_bytes() > 0 {
            if !self.large.is_empty() {
                self.frame_fragment(now_us);
                continue;
            }
            let Some((message, bytes)) = self.bulk.pop_front() else { break };
            self.bulk_bytes -= bytes + MESSAGE_OVERHEAD_BYTES;
            if !may_fragment {
                self.frame_whole(FrameKind::Message, &message);
            } else if bytes <= FRAGMENT_BYTES {
                let framed_bytes = self.frame_whole(FrameKind::LastFragment, &message);
                self.window.handle_sent(framed_bytes, now_us);
            } else {
                format::encode_into(&message.to_format(), &mut self.large);
            }
        }
        &self.output[self.output_sent..]
    }

    /// Returns the length of the payload.
    fn frame_whole(&mut self, kind: FrameKind, message: &PeerMessage) -> usize {
        let start = self.output.len();
        put_frame(&mut self.output, kind, |out| format::encode_into(&message.to_format(), out));
        self.output.len() - start - HEADER_BYTES
    }

    fn frame_fragment(&mut self, now_us: u64) {
        let rest = &self.large[self.large_framed..];
        let fragment = &rest[..rest.len().min(FRAGMENT_BYTES).min(self.window.room_bytes())];
        let is_last = fragment.len() == rest.len();
        let kind = if is_last { FrameKind::LastFragment } else { FrameKind::Fragment };
        put_frame(&mut self.output, kind, |out| out.extend_from_slice(fragment));
        self.window.handle_sent(fragment.len(), now_us);
        self.large_framed += fragment.len();
        if is_last {
            self.large.clear();
            self.large.shrink_to(KEPT_BUFFER_BYTES);
            self.large_framed = 0;
        }
    }

    pub(crate) fn handle_sent(&mut self, bytes: usize, now_us: u64) {
        self.output_sent += bytes;
        self.last_sent_us = now_us;
        // The unsent bytes are moved to the front only once they are the smaller part, which keeps
        // the total cost of copying linear.
        if self.output_sent >= self.unsent_bytes() {
            self.output.drain(..std::mem::take(&mut self.output_sent));
            self.output.shrink_to(KEPT_BUFFER_BYTES.max(2 * self.output.len()));
        }
    }
}
