//! One connection to each peer, which carries frames of a length and a `PeerMessage`. A message is
//! lost only with its link.

use super::{FIRST_LINK, Stream};
use crate::clock;
use anyhow::{Result, ensure};
use mio::Registry;
use paddock_core::format::{self, Convert};
use paddock_core::ids::{Now, SECOND_US, ServerId};
use paddock_core::replica::{PeerMessage, Replica};
use std::collections::BTreeMap;

const MAX_LINKS: usize = 512;
/// The largest request that a config can allow, with the rest of its batch.
const MAX_FRAME_BYTES: usize = 260 << 20;
const READ_BYTES: usize = 256 << 10;
const KEPT_BUFFER_BYTES: usize = 512 << 10;
const KEEPALIVE_US: u64 = SECOND_US;
const SILENT_US: u64 = 3 * SECOND_US;

struct Link {
    stream: Stream,
    may_have_input: bool,
    has_hung_up: bool,
    is_blocked: bool,
    /// The start of a frame.
    input: Vec<u8>,
    output: Vec<u8>,
    output_sent: usize,
    heard_us: u64,
    spoke_us: u64,
}

#[derive(Default)]
pub(super) struct Links {
    by_peer: BTreeMap<ServerId, Link>,
    buffer: Vec<u8>,
}

impl Links {
    pub fn peers(&self) -> impl Iterator<Item = ServerId> {
        self.by_peer.keys().copied()
    }

    /// A peer dials again only when its end is dead, so the newer link wins.
    pub fn add(
        &mut self,
        peer: u64,
        mut stream: Stream,
        registry: &Registry,
        replica: &mut Replica,
    ) {
        if self.by_peer.remove(&peer).is_some() {
            replica.handle_link_down(peer);
        }
        let token = FIRST_LINK + peer as usize;
        if self.by_peer.len() == MAX_LINKS || stream.register(registry, token).is_err() {
            return;
        }
        let now_us = clock::now().steady_us;
        let link = Link {
            stream,
            may_have_input: true,
            has_hung_up: false,
            is_blocked: false,
            input: Vec::new(),
            output: Vec::new(),
            output_sent: 0,
            heard_us: now_us,
            spoke_us: now_us,
        };
        self.by_peer.insert(peer, link);
        self.buffer.resize(READ_BYTES, 0);
        tracing::info!(peer, "linked to server {peer}");
        replica.handle_link_up(peer);
    }

    pub fn handle_event(&mut self, peer: ServerId, event: &mio::event::Event) {
        if let Some(link) = self.by_peer.get_mut(&peer) {
            link.has_hung_up |= event.is_read_closed() || event.is_error();
            link.may_have_input |= event.is_readable() || link.has_hung_up;
            link.is_blocked = false;
        }
    }

    pub fn has_input(&self) -> bool {
        self.by_peer.values().any(|link| link.may_have_input)
    }

    pub fn receive(&mut self, replica: &mut Replica, now: Now) {
        self.by_peer.retain(|&peer, link| {
            let deliver = |message| replica.handle_message(peer, message);
            survives(link.receive(&mut self.buffer, now, deliver), peer, replica)
        });
    }

    pub fn send(&mut self, replica: &mut Replica, now: Now) {
        for (to, message) in replica.output.messages.drain(..) {
            if let Some(link) = self.by_peer.get_mut(&to) {
                link.put(&message);
            }
        }
        self.by_peer.retain(|&peer, link| survives(link.send(now), peer, replica));
    }
}

fn survives(result: Result<()>, peer: ServerId, replica: &mut Replica) -> bool {
    if let Err(error) = &result {
        tracing::warn!(peer, "lost the link to server {peer}: {error}");
        replica.handle_link_down(peer);
    }
    result.is_ok()
}

impl Link {
    fn receive(
        &mut self,
        buffer: &mut [u8],
        now: Now,
        deliver: impl FnMut(PeerMessage),
    ) -> Result<()> {
        if !self.may_have_input {
            ensure!(now.steady_us < self.heard_us + SILENT_US, "it has gone silent");
            return Ok(());
        }
        let length = self.stream.receive(buffer)?.unwrap_or(0);
        let hides_more = self.has_hung_up || !self.stream.is_plain();
        self.may_have_input = length == buffer.len() || (length > 0 && hides_more);
        if length > 0 {
            self.heard_us = now.steady_us;
        }
        if self.input.is_empty() {
            let used = read_frames(&buffer[..length], deliver)?;
            self.input.extend_from_slice(&buffer[used..length]);
        } else {
            self.input.extend_from_slice(&buffer[..length]);
            let used = read_frames(&self.input, deliver)?;
            self.input.drain(..used);
            if self.input.is_empty() {
                self.input.shrink_to(KEPT_BUFFER_BYTES);
            }
        }
        Ok(())
    }

    fn put(&mut self, message: &PeerMessage) {
        let start = self.output.len();
        self.output.extend([0; 4]);
        format::encode_into(&message.to_format(), &mut self.output);
        let length = (self.output.len() - start - 4) as u32;
        self.output[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    fn send(&mut self, now: Now) -> Result<()> {
        if self.output.is_empty() && now.steady_us > self.spoke_us + KEEPALIVE_US {
            self.output.extend([0; 4]);
        }
        let unsent = &self.output[self.output_sent..];
        if self.is_blocked {
            ensure!(unsent.len() < MAX_FRAME_BYTES, "it does not keep up");
            return Ok(());
        }
        let sent = self.stream.send(unsent)?;
        self.is_blocked = sent < unsent.len();
        self.output_sent += sent;
        if sent > 0 && self.output_sent * 2 >= self.output.len() {
            self.output.drain(..std::mem::take(&mut self.output_sent));
            self.output.shrink_to(KEPT_BUFFER_BYTES.max(2 * self.output.len()));
            self.spoke_us = now.steady_us;
        }
        Ok(())
    }
}

/// Returns how many bytes the whole frames took. An empty frame is a keepalive.
fn read_frames(bytes: &[u8], mut deliver: impl FnMut(PeerMessage)) -> Result<usize> {
    let mut rest = bytes;
    while let Some((length, after)) = rest.split_first_chunk() {
        let length = u32::from_le_bytes(*length) as usize;
        ensure!(length <= MAX_FRAME_BYTES, "it sent a frame of {length} bytes");
        let Some((frame, after)) = after.split_at_checked(length) else { break };
        if !frame.is_empty() {
            deliver(PeerMessage::from_format(format::decode(frame)?));
        }
        rest = after;
    }
    Ok(bytes.len() - rest.len())
}
