//! Tests of the small parts, each alone. `scenarios` tests them together.

use super::auth::{AuthFailed, AuthSettings, Login};
use super::budget::Budget;
use super::connection::{Connection, Phase};
use super::request_queue::{ReadRun, RequestQueue};
use super::send_buffer::{SendBuffer, SpareBuffers};
use super::shared_events::SharedEvents;
use super::table::{FEW_CONNECTIONS, Table};
use super::touches::Touches;
use crate::ids::{ConnectionId, SessionId, Zxid};
use crate::limits::{LARGE_BYTES, MAX_IDENTITIES, MAX_QUEUED_BYTES, MAX_READS_AHEAD_OF_WRITE};
use crate::store::acl::{Identity, Scheme};
use crate::store::tree::Tree;
use crate::wire::jute::Put;
use crate::wire::reply::Event;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 1);

const READ_BYTES: usize = 20;

fn one_read(frame_bytes: usize, reply_bytes: usize) -> ReadRun {
    let mut run = ReadRun::default();
    run.add(frame_bytes, reply_bytes);
    run
}

fn push_read(queue: &mut RequestQueue, frame_bytes: usize, reply_bytes: usize) {
    let mut frame = Vec::new();
    frame.put_bytes(&vec![0; frame_bytes - size_of::<i32>()]);
    queue.push_reads(&frame, one_read(frame_bytes, reply_bytes), 0);
}

fn pop_read(queue: &mut RequestQueue, frame_bytes: usize) {
    let mut reads = queue.lend_reads();
    let (mut frames, _) = reads.first(&Tree::default());
    assert_eq!(frames.next().map(|read| read.frame_bytes()), Some(frame_bytes));
    queue.pop_reads(reads, one_read(frame_bytes, 0));
}

#[test]
fn a_queue_holds_back_a_write_behind_too_many_reads() {
    let mut queue = RequestQueue::default();
    queue.push_write(1, 0);
    for _ in 0..MAX_READS_AHEAD_OF_WRITE {
        push_read(&mut queue, READ_BYTES, 0);
    }
    assert!(queue.has_room_for_write(0));
    push_read(&mut queue, READ_BYTES, 0);
    assert!(!queue.has_room_for_write(0));
}

#[test]
fn a_queue_holds_back_a_write_until_a_large_read_is_answered() {
    let mut queue = RequestQueue::default();
    queue.push_write(1, 0);
    push_read(&mut queue, READ_BYTES, LARGE_BYTES + 1);
    assert!(queue.has_room_for_write(LARGE_BYTES + 1));
    assert!(!queue.has_room_for_write(LARGE_BYTES));

    queue.pop_write();
    assert!(!queue.has_room_for_write(usize::MAX), "a read behind no write is waiting for memory");
    pop_read(&mut queue, READ_BYTES);
    queue.push_write(1, 0);
    push_read(&mut queue, READ_BYTES, 0);
    assert!(queue.has_room_for_write(0), "the large read no longer counts");
}

#[test]
fn a_queue_is_full_while_it_holds_too_many_bytes_and_gives_their_memory_back() {
    let mut queue = RequestQueue::default();
    push_read(&mut queue, MAX_QUEUED_BYTES - 1, 0);
    assert!(!queue.is_full());
    push_read(&mut queue, READ_BYTES, 0);
    assert!(queue.is_full() && queue.held_bytes() > MAX_QUEUED_BYTES);
    pop_read(&mut queue, MAX_QUEUED_BYTES - 1);
    assert!(!queue.is_full() && queue.held_bytes() < LARGE_BYTES);
}

fn take_dirty(table: &mut Table) -> Vec<ConnectionId> {
    let mut dirty = Vec::new();
    table.take_dirty(&mut dirty);
    dirty
}

#[test]
fn a_stale_id_does_not_find_the_next_connection_in_its_slot() {
    let mut table = Table::default();
    let slot = table.insert(ADDRESS, 0);
    let stale = table.id_at(slot);
    table.mark_dirty(slot);
    table.retire(slot);
    table.remove(slot);

    assert_eq!(table.insert(ADDRESS, 0), slot);
    assert!(table.get(stale).is_none());
    assert_eq!(take_dirty(&mut table), []);
    assert_eq!(table.count_from(ADDRESS.ip()), 1);
}

#[test]
fn a_connection_is_listed_dirty_once_until_the_list_is_taken() {
    let mut table = Table::default();
    let slot = table.insert(ADDRESS, 0);
    for _ in 0..2 {
        table.mark_dirty(slot);
        table.mark_dirty(slot);
        assert_eq!(take_dirty(&mut table), [table.id_at(slot)]);
    }
}

