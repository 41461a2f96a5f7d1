//! Files and messages that Paddock 0.1 wrote. Each must decode, and encode again to the same bytes,
//! since 0.1 reads what this program writes until the cluster is finalized.
//! `tests/upgrade/record_golden.py` made them.

use paddock_core::consensus::{LogWrite, Recovered};
use paddock_core::format::file::{FrameReader, LOG_MAGIC, Magic, SNAPSHOT_MAGIC};
use paddock_core::format::{self, ClusterVersion, Convert, batch, handshake, log, query, snapshot};
use paddock_core::links::PeerMessage;
use paddock_core::replica::{Image, ImageLoader, replay};
use paddock_core::store::command::{Batch, Command};
use paddock_core::wire::jute::Reader;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/v1").join(name)
}

fn frames(name: &str, magic: Magic) -> Vec<Vec<u8>> {
    let bytes = std::fs::read(golden(name)).unwrap();
    let mut reader = FrameReader::new(&bytes[..], magic).unwrap();
    assert_eq!(reader.version, ClusterVersion::V1);
    std::iter::from_fn(|| Some(reader.next_frame().unwrap()?.to_vec())).collect()
}

fn messages(prefix: &str) -> Vec<Vec<u8>> {
    let files = std::fs::read_dir(golden("peers")).unwrap().map(Result::unwrap);
    let named = files.filter(|file| file.file_name().to_string_lossy().starts_with(prefix));
    let messages: Vec<_> = named.map(|file| std::fs::read(file.path()).unwrap()).collect();
    assert!(!messages.is_empty(), "no file begins with {prefix}");
    messages
}

/// Decodes `bytes`, having checked that nothing is lost by that.
fn decode_exactly<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> T {
    let value = format::decode(bytes).unwrap();
    assert_eq!(format::encode(&value), bytes);
    value
}

fn load(blocks: &[Vec<u8>]) -> Image {
    let mut loader = ImageLoader::new(ClusterVersion::V1, &blocks[0]).unwrap();
    blocks[1..].iter().for_each(|block| loader.add_block(block).unwrap());
    loader.finish().unwrap()
}

fn log_writes() -> Vec<LogWrite> {
    let frames = frames("log.paddock", LOG_MAGIC);
    decode_exactly::<log::SegmentHead>(&frames[0]);
    let writes = |frame: &Vec<u8>| {
        let writes = Vec::<LogWrite>::from_format(decode_exactly(frame));
        assert_eq!(format::encode(&writes.to_format()), *frame);
        writes
    };
    frames[1..].iter().flat_map(writes).collect()
}

/// With the lists that come from hash maps sorted, and without the ACLs, whose ids are arbitrary.
fn canonical(first_block: &[u8]) -> Vec<u8> {
    let mut block: snapshot::FirstBlock = decode_exactly(first_block);
    block.state.sessions.live.sort_by_key(|(id, _)| *id);
    block.monitor.locks.by_path.sort_by(|(a, _), (b, _)| a.cmp(b));
    block.tree.acls.clear();
    format::encode(&block)
}

#[test]
fn every_command_of_the_log_encodes_as_it_did() {
    let mut kinds = HashSet::new();
    for entry in log_writes().iter().flat_map(|write| &write.entries) {
        if entry.changes_voters {
            decode_exactly::<batch::MembershipStep>(&entry.data);
        } else if !entry.data.is_empty() {
            let mut batch = Batch::parse(&entry.data).unwrap();
            let mut encoded = Vec::new();
            Batch::put_header(&mut encoded, batch.id);
            while let Some(command) = batch.next_command().unwrap() {
                command.put(&mut encoded);
                if let Command::Control(control) = &command {
                    assert_eq!(control.since(), ClusterVersion::V1);
                    kinds.insert(std::mem::discriminant(control));
                }
            }
            assert_eq!(Batch::stamped(&encoded, batch.time_us), entry.data);
        }
    }
    assert_eq!(kinds.len(), 13, "the log holds every control of version 1");
}

#[test]
fn a_snapshot_and_a_backup_load_and_are_written_again_as_they_were() {
    for name in ["snapshot.paddock", "backup.paddock"] {
        let blocks = frames(name, SNAPSHOT_MAGIC);
        let written: Vec<_> = load(&blocks).blocks().collect();
        assert_eq!(canonical(&written[0]), canonical(&blocks[0]), "{name}");
        assert_eq!(load(&written).store.digest(), load(&blocks).store.digest());
        for block in &blocks[1..] {
            let mut nodes = Reader(block);
            let mut encoded = Vec::new();
            while !nodes.is_empty() {
                snapshot::Node::parse(&mut nodes).unwrap().put(&mut encoded);
            }
            assert_eq!(encoded, *block);
        }
    }
}

#[test]
fn replaying_the_log_gives_the_state_that_the_release_reached() {
    let start = load(&frames("snapshot.paddock", SNAPSHOT_MAGIC));
    let backup = load(&frames("backup.paddock", SNAPSHOT_MAGIC));
    let mut log = Recovered::default();
    for write in log_writes() {
        assert!(log.replay(start.position.index, write));
    }
    log.entries.retain(|entry| entry.index <= backup.position.index);
    assert_ne!(start.store.digest(), backup.store.digest());

    let replayed = replay(start, &log).unwrap();
    assert_eq!(replayed.store.digest(), backup.store.digest());
    let locks = |image: &Image| {
        let mut locks = image.monitor.to_format().locks;
        locks.by_path.sort_by(|(a, _), (b, _)| a.cmp(b));
        format::encode(&locks)
    };
    assert_eq!(locks(&replayed), locks(&backup));
}

#[test]
fn every_message_on_a_link_encodes_as_it_did() {
    for bytes in messages("link-") {
        let message = PeerMessage::from_format(decode_exactly(&bytes));
        assert_eq!(message.since(), ClusterVersion::V1);
        assert_eq!(format::encode(&message.to_format()), bytes);
    }
}

#[test]
fn every_handshake_and_answer_encodes_as_it_did() {
    for bytes in messages("hello-") {
        let preamble = handshake::preamble(ClusterVersion::V1.0);
        let with_length = bytes.strip_prefix(&preamble[..]).unwrap();
        let body = &with_length[size_of::<u32>()..];
        assert_eq!(handshake::with_length(body), with_length);
        decode_exactly::<handshake::Hello>(body);
    }
    for bytes in messages("verdict-") {
        let _: handshake::Verdict = decode_exactly(&bytes);
    }
    for bytes in messages("answer-") {
        decode_exactly::<query::Answer>(&bytes);
    }
}
