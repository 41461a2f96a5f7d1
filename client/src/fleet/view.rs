//! One moment of a set: its tree and its head, kept current by two watches.

use super::{Bodies, Head, Set, Tree, Write, acl, from_json};
use crate::zk::Acl;
use crate::{AtPath, Client, Error, IN_FLIGHT, Stat, Watches, optional};

const MAX_PASSES: usize = 200;

pub struct View {
    pub set: Set,
    pub tree: Tree,
    /// The default if the znode is absent or ignored.
    pub head: Head,
    pub head_stat: Option<Stat>,
    /// Why the head znode is ignored.
    pub distrust: Option<String>,
    /// Empty if the source is missing.
    pub source_acl: Vec<Acl>,
    /// The last write noticed since this was taken.
    pub newest: Option<Write>,
    /// The source's Stat when head was last judged; `None` if head is in doubt.
    judged: Option<Option<Stat>>,
}

impl View {
    pub fn new(set: Set) -> Self {
        Self {
            tree: Tree::new(set.source()),
            set,
            head: Head::default(),
            head_stat: None,
            distrust: None,
            source_acl: Vec::new(),
            newest: None,
            judged: None,
        }
    }

    pub async fn watch(&self, client: Client) -> Result<Watches, Error> {
        Watches::open(client, &[self.set.source(), &self.set.head()]).await
    }

    /// Reads until nothing moved during a pass: a multi is atomic, but reading a tree is not.
    pub async fn read(
        &mut self,
        watches: &mut Watches,
        out: &mut impl Bodies,
    ) -> Result<(), Error> {
        let client = watches.client().clone();
        // A server sends no event for a znode we may not read, nor for a new ACL. Where looking
        // at every Stat takes one round trip, that is done too.
        let mut thorough = self.tree.nodes().len() <= IN_FLIGHT;
        for _ in 0..MAX_PASSES {
            let hints = watches.take()?;
            if hints.everything || hints.paths.contains(&self.set.head()) {
                self.judged = None;
            }
            if hints.everything || (thorough && !hints.is_empty()) {
                self.tree.doubt_everything();
            }
            hints.paths.iter().for_each(|path| self.tree.doubt(path));
            thorough = false;
            self.tree.read(&client, out).await?;
            self.tree.take_newest().into_iter().for_each(|w| w.supersede(&mut self.newest));
            self.read_head(&client).await?;
            if watches.peek()?.is_empty() || self.outrun_writer(watches, out).await? {
                return Ok(());
            }
        }
        Err(Error::Restless(self.set.source().to_owned()))
    }

    /// A steady writer leaves no quiet pass. If it keeps to a few files, reading those at one
    /// instant is just as good. The hints stay, for the next read.
    async fn outrun_writer(
        &mut self,
        watches: &mut Watches,
        out: &mut impl Bodies,
    ) -> Result<bool, Error> {
        let busy = watches.peek()?.paths.clone();
        let read = self.tree.read_at_once(watches.client(), &busy, out).await?;
        self.tree.take_newest().into_iter().for_each(|write| write.supersede(&mut self.newest));
        let after = watches.peek()?;
        Ok(read && !after.everything && after.paths == busy)
    }

    async fn read_head(&mut self, client: &Client) -> Result<(), Error> {
        let root = self.tree.root_stat().copied();
        let seal = |stat: Option<Stat>| stat.map(|stat| (stat.mzxid, stat.aversion));
        if self.judged.is_some_and(|judged| seal(judged) == seal(root)) {
            return Ok(());
        }
        let (path, source) = (self.set.head(), self.set.source());
        let (data, head_acl, source_acl) =
            (client.get_data(&path), client.get_acl(&path), client.get_acl(source));
        let (data, head_acl) = (optional(data.await), optional(head_acl.await));
        let source_acl = optional(source_acl.await).at(source)?;
        let found = data.and_then(|data| Ok(data.zip(head_acl?))).at(&path)?;

        self.head_stat = found.as_ref().map(|((_, stat), _)| *stat);
        let verdict = match (&found, &source_acl) {
            (None, _) => Ok(Head::default()),
            (Some(_), None) => Err(Error::invalid(&path, "the source is missing")),
            (Some(((data, stat), (head_acl, _))), Some((source_acl, source_stat))) => {
                Write::of(stat, data).supersede(&mut self.newest);
                match acl::distrust((head_acl, stat), (source_acl, source_stat)) {
                    Some(reason) => Err(Error::invalid(&path, reason)),
                    None => from_json(&path, data),
                }
            }
        };
        self.distrust = verdict.as_ref().err().map(|error| format!("ignoring {error}"));
        self.head = verdict.unwrap_or_default();
        self.source_acl = source_acl.map(|(acl, _)| acl).unwrap_or_default();
        self.judged = Some(root);
        Ok(())
    }
}
