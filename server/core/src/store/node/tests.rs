use super::*;
use crate::ids::SessionId;

#[test]
fn a_node_stays_small() {
    assert_eq!((size_of::<Node>(), size_of::<Full>()), (32, 152));
}

#[test]
fn both_forms_hold_the_same_through_any_changes() {
    [0, 0xff_ffff_ffff, 1 << 40, -1].map(Zxid).into_iter().for_each(change_at_random);
}

#[test]
fn a_set_reports_how_it_has_changed_the_hash() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let czxid = Zxid(random.choice([1, 1 << 40]).unwrap());
        let mut metadata = Metadata::new(AclId(random.u32(..2)), czxid, 1);
        if random.bool() {
            metadata.details.lifetime = Lifetime::Ephemeral(SessionId(random.i64(..)));
        }
        let mut node = Node::new(b"name", Some(&[0; 9]), czxid, metadata);
        for version in 1..10 {
            let lengths = [None, Some(0), Some(9), Some(9), Some(9), Some(29), Some(3000)];
            let data = random.choice(lengths).unwrap().map(|n| vec![version as u8; n]);
            let (zxid, time_ms) = (Zxid(czxid.0 + i64::from(version)), random.i64(..));
            let set = Set { data: data.as_deref(), zxid, time_ms, version };
            let expected = Node::new(b"name", set.data, czxid, set.applied_to(metadata));

            let hash = node.hash(7).wrapping_add(node.apply_set(&set, 7));
            assert_eq!((node.data(), node.fields()), (expected.data(), expected.fields()));
            assert_eq!((hash, node.hash(7)), (expected.hash(7), expected.hash(7)));
        }
    }
}

fn change_at_random(czxid: Zxid) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut node = Node::new(b"name", None, czxid, Metadata::new(AclId::OPEN, czxid, 0));
    for step in 0..2000 {
        let time_ms = random.choice([0, -1, 1 << 41, 1 << 47, i64::MIN]).unwrap();
        let mut metadata = Metadata::new(AclId(random.u32(..2)), czxid, time_ms);
        metadata.mzxid.0 += random.i64(0..2);
        metadata.version = random.i32(-1..1);
        metadata.details.aversion = i32::from(random.u8(..8) == 0);
        if random.bool() {
            metadata.details.lifetime = Lifetime::Ephemeral(SessionId(random.i64(..)));
        }
        let length = random.choice([None, Some(0), Some(9), Some(9), Some(3000)]).unwrap();
        let data = length.map(|length| vec![step as u8; length]);
        node.set_data(data.as_deref(), metadata);

        let body = Body::Full(Full::new(b"name", data.as_deref(), metadata));
        let full = Node { body, header: Header(czxid.0), ..vacant() };
        assert_eq!((node.name(), node.data()), (&b"name"[..], data.as_deref()));
        assert_eq!((node.fields(), node.hash(1)), ((czxid, metadata), full.hash(1)));
    }
}