#[test]
fn output_is_little_only_while_its_connections_are_few_and_each_has_little() {
    let is_little = |count, bytes| {
        let mut table = Table::default();
        for _ in 0..count {
            let slot = table.insert(ADDRESS, 0);
            table[slot].output.push(&vec![0; bytes]);
            table.mark_dirty(slot);
        }
        table.has_little_output()
    };
    assert!(is_little(FEW_CONNECTIONS, LARGE_BYTES));
    assert!(!is_little(FEW_CONNECTIONS + 1, 1));
    assert!(!is_little(1, LARGE_BYTES + 1));
}

#[test]
fn a_corked_connection_becomes_dirty_when_its_time_has_come() {
    let mut table = Table::default();
    let slot = table.insert(ADDRESS, 0);
    table.cork(slot, 100);
    table.uncork_due(99);
    assert!(!table[slot].may_send());
    table.uncork_due(100);
    assert!(table[slot].may_send());
    assert_eq!(take_dirty(&mut table), [table.id_at(slot)]);
}

#[test]
fn a_budget_is_tight_above_three_quarters_and_spent_above_its_limit() {
    let mut budget = Budget::new(800);
    let mut charged_bytes = 0;
    budget.charge(&mut charged_bytes, 600);
    assert!(!budget.is_tight());
    assert!(budget.fits(100) && !budget.fits(101), "an eighth stays free");
    budget.charge(&mut charged_bytes, 800);
    assert!(budget.is_tight() && !budget.is_spent());
    budget.charge_shared(1);
    assert!(budget.is_spent());

    budget.charge(&mut charged_bytes, 0);
    budget.charge_shared(0);
    assert_eq!(budget.used_bytes(), 0);
}

#[test]
fn only_a_serving_connection_is_touched_and_once_in_each_round() {
    let mut touches = Touches::default();
    let mut connection = Connection::new(1, ADDRESS, 0);
    connection.session = SessionId(7);
    connection.phase = Phase::ReadOnly;
    touches.touch(&mut connection);
    assert_eq!(touches.take(), []);

    connection.phase = Phase::Serving;
    for _ in 0..2 {
        touches.touch(&mut connection);
        touches.touch(&mut connection);
        assert_eq!(touches.take(), [SessionId(7)]);
    }
}

#[test]
fn only_the_configured_password_makes_a_login_super() {
    let root = Identity::digest(b"root:secret");
    let settings = AuthSettings { super_digest: Some(root.id.to_string()), ..Default::default() };
    let is_super = |login: &Login| login.identities().iter().any(|id| id.scheme == Scheme::Super);
    let mut login = Login::new(ADDRESS.ip());
    login.add(Identity::digest(b"root:wrong"), &settings).unwrap();
    assert!(!is_super(&login));
    login.add(root, &settings).unwrap();
    assert!(is_super(&login));
}

#[test]
fn a_full_login_accepts_only_identities_that_it_holds() {
    let settings = AuthSettings::default();
    let user = |number: usize| Identity::new(Scheme::Sasl, number.to_string());
    // The address is its first identity.
    let mut login = Login::new(ADDRESS.ip());
    for number in 1..MAX_IDENTITIES {
        login.add(user(number), &settings).unwrap();
    }
    assert_eq!(login.add(user(MAX_IDENTITIES), &settings), Err(AuthFailed));
    assert_eq!(login.add(user(1), &settings), Ok(()));
    assert_eq!(login.identities().len(), MAX_IDENTITIES);
}

#[test]
fn a_shared_event_keeps_its_place_among_replies_however_little_the_socket_takes() {
    let mut expected = b"before".to_vec();
    Event::Created.put(&mut expected, Zxid(1), "/a");
    expected.extend_from_slice(b"after");

    for socket_bytes in 1..=expected.len() {
        let mut log = SharedEvents::default();
        let mut spare = SpareBuffers::default();
        let mut buffer = SendBuffer::default();
        buffer.push(b"before");
        let event = log.push(Event::Created, Zxid(1), "/a");
        buffer.share(event, &mut log, 0);
        buffer.push(b"after");

        let mut sent = Vec::new();
        while !buffer.is_empty() {
            let mut scratch = vec![0; socket_bytes];
            let gathered = buffer.gather(&log, &mut scratch);
            let taken = gathered.len().min(socket_bytes);
            assert!(taken > 0);
            sent.extend_from_slice(&gathered[..taken]);
            buffer.advance(taken, &mut log, &mut spare, 0);
        }
        assert_eq!(sent, expected, "with {socket_bytes} bytes at a time");
        assert_eq!(buffer.held_bytes(), 0, "an idle connection holds no buffer");
    }
}
