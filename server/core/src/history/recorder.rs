//! Turns applied commands into blocks, and hands those to a `Sink`.
//!
//! Invariants:
//! - It sees every entry, in order. Blocks end only between entries, and each begins where the last
//!   of its stream ended, unless a snapshot was installed.
//! - It never waits. A sink that has no room drops the block, which leaves a gap.

use super::block::{Block, time_ms};
use super::builder::Builder;
use super::coverage::{Mark, Stream};
use super::heat::{Candidate, Heat, Verdict};
use super::settings::Settings;
use super::thinned::{ThinnedHolds, ThinnedSets, data};
use crate::format::Convert;
use crate::format::history::{self as format, Action, At, Item};
use crate::ids::{SECOND_US, ServerId, SessionId, Zxid};
use crate::observe::record::{HoldEnd, Record};
use crate::store::Store;
use crate::store::command::Control;
use crate::store::effects::{ChangeKind, Effects, SessionChange};
use crate::store::flood::Flood;
use crate::store::images::Side;
use crate::store::node::{Node, NodeId};
use crate::store::purges::Purge;
use crate::store::session::EndReason;
use std::sync::Arc;

/// How long a record may stay in memory.
const FLUSH_PERIOD_US: u64 = SECOND_US;

/// Takes what is to be written. No method may block.
pub trait Sink: Send {
    fn settings(&self) -> Settings;

    /// The entries up to this one were stored before this start, so a replay need not record them.
    fn stored_index(&self) -> u64;

    /// If there is a `head`, every stream has now been given everything up to it.
    fn write(&mut self, cluster_id: u64, blocks: Vec<Block>, head: Option<Mark>);

    /// Gives the whole list of purges, whenever it may have changed.
    fn purge(&mut self, purges: &[Purge]);
}

pub(crate) struct Recorder {
    sink: Box<dyn Sink>,
    settings: Settings,
    /// In the order of `Stream::ALL`.
    builders: [Builder; Stream::COUNT],
    heat: Heat,
    thinned_sets: ThinnedSets,
    thinned_holds: ThinnedHolds,
    /// The session of the last set that was skipped in this entry.
    last_skipped: Option<SessionId>,
    /// What the last command adds to the `Flood`.
    flooded: Option<(SessionId, Option<NodeId>)>,
    /// The last transaction of which a change was kept whole.
    kept_zxid: Zxid,
    /// The entry that is being applied, or else the last one.
    mark: Mark,
    /// The number of the entry's last event. It counts thinned ones too, so that servers agree.
    ordinal: u32,
    /// While a session ends in parts: how many of its changes are still to come, and how many
    /// records it has had. Its records are numbered after all of its changes, wherever the parts end.
    changes_to_come: u32,
    early_records: u32,
    /// A snapshot does not say when it was taken, so the local time stands in until an entry comes.
    is_time_a_guess: bool,
    /// The sink has the entry already, and all that the builders hold.
    is_replaying: bool,
    term: u64,
    flushed_index: u64,
    flush_due_us: u64,
}

impl Recorder {
    /// Starts recording after `mark`, which must be where `store` is.
    pub(crate) fn new(mut sink: Box<dyn Sink>, mark: Mark, term: u64, store: &Store) -> Self {
        let settings = sink.settings();
        sink.purge(store.state.purges.list());
        let mut recorder = Self {
            sink,
            settings,
            builders: Stream::ALL.map(|stream| Builder::new(stream, mark)),
            heat: Heat::new(&settings),
            thinned_sets: ThinnedSets::default(),
            thinned_holds: ThinnedHolds::default(),
            last_skipped: None,
            flooded: None,
            kept_zxid: Zxid::NONE,
            mark,
            ordinal: 0,
            changes_to_come: 0,
            early_records: 0,
            is_time_a_guess: true,
            is_replaying: false,
            term,
            flushed_index: 0,
            flush_due_us: 0,
        };
        recorder.flush(store);
        recorder
    }

    pub(crate) fn into_sink(self) -> Box<dyn Sink> {
        self.sink
    }

    /// Whether the current entry is recorded.
    pub(crate) fn is_on(&self) -> bool {
        self.settings.is_on && !self.is_replaying
    }

    /// Call it after each command.
    pub(crate) fn report_flood(&mut self, flood: &mut Flood) {
        let flooded = self.flooded.take();
        // A node that is being counted needs the image of each of its sets.
        if !self.thinned_sets.counts_none() {
            flood.clear();
        } else if let Some((session, parent)) = flooded {
            flood.add(session, parent, self.mark.time_us);
        }
    }

    pub(crate) fn term(&self) -> u64 {
        self.term
    }

    /// Records the election that began `term` with the entry at `index`.
    pub(crate) fn handle_term(
        &mut self,
        term: u64,
        leader: Option<ServerId>,
        index: u64,
        time_us: u64,
    ) {
        self.term = term;
        self.begin_entry(index, time_us);
        if self.is_on() {
            let at = At { index, ordinal: 0, zxid: self.mark.zxid.0, time_us };
            self.builders[Stream::Cluster as usize].push(&Item::Elected { at, term, leader });
        }
    }

