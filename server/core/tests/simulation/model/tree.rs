//! The model's znodes: a map from path to node. A multi works on a copy.

use paddock_core::wire::jute::Reader;
use std::collections::BTreeMap;
use std::rc::Rc;

const NOT_ATTEMPTED: i32 = -2;
const UNIMPLEMENTED: i32 = -6;
const NO_NODE: i32 = -101;
const NO_AUTH: i32 = -102;
const BAD_VERSION: i32 = -103;
const EPHEMERAL_PARENT: i32 = -108;
const NODE_EXISTS: i32 = -110;
const NOT_EMPTY: i32 = -111;
pub const SESSION_EXPIRED: i32 = -112;
const INVALID_ACL: i32 = -114;

const READ: i32 = 1;
const WRITE: i32 = 2;
const CREATE: i32 = 4;
const DELETE: i32 = 8;
const ADMIN: i32 = 16;

/// Permissions, scheme and id.
type Acl = Vec<(i32, String, String)>;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub data: Rc<[u8]>,
    pub acl: Acl,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub owner: i64,
    pub ctime_ms: i64,
    pub mtime_ms: i64,
    /// The transactions that czxid, mzxid and pzxid stand for, numbered by the model.
    pub transactions: [u64; 3],
    children_created: u32,
    is_container: bool,
    ttl_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub error: i32,
    /// The paths that were created.
    pub created: Vec<String>,
    /// Each op's error, if a multi failed.
    pub op_errors: Vec<i32>,
}

impl Answer {
    pub fn error(error: i32) -> Self {
        Self { error, ..Self::default() }
    }
}

pub struct Writer {
    pub session: i64,
    pub digests: Vec<String>,
    pub time_ms: i64,
    pub allows_ttl: bool,
}

enum Op {
    Create { data: Rc<[u8]>, acl: Acl, flags: i32, ttl_ms: Option<i64> },
    Delete { version: i32 },
    SetData { data: Rc<[u8]>, version: i32 },
    SetAcl { acl: Acl, version: i32 },
    Check { version: i32 },
}

/// Without the root and `/zookeeper`.
#[derive(Clone, Default)]
pub struct Tree {
    pub nodes: BTreeMap<String, Rc<Node>>,
    transaction: u64,
}

fn text(body: &mut Reader) -> String {
    body.text().unwrap().into_owned()
}

