//! Runs the scripts in `scenarios/liveness`. The script plays the clock and the peers of server 1,
//! which has one `Lease`, one `Expiry` and one `Agreement`. `Command` lists the commands. Times are
//! in milliseconds, and sessions are numbers.

use super::{Agreement, Beat, DigestVerdict, Expiry, Lease, Receipt, Report};
use crate::ids::{MILLISECOND_US, ServerId, SessionId};
use crate::scripts::{self, Result, list};

const ME: ServerId = 1;

#[derive(goldenscript::Command)]
enum Command {
    /// `voters ID...`
    Voters(Vec<ServerId>),
    /// `at MS` sets the clock.
    At(u64),

    /// `report ID beat_ms=MS [unfit=true]`: a follower answers the beat that was sent at that time.
    Report(ServerId, #[arg(key = "beat_ms")] u64, #[arg(key = "unfit", optional)] bool),
    /// `renew` renews a leader's lease, and prints its age and the live followers.
    Renew,
    /// `touch SESSION`: a follower hears from a client.
    Touch(i64),
    /// `receipt report_ms=MS lease_age_ms=MS`: the leader confirms the report that was sent at that
    /// time. It prints the follower's lease and the sessions that it has yet to report.
    Receipt(#[arg(key = "report_ms")] u64, #[arg(key = "lease_age_ms")] u64),

    /// `start SESSION timeout_ms=MS` starts a session's timer.
    Start(i64, #[arg(key = "timeout_ms")] u32),
    /// `heard SESSION`: the leader learns that a client is alive.
    Heard(i64),
    /// `stop SESSION`
    Stop(i64),
    /// `freeze MS` advances the clock by a time in which the leader did not run.
    Freeze(u64),
    /// `poll` prints the sessions that have just timed out.
    Poll,

    /// `digest ID index=N [equal=BOOL]` prints the verdict on a follower's digest. Without `equal`,
    /// the leader has no digest of its own for that index.
    Digest(ServerId, #[arg(key = "index")] u64, #[arg(key = "equal")] Option<bool>),
}

#[derive(Default)]
struct Server {
    voters: Vec<ServerId>,
    now_us: u64,
    lease: Lease,
    expiry: Expiry,
    agreement: Agreement,
}

impl goldenscript::Runner for Server {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &goldenscript::Context) -> Result<String> {
        let now_us = self.now_us;
        match *command {
            Command::Voters(ref voters) => self.voters = voters.clone(),
            Command::At(ms) => self.now_us = ms * MILLISECOND_US,
            Command::Report(from, beat_ms, is_unfit) => self.report(from, beat_ms, is_unfit),
            Command::Renew => return Ok(self.renew()),
            Command::Touch(session) => self.lease.note_touches(vec![SessionId(session)], now_us),
            Command::Receipt(report_ms, age_ms) => return Ok(self.receipt(report_ms, age_ms)),
            Command::Start(session, ms) => self.expiry.start(SessionId(session), ms, now_us),
            Command::Heard(session) => self.expiry.touch(SessionId(session), now_us),
            Command::Stop(session) => self.expiry.stop(SessionId(session)),
            Command::Freeze(ms) => {
                self.now_us += ms * MILLISECOND_US;
                self.expiry.extend_all(ms * MILLISECOND_US, self.now_us);
            }
            Command::Poll => return Ok(self.poll()),
            Command::Digest(from, index, is_equal) => return Ok(self.digest(from, index, is_equal)),
        }
        Ok(String::new())
    }
}

impl Server {
    fn report(&mut self, from: ServerId, beat_ms: u64, is_unfit: bool) {
        let report = Report {
            beat: Beat { term: 1, sent_us: beat_ms * MILLISECOND_US },
            sent_us: 0,
            touched: Vec::new(),
            is_unfit,
            last_index: 0,
            applied_index: 0,
            digest: 0,
        };
        self.lease.handle_report(from, &report, self.now_us);
    }

    fn renew(&mut self) -> String {
        self.lease.renew(ME, &self.voters, self.now_us);
        let live = list(self.lease.live_followers(self.now_us));
        format!("{}; live followers: {live}", self.describe_lease())
    }

    fn receipt(&mut self, report_ms: u64, lease_age_ms: u64) -> String {
        let receipt = Receipt {
            report_sent_us: report_ms * MILLISECOND_US,
            lease_age_us: lease_age_ms * MILLISECOND_US,
            committed_index: 0,
            digest_matches: None,
        };
        self.lease.handle_receipt(&receipt, self.now_us);
        let unreported = list(self.lease.unreported().iter().map(|session| session.0));
        format!("{}; unreported sessions: {unreported}", self.describe_lease())
    }

    fn describe_lease(&self) -> String {
        match self.lease.age_us(self.now_us) {
            Some(age_us) => format!("lease is {} ms old", age_us / MILLISECOND_US),
            None => "no lease".to_owned(),
        }
    }

    fn poll(&mut self) -> String {
        let expired = self.expiry.poll_expired(self.now_us).into_iter().map(|(id, silent_us)| {
            format!("session {} (silent for {} ms)", id.0, silent_us / MILLISECOND_US)
        });
        format!("expired at {} ms: {}", self.now_us / MILLISECOND_US, list(expired))
    }

    fn digest(&mut self, from: ServerId, index: u64, is_equal: Option<bool>) -> String {
        let verdict = match self.agreement.compare(from, index, is_equal, ME, &self.voters) {
            DigestVerdict::Agrees => "agrees",
            DigestVerdict::Unknown => "unknown",
            DigestVerdict::Disputed => "disputed",
            DigestVerdict::FollowerIsWrong => "the follower is wrong",
            DigestVerdict::LeaderIsWrong => "the leader is wrong",
        };
        format!("{from} at index {index}: {verdict}")
    }
}

#[test]
fn scripts_give_their_expected_output() {
    scripts::run_all::<Server>("liveness");
}
