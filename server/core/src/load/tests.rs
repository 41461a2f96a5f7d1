use super::*;
use crate::ids::{SECOND_US, SessionId};
use crate::view::load::{Counts, Group, Measure, PathLoad};
use crate::wire::Op;
use crate::wire::jute::Put;
use std::net::SocketAddr;

const ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

/// A server with two sessions, whose clock advances with each request.
#[derive(Default)]
struct Server {
    tracker: Tracker,
    tallies: [Counts; 2],
    now_us: u64,
}

impl Server {
    fn request(&mut self, session: usize, op: Op, path: &str, reply_bytes: usize) {
        let mut body = Vec::new();
        body.put_bytes(path.as_bytes());
        let id = SessionId(session as i64 + 1);
        let request = Answered { session: id, address: &ADDRESS, op, body: &body, status: Ok(()) };
        self.tracker.count_sized(&mut self.tallies[session], &request, reply_bytes);
        self.wait(10);
    }

    fn wait(&mut self, time_us: u64) {
        self.now_us += time_us;
        if self.tracker.is_bucket_over(self.now_us) {
            self.collect();
        }
        self.tracker.handle_tick(self.now_us);
    }

    fn collect(&mut self) {
        for (id, tally) in (1..).zip(&mut self.tallies) {
            self.tracker.collect(tally, SessionId(id), ADDRESS);
        }
    }

    fn report(&mut self, scope: Scope) -> Report {
        self.collect();
        self.tracker.copy_window(scope, self.now_us).into_report()
    }
}

fn assert_near(row: &PathLoad, path: &str, requests: u64) {
    assert_eq!(row.path, path);
    assert!(row.counts.requests.abs_diff(requests) <= row.margin, "{row:?}");
    assert!(row.margin < requests * 2 / 3, "{row:?}");
}

#[test]
fn the_heaviest_among_a_million_paths_are_found_even_if_they_start_late() {
    let mut server = Server::default();
    for number in 0..1_000_000 {
        server.request(0, Op::GetData, &format!("/cold/{number}"), 0);
        if number % 128 == 0 {
            server.request(0, Op::GetData, "/steady", 0);
        }
        if number >= 900_000 && number % 25 == 0 {
            server.request(0, Op::GetData, "/late", 0);
        }
        if number == 500_000 {
            server.request(0, Op::GetData, "/large", 1 << 20);
            server.request(0, Op::SetData, "/written", 0);
        }
    }
    let report = server.report(Scope::Paths);
    let (ranking, paths) = report.paths(Measure::Requests);
    assert_near(&paths[0], "/steady", 7813);
    assert_near(&paths[1], "/late", 4000);
    assert!((1..1000).contains(&ranking.unlisted_at_most), "{ranking:?}");
    assert!(paths.len() <= 4096);
    assert_eq!(report.paths(Measure::Bytes).1[0].path, "/large");
    let written = report.paths(Measure::Writes).1;
    assert_eq!(
        (&*written[0].path, written[0].counts.writes, written[0].margin),
        ("/written", 1, 0)
    );
}

#[test]
fn a_quiet_client_keeps_its_paths_while_another_touches_very_many() {
    let mut server = Server::default();
    server.request(1, Op::GetData, "/config", 0);
    for number in 0..200_000 {
        server.request(0, Op::GetData, &format!("/cold/{number}"), 0);
    }
    let (_, clients) = server.report(Scope::Clients).clients(Group::Session, Measure::Requests);
    assert_eq!((clients[0].counts.requests, clients[0].margin), (200_000, 0));
    assert_eq!(clients[1].paths[0].path, "/config");
}

#[test]
fn a_path_that_was_sampled_once_is_not_among_a_clients_hottest_by_any_measure() {
    let mut server = Server::default();
    (0..200_000).for_each(|_| server.request(0, Op::GetData, "/hot", 100));
    for number in 0..100_000 {
        server.request(0, Op::GetData, &format!("/cold/{number}"), 100);
    }
    for by in [Measure::Requests, Measure::Bytes] {
        let (_, clients) = server.report(Scope::Clients).clients(Group::Session, by);
        assert_eq!(Vec::from_iter(clients[0].paths.iter().map(|one| &one.path)), ["/hot"]);
    }
}

#[test]
fn the_bounds_hold_for_every_path_after_servers_are_merged() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut truth = vec![0u64; 50_000];
    let reports = [(); 3].map(|()| {
        let mut server = Server::default();
        for _ in 0..50_000 {
            let number = (truth.len() as f64).powf(random.f64()) as usize - 1;
            truth[number] += 1;
            server.request(0, Op::GetData, &format!("/{number}"), 0);
            // Slow enough that every request is sampled.
            server.wait(1000);
        }
        server.report(Scope::Paths)
    });
    let (ranking, paths) =
        Report::merge(&reports.each_ref(), Scope::Paths).paths(Measure::Requests);
    for row in paths {
        let requests = std::mem::take(&mut truth[row.path[1..].parse::<usize>().unwrap()]);
        assert!((row.counts.requests..=row.counts.requests + row.margin).contains(&requests));
    }
    assert!((1..=ranking.unlisted_at_most).contains(truth.iter().max().unwrap()));
}

#[test]
fn a_request_is_counted_for_a_minute_and_gone_ten_seconds_later() {
    let mut server = Server::default();
    server.wait(9 * SECOND_US);
    server.request(0, Op::GetData, "/a", 0);
    let mut paths_after = |seconds| {
        (0..seconds).for_each(|_| server.wait(SECOND_US));
        server.report(Scope::Paths).paths(Measure::Requests).1.len()
    };
    assert_eq!(paths_after(60), 1);
    assert_eq!(paths_after(10), 0);
}

#[test]
fn the_labels_of_groups_are_few() {
    let mut server = Server::default();
    for length in 1..40 {
        server.request(0, Op::GetData, &format!("/tenant-{length}/a"), 0);
        server.request(0, Op::GetData, &format!("/{}/é", "x".repeat(length)), 0);
    }
    let groups = server.tracker.take_groups();
    assert_eq!((&*groups[0].label, groups[0].counts.requests), ("/tenant-*", 39));
    assert_eq!(
        (groups.len(), &*groups[32].label, groups[32].counts.requests),
        (33, OTHER_GROUP, 8)
    );
}

#[test]
fn the_first_requests_of_a_client_are_counted_exactly_when_a_flood_has_just_begun() {
    let mut server = Server::default();
    (0..50_000).for_each(|_| server.request(0, Op::SetData, "/flood", 0));
    (0..4).for_each(|_| server.request(1, Op::SetData, "/config", 0));
    let (_, paths) = server.report(Scope::Paths).paths(Measure::Writes);
    assert_eq!((&*paths[1].path, paths[1].counts.writes, paths[1].margin), ("/config", 4, 0));
}
