//! Decides when the driver polls for a moment before it sleeps.
//!
//! Waking a thread on an idle core takes about as long as the thread's own work on a write. A lone
//! write or a lock's hand-off is a chain of such wake-ups, and polling saves the shortest of them.
//!
//! Invariants:
//! - Only a sync of the log allows polls, and only a few. So a server that is idle, or that answers
//!   only reads, does not poll.
//! - It never polls for another server. One that shares the core often does not get it from a yield,
//!   and must wait until the poll ends. One on another machine answers too late anyway.
//! - Each kind of wait has its own `Credit`. Polling ends where the input comes too late, as it does
//!   from a distant client.

use paddock_core::credit::Credit;
use paddock_core::ids::{MILLISECOND_US, SECOND_US};

/// A longer poll would cost far more CPU time than the sleep that it saves.
pub(super) const MAX_POLL_US: u64 = 50;
/// Enough for the requests between two syncs of a lock's recipe.
const POLLS_PER_SYNC: u32 = 6;
/// This many replies and events share the cost of one wake-up, so polling gains them nothing.
const MANY_MESSAGES: u64 = 8;
/// A poll that takes longer has yielded to a thread that kept the core, and has not paid even if it
/// finds input. A sleeping thread might have got the core back sooner.
const MAX_PAID_US: u64 = 4 * MAX_POLL_US;
/// A poll that takes this long costs more than many polls save, so polling pauses.
const LOST_CORE_US: u64 = MILLISECOND_US;
/// The pause is this many times as long, so that such polls take about 1% of the time.
const PAUSE_FACTOR: u64 = 100;
const MAX_PAUSE_US: u64 = SECOND_US;

/// What this server has submitted to the log and not yet applied.
#[derive(Clone, Copy)]
pub(super) enum InFlight {
    Nothing,
    /// A write of a server that has no links. On a single server, only the commit delay holds it up.
    LocalWrite,
    ReplicatedWrite,
}

/// The input that will probably end a wait.
#[derive(Clone, Copy)]
pub(super) enum Awaited {
    /// A write that can share the sync of the one in flight.
    SecondWrite,
    /// The next request of a client that has just been sent a reply or an event.
    Request,
}

#[derive(Default)]
pub(super) struct BusyPoll {
    polls_left: u32,
    has_sent_to_client: bool,
    /// Indexed by `Awaited`.
    credits: [Credit; 2],
    paused_until_us: u64,
}

impl BusyPoll {
    pub fn handle_sync(&mut self) {
        self.polls_left = POLLS_PER_SYNC;
    }

    /// `message_count` is the number of replies and events that the iteration had for clients.
    /// A run of pipelined reads counts as one.
    pub fn handle_iteration(&mut self, message_count: u64) {
        self.has_sent_to_client = message_count > 0;
        if message_count >= MANY_MESSAGES {
            self.polls_left = 0;
        }
    }

    /// Call it before each wait. Unless it returns `None`, poll, and then call `end`.
    pub fn begin(&mut self, in_flight: InFlight, now_us: u64) -> Option<Awaited> {
        self.polls_left = self.polls_left.checked_sub(1)?;
        if now_us < self.paused_until_us {
            return None;
        }
        let awaited = match in_flight {
            InFlight::LocalWrite => Awaited::SecondWrite,
            InFlight::Nothing if self.has_sent_to_client => Awaited::Request,
            InFlight::Nothing | InFlight::ReplicatedWrite => return None,
        };
        let credit = &mut self.credits[awaited as usize];
        if !credit.allows_wait() {
            // The length of a sleep includes its wake-up, so only a poll can show that polling pays.
            credit.earn();
            return None;
        }
        Some(awaited)
    }

