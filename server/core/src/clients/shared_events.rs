//! Encoded watch events, stored once for all the connections that have yet to be sent them.
//!
//! Events are kept in blocks, and a connection names its events in a block by a bit mask. A watcher
//! that is a thousand events behind therefore costs a few hundred bytes of its own. A block is
//! freed when its last holder releases it.

use crate::ids::Zxid;
use crate::wire::reply::Event;
use slab::Slab;

/// A set of the events of one block. A lower bit is an earlier event.
pub(super) type EventMask = u128;

/// A block takes no further change once it has this much.
const BLOCK_BYTES: usize = 64 << 10;
/// A change makes at most one event for its node and one for its parent.
const EVENTS_PER_CHANGE: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BlockId(u32);

#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    /// Where each event ends in `bytes`.
    ends: Vec<usize>,
    holders: usize,
}

impl Block {
    fn held_bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }
}

pub(super) struct SharedEvents {
    blocks: Slab<Block>,
    /// The block that takes new events. It is never freed.
    open: BlockId,
    /// The memory that the other blocks hold.
    closed_bytes: usize,
}

impl Default for SharedEvents {
    fn default() -> Self {
        let mut blocks = Slab::new();
        let open = BlockId(blocks.insert(Block::default()) as u32);
        Self { blocks, open, closed_bytes: 0 }
    }
}

impl SharedEvents {
    pub(crate) fn open_block(&self) -> BlockId {
        self.open
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.closed_bytes
    }

    pub(crate) fn block_bytes(&self, id: BlockId) -> usize {
        self.blocks[id.0 as usize].bytes.len()
    }

    /// Whether the open block could not take the events of one more change.
    pub(crate) fn is_full(&self) -> bool {
        let block = &self.blocks[self.open.0 as usize];
        block.ends.len() + EVENTS_PER_CHANGE > EventMask::BITS as usize
            || block.bytes.len() >= BLOCK_BYTES
    }

    /// Adds an event to the open block, and returns its bit.
    pub(crate) fn push(&mut self, event: Event, zxid: Zxid, path: &str) -> EventMask {
        let block = &mut self.blocks[self.open.0 as usize];
        event.put(&mut block.bytes, zxid, path);
        block.ends.push(block.bytes.len());
        1 << (block.ends.len() - 1)
    }

    /// Called once every pushed event has been copied or held by those who get it.
    pub(crate) fn make_room(&mut self) {
        let is_full = self.is_full();
        let block = &mut self.blocks[self.open.0 as usize];
        if block.holders == 0 {
            block.ends.clear();
            block.bytes.clear();
            block.bytes.shrink_to(BLOCK_BYTES);
        } else if is_full {
            block.bytes.shrink_to_fit();
            self.closed_bytes += block.held_bytes();
            self.open = BlockId(self.blocks.insert(Block::default()) as u32);
        }
    }

    pub(crate) fn hold(&mut self, id: BlockId) {
        self.blocks[id.0 as usize].holders += 1;
    }

    pub(crate) fn release(&mut self, id: BlockId) {
        let block = &mut self.blocks[id.0 as usize];
        block.holders -= 1;
        if block.holders == 0 && id != self.open {
            self.closed_bytes -= self.blocks.remove(id.0 as usize).held_bytes();
        }
    }

    /// The bytes of these events: one slice for each run of neighbours.
    pub(crate) fn runs(&self, id: BlockId, mut events: EventMask) -> impl Iterator<Item = &[u8]> {
        let block = &self.blocks[id.0 as usize];
        std::iter::from_fn(move || {
            if events == 0 {
                return None;
            }
            let first = events.trailing_zeros() as usize;
            let count = (events >> first).trailing_ones();
            let run = EventMask::MAX >> (EventMask::BITS - count) << first;
            events &= !run;
            let start = if first == 0 { 0 } else { block.ends[first - 1] };
            Some(&block.bytes[start..block.ends[first + count as usize - 1]])
        })
    }
}
