//! Reads a `setWatches` request, in which a client that has reconnected lists its watches.

use super::Op;
use super::jute::{Malformed, Reader};
use crate::ids::Zxid;

/// The lists of paths, in their order on the wire.
#[derive(Clone, Copy)]
pub(crate) enum WatchList {
    Data,
    /// Watches set by `exists` on nodes that were missing.
    Exists,
    Child,
    Persistent,
    Recursive,
}

/// A place in the request's body. It borrows nothing, so a long request can be read in parts.
#[derive(Clone, Copy)]
pub(crate) struct WatchCursor {
    /// The last transaction that the client has seen.
    pub(crate) seen: Zxid,
    offset: usize,
    list: WatchList,
    paths_left_in_list: i32,
    later_lists: &'static [WatchList],
}

impl WatchCursor {
    /// Checks the whole body, so that nothing is done for a malformed request.
    pub(crate) fn start(op: Op, body: &[u8]) -> Result<Self, Malformed> {
        use WatchList::{Child, Data, Exists, Persistent, Recursive};
        let later_lists: &[WatchList] = if op == Op::SetWatches {
            &[Data, Exists, Child]
        } else {
            &[Data, Exists, Child, Persistent, Recursive]
        };
        let seen = Zxid(Reader(body).long()?);
        let offset = size_of::<i64>();
        let start = Self { seen, offset, list: Data, paths_left_in_list: 0, later_lists };
        let mut checked = start;
        while checked.next(body)?.is_some() {}
        Ok(start)
    }

    /// Returns the next path and its list. `body` must be the one that `start` was given.
    pub(crate) fn next<'a>(
        &mut self,
        body: &'a [u8],
    ) -> Result<Option<(WatchList, &'a [u8])>, Malformed> {
        let mut rest = Reader(body.get(self.offset..).ok_or(Malformed)?);
        while self.paths_left_in_list <= 0 {
            let Some(&list) = self.later_lists.split_off_first() else { return Ok(None) };
            self.list = list;
            self.paths_left_in_list = rest.int()?;
        }
        let path = rest.bytes()?;
        self.paths_left_in_list -= 1;
        self.offset = body.len() - rest.0.len();
        Ok(Some((self.list, path)))
    }
}