    pub fn end(&mut self, awaited: Awaited, has_found_input: bool, took_us: u64, now_us: u64) {
        self.credits[awaited as usize].note_wait(has_found_input && took_us <= MAX_PAID_US);
        if took_us >= LOST_CORE_US {
            self.paused_until_us = now_us + (took_us * PAUSE_FACTOR).min(MAX_PAUSE_US);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOON_US: u64 = MAX_POLL_US / 2;
    const LATE_US: u64 = 4 * MAX_POLL_US;

    #[derive(Default)]
    struct Server {
        busy_poll: BusyPoll,
        now_us: u64,
    }

    impl Server {
        /// Plays a wait whose input comes after `gap_us`. Returns whether the server polled.
        fn wait(&mut self, in_flight: InFlight, gap_us: u64) -> bool {
            let awaited = self.busy_poll.begin(in_flight, self.now_us);
            if let Some(awaited) = awaited {
                let took_us = gap_us.min(MAX_POLL_US);
                self.busy_poll.end(awaited, gap_us <= MAX_POLL_US, took_us, self.now_us + took_us);
            }
            self.now_us += gap_us;
            awaited.is_some()
        }

        /// Plays a single server's pairs of writes. Returns how often it polled for the second of a
        /// pair, and how often for the next request.
        fn write(&mut self, count: usize, second_us: u64, request_us: u64) -> (usize, usize) {
            let (mut for_second, mut for_request) = (0, 0);
            for _ in 0..count {
                self.busy_poll.handle_iteration(0);
                for_second += usize::from(self.wait(InFlight::LocalWrite, second_us));
                self.busy_poll.handle_sync();
                self.busy_poll.handle_iteration(1);
                for_request += usize::from(self.wait(InFlight::Nothing, request_us));
            }
            (for_second, for_request)
        }

        fn that_polls() -> Self {
            let mut server = Self::default();
            server.write(100, SOON_US, SOON_US);
            assert_eq!(server.write(100, SOON_US, SOON_US), (100, 100));
            server
        }
    }

    #[test]
    fn a_distant_client_is_seldom_polled_for_while_a_prompt_second_write_still_is() {
        let (for_second, for_request) = Server::that_polls().write(10_000, SOON_US, LATE_US);
        assert_eq!(for_second, 10_000);
        assert!(for_request < 40, "{for_request}");
    }

    #[test]
    fn another_server_is_never_polled_for_however_soon_it_answers() {
        let mut server = Server::that_polls();
        for _ in 0..100 {
            server.busy_poll.handle_sync();
            server.busy_poll.handle_iteration(1);
            assert!(!server.wait(InFlight::ReplicatedWrite, SOON_US));
            // With no client to wait for, the next input is another server's write.
            server.busy_poll.handle_iteration(0);
            assert!(!server.wait(InFlight::Nothing, SOON_US));
        }
    }

    #[test]
    fn polling_begins_again_when_the_input_comes_soon_again() {
        let mut server = Server::that_polls();
        server.write(10_000, LATE_US, LATE_US);
        server.write(1100, SOON_US, SOON_US);
        assert_eq!(server.write(100, SOON_US, SOON_US), (100, 100));
    }

    #[test]
    fn polling_ends_soon_after_the_last_write_however_quickly_reads_follow() {
        let mut server = Server::that_polls();
        let polls = (0..1000).filter(|_| server.wait(InFlight::Nothing, SOON_US)).count();
        assert_eq!(polls, POLLS_PER_SYNC as usize - 1);
    }

    #[test]
    fn a_server_that_answers_many_writes_at_once_does_not_poll() {
        let mut server = Server::that_polls();
        server.busy_poll.handle_sync();
        server.busy_poll.handle_iteration(MANY_MESSAGES);
        assert!(!server.wait(InFlight::Nothing, SOON_US));
    }

    #[test]
    fn a_server_that_loses_the_core_in_each_poll_seldom_polls_however_rare_its_writes_are() {
        const LOST_US: u64 = 3000;
        let mut busy_poll = Server::that_polls().busy_poll;
        let mut poll_count = 0;
        for now_us in (1..=1000).map(|number| number * 2 * MAX_PAUSE_US) {
            busy_poll.handle_sync();
            if let Some(awaited) = busy_poll.begin(InFlight::LocalWrite, now_us) {
                busy_poll.end(awaited, true, LOST_US, now_us + LOST_US);
                poll_count += 1;
            }
        }
        assert!(poll_count < 25, "{poll_count}");
    }

    #[test]
    fn polling_pauses_after_it_has_lost_the_core_but_not_for_long_after_a_freeze() {
        for (lost_us, pause_us) in [(3000, 300_000), (60 * SECOND_US, MAX_PAUSE_US)] {
            let mut server = Server::that_polls();
            server.busy_poll.end(Awaited::SecondWrite, true, lost_us, server.now_us);
            let paused_writes = (pause_us / (2 * SOON_US)) as usize;
            assert_eq!(server.write(paused_writes, SOON_US, SOON_US), (0, 0));
            assert_eq!(server.write(100, SOON_US, SOON_US), (100, 100));
        }
    }
}