    pub(crate) fn begin_entry(&mut self, index: u64, time_us: u64) {
        if std::mem::take(&mut self.is_time_a_guess) {
            for builder in &mut self.builders {
                builder.from.time_us = builder.from.time_us.min(time_us);
            }
        }
        let is_stored = index <= self.sink.stored_index();
        if self.is_replaying && !is_stored {
            self.end_replay();
        }
        self.is_replaying = is_stored;
        self.mark.index = index;
        self.mark.time_us = time_us;
        self.ordinal = 0;
        self.last_skipped = None;
    }

    fn end_replay(&mut self) {
        self.builders = Stream::ALL.map(|stream| Builder::new(stream, self.mark));
        self.thinned_sets = ThinnedSets::default();
        self.thinned_holds = ThinnedHolds::default();
    }

    /// Moves past entries that hold no commands.
    pub(crate) fn handle_applied(&mut self, index: u64) {
        if std::mem::take(&mut self.is_replaying) {
            self.end_replay();
        }
        self.mark.index = index;
    }

    pub(crate) fn handle_start(&mut self, server: ServerId) {
        if self.is_on() {
            let at = self.next_at();
            self.builders[Stream::Cluster as usize].push(&Item::Started { at, server });
        }
    }

    /// Call it before `handle_changes`. For both, `store` must be as the command left it.
    pub(crate) fn handle_control(&mut self, control: &Control, store: &Store) {
        match control {
            Control::Purge { .. } => self.sink.purge(store.state.purges.list()),
            Control::Authenticate { session, .. } => self.forget_author(*session),
            Control::Attach(attach) => self.forget_author(attach.session),
            _ => {}
        }
    }

    /// Call it when a session's address or identities change.
    pub(crate) fn forget_author(&mut self, session: SessionId) {
        for stream in Stream::OF_NODES {
            self.builders[stream as usize].forget_author(session);
        }
    }

    #[inline(always)]
    pub(crate) fn handle_changes(&mut self, is_by_server: bool, effects: &Effects, store: &Store) {
        self.mark.zxid = store.current_zxid();
        if effects.images.is_skipped {
            self.next_at();
            return effects.changes().for_each(|set| self.thinned_sets.skip(set.path));
        }
        self.record_changes(is_by_server, effects, store);
    }

    fn record_changes(&mut self, is_by_server: bool, effects: &Effects, store: &Store) {
        for stream in Stream::OF_NODES {
            self.builders[stream as usize].is_incomplete |= effects.images.has_overflowed;
        }
        let deletion = match effects.end_reason() {
            Some(EndReason::Closed) => Action::SessionClosed,
            Some(EndReason::Expired) => Action::SessionExpired,
            Some(EndReason::Evicted) => Action::SessionEvicted,
            None if is_by_server => Action::Swept,
            None => Action::Delete,
        };
        for (change, image) in effects.changes().zip(&effects.images.list) {
            let length = |side: &Option<Side>| {
                side.as_ref().and_then(|side| effects.images.data(side)).map_or(0, <[u8]>::len)
            };
            let candidate = Candidate {
                kind: change.kind,
                path: change.path,
                image,
                data_bytes: length(&image.before) + length(&image.after),
                session: effects.session,
                time_us: self.mark.time_us,
            };
            self.record_change(&candidate, deletion, effects, store);
        }
        self.changes_to_come = effects.unfinished_end.map_or(0, |(_, left)| left as u32);
        if self.changes_to_come == 0 {
            self.ordinal = self.ordinal.saturating_add(std::mem::take(&mut self.early_records));
        }
    }

