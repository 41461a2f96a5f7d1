//! Converts a lock to and from the form in which snapshots hold it.

use super::{Contender, ContenderState, Lock, NodelessWaiter};
use crate::format::{self, Convert};
use crate::view::LockKind;
use crate::{convert_enum, convert_struct};

impl Convert for Lock {
    type Format = format::monitor::Lock;

    fn to_format(&self) -> Self::Format {
        let Self {
            path,
            kind,
            group,
            limit,
            queue,
            nodeless,
            waiting,
            writers,
            last_holder,
            index: _,
        } = self;
        Self::Format {
            path: path.clone(),
            kind: kind.to_format(),
            group: group.clone(),
            limit: *limit,
            queue: queue.to_format(),
            nodeless: nodeless.to_format(),
            waiting: waiting.iter().collect(),
            writers: writers.iter().collect(),
            last_holder: *last_holder,
        }
    }

    fn from_format(format: Self::Format) -> Self {
        let mut lock = Self {
            queue: Convert::from_format(format.queue),
            nodeless: Convert::from_format(format.nodeless),
            waiting: format.waiting.into_iter().collect(),
            writers: format.writers.into_iter().collect(),
            last_holder: format.last_holder,
            ..Self::new(format.path, LockKind::from_format(format.kind), format.group, format.limit)
        };
        for (&rank, contender) in &lock.queue {
            lock.index.enter(rank, contender.party.session, contender.state);
            lock.index.contenders_by_library[contender.library as usize] += 1;
        }
        for (&session, waiter) in &lock.nodeless {
            lock.index.nodeless_by_serial.insert(waiter.party.serial, session);
        }
        lock
    }
}

convert_struct!(Contender as format::monitor::Contender { node, party, role, library, state });
convert_struct!(NodelessWaiter as format::monitor::NodelessWaiter { party, seen_us });
convert_enum!(ContenderState as format::monitor::ContenderState {
    Waiting, Holding { since_us }, Downgrading { since_us }, Leasing { lease }, Hidden,
});