fn parse(code: i32, body: &mut Reader) -> (String, Op) {
    let path = text(body);
    let int = |body: &mut Reader| body.int().unwrap();
    let data = |body: &mut Reader| Rc::from(body.bytes().unwrap());
    let acl =
        |body: &mut Reader| (0..int(body)).map(|_| (int(body), text(body), text(body))).collect();
    let op = match code {
        1 | 19 | 21 => Op::Create {
            data: data(body),
            acl: acl(body),
            flags: int(body),
            ttl_ms: (code == 21).then(|| body.long().unwrap()),
        },
        2 => Op::Delete { version: int(body) },
        5 => Op::SetData { data: data(body), version: int(body) },
        7 => Op::SetAcl { acl: acl(body), version: int(body) },
        13 => Op::Check { version: int(body) },
        _ => panic!("the simulation's clients do not send op {code}"),
    };
    (path, op)
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

fn require(holds: bool, error: i32) -> Result<(), i32> {
    if holds { Ok(()) } else { Err(error) }
}

fn require_version(wanted: i32, actual: i32) -> Result<(), i32> {
    require(wanted == -1 || wanted == actual, BAD_VERSION)
}

fn expand(acl: Acl, writer: &Writer) -> Result<Acl, i32> {
    let mut expanded = Vec::new();
    for (permissions, scheme, id) in acl {
        if scheme == "auth" {
            require(!writer.digests.is_empty(), INVALID_ACL)?;
            expanded
                .extend(writer.digests.iter().map(|id| (permissions, "digest".into(), id.clone())));
        } else {
            expanded.push((permissions, scheme, id));
        }
    }
    Ok(expanded)
}

impl Tree {
    pub fn write(&mut self, writer: &Writer, code: i32, mut body: Reader) -> Answer {
        self.transaction += 1;
        if code != 14 {
            let (path, op) = parse(code, &mut body);
            return match self.perform(writer, path, op) {
                Ok(created) => Answer { created: Vec::from_iter(created), ..Answer::default() },
                Err(error) => Answer::error(error),
            };
        }
        let mut ops = Vec::new();
        while let (code, Ok(false), _) = (body.int().unwrap(), body.bool(), body.int()) {
            ops.push(parse(code, &mut body));
        }
        let count = ops.len();
        let mut copy = self.clone();
        let mut answer = Answer::default();
        for (place, (path, op)) in ops.into_iter().enumerate() {
            match copy.perform(writer, path, op) {
                Ok(created) => answer.created.extend(created),
                Err(error) => {
                    let later = vec![NOT_ATTEMPTED; count - place - 1];
                    let op_errors = [vec![0; place], vec![error], later].concat();
                    return Answer { op_errors, ..Answer::default() };
                }
            }
        }
        *self = copy;
        answer
    }

    pub fn children(&self, path: &str) -> usize {
        self.nodes.keys().filter(|other| parent(other) == path).count()
    }

    /// The root, whose path here is empty, lets anyone do anything.
    fn open(&self, writer: &Writer, path: &str, permission: i32) -> Result<Rc<Node>, i32> {
        if path.is_empty() {
            return Ok(Rc::default());
        }
        let node = self.nodes.get(path).ok_or(NO_NODE)?;
        let is_granted = node.acl.iter().any(|(permissions, scheme, id)| {
            permissions & permission != 0 && (scheme == "world" || writer.digests.contains(id))
        });
        require(is_granted, NO_AUTH).map(|()| node.clone())
    }

    fn change(&mut self, path: &str, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.nodes.get_mut(path) {
            change(Rc::make_mut(node));
        }
    }

    fn perform(
        &mut self,
        writer: &Writer,
        mut path: String,
        op: Op,
    ) -> Result<Option<String>, i32> {
        let transaction = self.transaction;
        match op {
            Op::Create { data, acl, flags, ttl_ms } => {
                require(ttl_ms.is_none() || writer.allows_ttl, UNIMPLEMENTED)?;
                let acl = expand(acl, writer)?;
                let above = self.open(writer, parent(&path), CREATE)?;
                if [2, 3, 6].contains(&flags) {
                    path += &format!("{:010}", above.children_created);
                }
                require(!self.nodes.contains_key(&path), NODE_EXISTS)?;
                require(above.owner == 0, EPHEMERAL_PARENT)?;
                let node = Node {
                    data,
                    acl,
                    owner: if [1, 3].contains(&flags) { writer.session } else { 0 },
                    ctime_ms: writer.time_ms,
                    mtime_ms: writer.time_ms,
                    transactions: [transaction; 3],
                    is_container: flags == 4,
                    ttl_ms,
                    ..Node::default()
                };
                self.nodes.insert(path.clone(), Rc::new(node));
                self.change(parent(&path), |above| above.children_created += 1);
                self.touch_parent(&path);
                return Ok(Some(path));
            }
            Op::Delete { version } => {
                self.open(writer, parent(&path), DELETE)?;
                require_version(version, self.nodes.get(&path).ok_or(NO_NODE)?.version)?;
                require(self.children(&path) == 0, NOT_EMPTY)?;
                self.remove(&path);
            }
            Op::SetData { data, version } => {
                require_version(version, self.open(writer, &path, WRITE)?.version)?;
                self.change(&path, |node| {
                    node.data = data;
                    node.version += 1;
                    node.mtime_ms = writer.time_ms;
                    node.transactions[1] = transaction;
                });
            }
            Op::SetAcl { acl, version } => {
                let acl = expand(acl, writer)?;
                require_version(version, self.open(writer, &path, ADMIN)?.aversion)?;
                self.change(&path, |node| {
                    node.acl = acl;
                    node.aversion += 1;
                });
            }
            Op::Check { version } => {
                require_version(version, self.open(writer, &path, READ)?.version)?;
            }
        }
        Ok(None)
    }

    fn touch_parent(&mut self, path: &str) {
        let transaction = self.transaction;
        self.change(parent(path), |above| {
            above.cversion += 1;
            above.transactions[2] = transaction;
        });
    }

    fn remove(&mut self, path: &str) {
        self.nodes.remove(path);
        self.touch_parent(path);
    }

    pub fn end_session(&mut self, session: i64) {
        self.transaction += 1;
        let owned = self.nodes.iter().filter(|(_, node)| node.owner == session);
        for path in owned.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.remove(&path);
        }
    }

    pub fn sweep(&mut self, path: &str, time_ms: i64) {
        let Some(node) = self.nodes.get(path) else { return };
        let has_outlived = node.ttl_ms.is_some_and(|ttl_ms| time_ms - node.mtime_ms > ttl_ms);
        let is_used_up = node.is_container && node.children_created > 0;
        if (has_outlived || is_used_up) && self.children(path) == 0 {
            self.transaction += 1;
            self.remove(path);
        }
    }
}
