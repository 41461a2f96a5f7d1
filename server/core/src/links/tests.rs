use super::*;
use crate::ids::{MILLISECOND_US, SECOND_US};
use std::collections::VecDeque;

fn link(peer: ServerId, dialled_by: ServerId) -> NewLink {
    NewLink { peer, dialled_by, peer_newest_version: ClusterVersion::NEWEST }
}

#[test]
fn both_ends_keep_the_link_that_the_higher_id_dialled_in_whichever_order_they_come() {
    for (me, peer) in [(1, 2), (2, 1)] {
        for order in [[1, 2], [2, 1]] {
            let mut links = Links::new(me, ClusterVersion::V2);
            let mut kept = None;
            for dialled_by in order {
                if links.would_keep(&link(peer, dialled_by)) {
                    links.insert(link(peer, dialled_by), 0);
                    kept = Some(dialled_by);
                }
            }
            assert_eq!(kept, Some(2), "server {me}, {order:?}");
            assert!(links.would_keep(&link(peer, 2)), "a server that dials again has restarted");
        }
    }
}

#[test]
fn the_lower_id_waits_before_it_dials_each_time_the_link_is_lost() {
    let mut links = Links::new(2, ClusterVersion::V2);
    assert_eq!(links.poll_dials(&[1, 2, 3], 0), [1]);
    assert_eq!(links.poll_dials(&[1, 2, 3], SECOND_US), [3]);
    links.handle_dial_ended(3, SECOND_US);
    links.insert(link(3, 2), SECOND_US);
    links.remove(3);
    assert!(links.poll_dials(&[2, 3], 2 * SECOND_US).is_empty());
    assert_eq!(links.poll_dials(&[2, 3], 3 * SECOND_US), [3]);
}

struct Crossing {
    seconds: f64,
    slowest_small_message_us: u64,
}

/// Sends `megabytes` each way over a link with unlimited buffers, and a small message every
/// millisecond.
fn cross(megabytes: usize, bytes_per_second: u64, delay_us: u64) -> Crossing {
    let mut ends = [0, 1].map(|me| Links::new(me, ClusterVersion::V2));
    ends[0].insert(link(1, 1), 0);
    ends[1].insert(link(0, 1), 0);
    for _ in 0..megabytes {
        let large = PeerMessage::Forward { batch: vec![7; 1_000_000].into(), first_unapplied: 0 };
        ends[0].send(1, large.clone());
        ends[1].send(0, large);
    }
    let mut wires = [VecDeque::<(u64, Vec<u8>)>::new(), VecDeque::new()];
    let mut busy_until_us = [0, 0];
    let mut arrived = 0;
    let mut slowest_small_message_us = 0;
    for now_us in (0..).map(|step| step * MILLISECOND_US) {
        ends[0].send(1, PeerMessage::YouSynced { index: now_us, term: 0 });
        for me in 0..2 {
            let peer = 1 - me as u64;
            let mut messages = Vec::new();
            while let Some((_, bytes)) = wires[1 - me].pop_front_if(|(at_us, _)| *at_us <= now_us) {
                ends[me].receive(peer, &bytes, now_us, &mut messages).unwrap();
            }
            for message in messages {
                match message {
                    PeerMessage::YouSynced { index: sent_us, .. } => {
                        slowest_small_message_us = slowest_small_message_us.max(now_us - sent_us);
                    }
                    _ => arrived += 1,
                }
            }
            if now_us.is_multiple_of(crate::timing::TICK_US) {
                assert_eq!(ends[me].tick(now_us), []);
            }
            let output = ends[me].output(peer, now_us).to_vec();
            ends[me].handle_sent(peer, output.len(), now_us);
            for packet in output.chunks(1500) {
                let takes_us = packet.len() as u64 * SECOND_US / bytes_per_second;
                busy_until_us[me] = busy_until_us[me].max(now_us) + takes_us;
                wires[me].push_back((busy_until_us[me] + delay_us, packet.to_vec()));
            }
        }
        if arrived == 2 * megabytes {
            return Crossing { seconds: now_us as f64 / 1e6, slowest_small_message_us };
        }
    }
    unreachable!("the loop ends only by returning")
}

#[test]
fn small_messages_overtake_bulk_data_that_still_fills_the_link() {
    for (megabytes, bytes_per_second, delay_ms) in
        [(4, 1_000_000, 0), (4, 1_000_000, 100), (50, 25_000_000, 25), (100, 10_000_000, 100)]
    {
        let crossing = cross(megabytes, bytes_per_second, delay_ms * MILLISECOND_US);
        let ideal_seconds = megabytes as f64 * 1e6 / bytes_per_second as f64;
        let case = format!("{bytes_per_second} bytes a second, {delay_ms} ms");
        // The window takes some round trips to open.
        let most_seconds = ideal_seconds * 1.2 + 10.0 * 2.0 * delay_ms as f64 / 1e3;
        assert!(crossing.seconds < most_seconds, "{case}: {} s", crossing.seconds);
        let added_ms = crossing.slowest_small_message_us / MILLISECOND_US - delay_ms;
        assert!(added_ms < 450, "{case}: {added_ms} ms");
    }
}

#[test]
fn a_whole_message_is_acknowledged_with_its_answer_or_else_by_the_next_tick() {
    for is_answered in [true, false] {
        let [mut sender, mut receiver] = [0, 1].map(|me| Links::new(me, ClusterVersion::V2));
        sender.insert(link(1, 1), 0);
        receiver.insert(link(0, 1), 0);
        sender.send(1, PeerMessage::Forward { batch: vec![7; 100_000].into(), first_unapplied: 0 });
        let sent = sender.output(1, 0).to_vec();
        sender.handle_sent(1, sent.len(), 0);
        receiver.receive(0, &sent, 0, &mut Vec::new()).unwrap();
        assert!(receiver.output(0, 0).is_empty() && sender.is_backlogged(1));
        if is_answered {
            receiver.send(0, PeerMessage::YouSynced { index: 1, term: 1 });
        } else {
            receiver.tick(0);
        }
        sender.receive(1, receiver.output(0, 0), 0, &mut Vec::new()).unwrap();
        assert!(!sender.is_backlogged(1));
    }
}