    fn record_change(
        &mut self,
        change: &Candidate,
        deletion: Action,
        effects: &Effects,
        store: &Store,
    ) {
        let Candidate { kind, path, image, session, .. } = *change;
        let at = self.next_at();
        let mut verdict = self.heat.judge(change);
        // If a multi writes a node twice, its first value must not pass for the result.
        let is_rewrite = image.before.is_some_and(|old| old.mzxid == self.mark.zxid);
        match verdict {
            Verdict::Keep(_) => self.kept_zxid = self.mark.zxid,
            _ if is_rewrite && self.kept_zxid == self.mark.zxid => {
                verdict = Verdict::Keep(Stream::Busy);
            }
            Verdict::Thin | Verdict::Skip => {}
        }
        // A session that sets one node at a time goes on being judged, so that its node can be found
        // to be very hot, and be counted.
        if verdict == Verdict::Skip && self.last_skipped.replace(session) == Some(session) {
            let early_repeat = store.tree.get(path).filter(|_| !change.is_repeated());
            self.flooded = Some((session, early_repeat.map(Node::parent)));
        }
        let stream = match verdict {
            Verdict::Keep(stream) => stream,
            Verdict::Skip if !self.thinned_sets.has(path) => return self.thinned_sets.skip(path),
            Verdict::Thin | Verdict::Skip => Stream::Busy,
        };
        let builder = &mut self.builders[stream as usize];
        let head = format::Change {
            at,
            path: "",
            action: match kind {
                ChangeKind::Created { .. } => Action::Create,
                ChangeKind::DataChanged => Action::Set,
                ChangeKind::AclChanged => Action::SetAcl,
                ChangeKind::Deleted => deletion,
            },
            author: builder.author(session, || match &effects.session_change {
                Some(SessionChange::Ended { session, .. }) => Some(&**session),
                _ => store.state.sessions.get(session),
            }),
            lifetime: image.lifetime.to_parts(),
            czxid_back: at.zxid.wrapping_sub(image.czxid.0),
            ctime_back_ms: time_ms(&at).wrapping_sub(image.ctime_ms),
            private_ancestor: image.private_ancestor,
            thinned: 0,
            before: None,
            after: None,
        };
        if verdict != Verdict::Keep(stream) {
            let after = image.after.map(|new| builder.value(&at, &new, format::Data::Null, store));
            return self.thinned_sets.count(path, format::Change { after, ..head });
        }
        let has_data = kind != ChangeKind::AclChanged;
        let [before, after] = [&image.before, &image.after].map(|side| {
            let side = side.as_ref()?;
            let data =
                if has_data { data(effects.images.data(side)) } else { format::Data::Omitted };
            Some(builder.value(&at, side, data, store))
        });
        builder.push(&Item::Change(format::Change { path, before, after, ..head }));
        if has_data && let Some(old) = &image.before {
            let busy = &mut self.builders[Stream::Busy as usize];
            self.thinned_sets.write_one(path, effects.images.data(old), busy);
        }
    }

    pub(crate) fn handle_record(&mut self, record: &Arc<Record>) {
        let stream = match &**record {
            _ if !self.is_on() => return,
            Record::SessionEnded(ended) if ended.reason == EndReason::Closed => Stream::Sessions,
            Record::HoldEnded {
                end: HoldEnd::Released | HoldEnd::Session(EndReason::Closed),
                ..
            } => Stream::Holds,
            Record::SessionEnded(_) | Record::HoldEnded { .. } => Stream::Incidents,
            _ => return,
        };
        let at = self.next_record_at();
        let builder = &mut self.builders[stream as usize];
        let mut thinned = Some(0);
        if let Record::HoldEnded { attempt, .. } = &**record {
            builder.note_age(attempt.party.token);
            if stream == Stream::Holds && self.heat.is_lock_busy(&attempt.lock, at.time_us) {
                thinned = self.thinned_holds.count(&attempt.lock, at, record);
            }
        }
        if let Some(thinned) = thinned {
            builder.push(&Item::Ended { at, record: Record::to_format(record), thinned });
        }
    }

    fn next_record_at(&mut self) -> At {
        if self.changes_to_come == 0 {
            return self.next_at();
        }
        self.early_records += 1;
        let ordinal = self.ordinal.saturating_add(self.changes_to_come + self.early_records);
        let Mark { index, zxid, time_us } = self.mark;
        At { index, ordinal, zxid: zxid.0, time_us }
    }

    fn next_at(&mut self) -> At {
        self.ordinal = self.ordinal.saturating_add(1);
        let Mark { index, zxid, time_us } = self.mark;
        At { index, ordinal: self.ordinal, zxid: zxid.0, time_us }
    }

    pub(crate) fn end_entry(&mut self, store: &Store) {
        let block_bytes = self.settings.block_bytes();
        for stream in Stream::ALL {
            if self.is_on() && self.builders[stream as usize].is_full(block_bytes) {
                let blocks = Vec::from_iter(self.finish_block(stream, store));
                self.sink.write(store.state.cluster_id, blocks, None);
            }
        }
    }

    pub(crate) fn flush_if_due(&mut self, store: &Store, steady_us: u64) {
        if steady_us >= self.flush_due_us && self.mark.index != self.flushed_index {
            self.flush_due_us = steady_us + FLUSH_PERIOD_US;
            self.flush(store);
        }
    }

    /// Hands over all that is recorded. Returns how far that goes, or `None` if the cluster has no
    /// id yet to tell its files from those of another.
    pub(crate) fn flush(&mut self, store: &Store) -> Option<Mark> {
        if store.state.cluster_id == 0 {
            return None;
        }
        let streams = if self.is_on() { &Stream::ALL[..] } else { &[] };
        let blocks =
            streams.iter().filter_map(|&stream| self.finish_block(stream, store)).collect();
        self.sink.write(store.state.cluster_id, blocks, Some(self.mark));
        self.flushed_index = self.mark.index;
        Some(self.mark)
    }

    fn finish_block(&mut self, stream: Stream, store: &Store) -> Option<Block> {
        let builder = &mut self.builders[stream as usize];
        match stream {
            Stream::Busy => self.thinned_sets.write_all(store, builder),
            Stream::Holds => self.thinned_holds.write_all(builder),
            _ => {}
        }
        builder.finish(self.mark, self.settings.block_bytes())
    }
}
