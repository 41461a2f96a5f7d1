//! Looks up the paths of many pipelined requests together, before the first of them is handled.
//!
//! A lookup spends most of its time on cache misses, and the misses of many lookups can overlap. Each
//! result is only a `Guess`: the tree may change before its request's turn.

use super::index::{Guess, LOOKAHEAD_COUNT};
use super::tree::Tree;
use crate::wire::jute::Reader;

#[derive(Default)]
pub(crate) struct Lookahead {
    guesses: [Guess; LOOKAHEAD_COUNT],
    unused: std::ops::Range<usize>,
}

impl Lookahead {
    /// Replaces the unused guesses with those for the first few of these requests.
    pub(crate) fn guess_first<'a>(&mut self, tree: &Tree, bodies: impl Iterator<Item = &'a [u8]>) {
        let paths = bodies.map(|body| Reader(body).bytes().unwrap_or_default());
        self.unused = 0..tree.guess(paths, &mut self.guesses);
    }

    /// Returns the guess for one request. `bodies` are those of that request and the ones after it.
    #[inline]
    pub(crate) fn next<'a>(
        &mut self,
        tree: &Tree,
        bodies: impl Iterator<Item = &'a [u8]>,
    ) -> Guess {
        if self.unused.is_empty() {
            self.guess_first(tree, bodies);
        }
        self.unused.next().map_or(Guess::default(), |place| self.guesses[place])
    }

    /// The guesses that `next` would return without another lookup.
    pub(crate) fn unused(&self) -> &[Guess] {
        &self.guesses[self.unused.clone()]
    }

    /// `count` must be at most the length of `unused`.
    pub(crate) fn skip(&mut self, count: usize) {
        self.unused.start += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Zxid;
    use crate::store::acl::AclId;
    use crate::store::node::{Metadata, Node, NodeId};
    use crate::wire::jute::Put;
    use crate::wire::path;

    const PATHS: [&str; 10] = ["", "/", "//", "/a", "/b", "/a/", "/a/a", "/a/b", "/b/a", "/a/a/a"];

    fn guess_all(tree: &Tree) -> Vec<Guess> {
        let bodies = PATHS.map(|path| {
            let mut body = Vec::new();
            body.put_bytes(path.as_bytes());
            body
        });
        let mut lookahead = Lookahead::default();
        lookahead.guess_first(tree, bodies.iter().map(Vec::as_slice));
        lookahead.unused().to_vec()
    }

    fn create_or_delete(tree: &mut Tree, path: &str) {
        let Some((parent, name)) = path::split(path).filter(|(_, name)| !name.is_empty()) else {
            return;
        };
        match (tree.find(path), tree.find(parent)) {
            (Some(id), _) if tree[id].children().is_empty() => drop(tree.remove(id)),
            (None, Some(parent)) => {
                let metadata = Metadata::new(AclId::OPEN, Zxid(1), 0);
                tree.insert(parent, Node::new(name.as_bytes(), None, Zxid(1), metadata));
            }
            _ => {}
        }
    }

    #[test]
    fn no_guess_changes_what_is_found_although_nodes_go_and_their_ids_are_reused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut tree = Tree::default();
        for _ in 0..500 {
            let stale = guess_all(&tree);
            for _ in 0..random.usize(..4) {
                create_or_delete(&mut tree, random.choice(PATHS).unwrap());
            }
            for path in PATHS {
                assert!(stale.iter().all(|&one| tree.find_guessed(path, one) == tree.find(path)));
            }
        }
    }

    #[test]
    fn a_fresh_guess_is_right() {
        let mut tree = Tree::default();
        PATHS.iter().for_each(|path| create_or_delete(&mut tree, path));
        for (path, guess) in PATHS.into_iter().zip(guess_all(&tree)) {
            if let Some(id) = tree.find(path).filter(|&id| id != NodeId::ROOT) {
                assert_eq!(tree.confirm(path.as_bytes(), guess), Some(id), "{path}");
            }
        }
    }
}
