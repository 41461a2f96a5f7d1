//! The `reconfig` operation, and the one place that writes `/zookeeper/config`.

use super::Store;
use super::acl::Permission;
use super::members::{Member, MemberChange, MemberError, Members};
use super::write::Transaction;
use crate::ids::ServerId;
use crate::wire::jute::{Put, Reader};
use crate::wire::reply::Status;
use crate::wire::{ErrorCode, path};

impl Store {
    /// Asked before a `reconfig` is logged, since only a running server knows who is `live`. Any
    /// other fault in the request is left for apply to report.
    pub fn admit_reconfig(&self, body: &[u8], voters: &[ServerId], live: &[ServerId]) -> Status {
        match self.reconfigured(Reader(body)) {
            Ok(members) => ErrorCode::NewConfigNoQuorum.unless(members.can_replace(voters, live)),
            Err(_) => Ok(()),
        }
    }

    fn reconfigured(&self, mut body: Reader) -> Result<Members, ErrorCode> {
        let joining = body.text()?;
        let leaving = body.text()?;
        let replacement = body.text()?;
        let expected_version = body.long()?;
        let state = &self.state;
        ErrorCode::ReconfigDisabled.unless(state.settings.reconfig)?;
        ErrorCode::Unimplemented.unless(!state.members.is_standalone())?;
        ErrorCode::BadVersion.unless([-1, state.members.version.0].contains(&expected_version))?;

        let change = match replacement.trim() {
            "" => parse_members(&joining).zip(items(&leaving).map(|id| id.parse().ok()).collect()),
            all => parse_members(all).zip(Some(state.members.iter().map(|m| m.id).collect())),
        };
        let (joining, leaving) = change.ok_or(ErrorCode::BadArguments)?;
        let members = (state.members.changed(&MemberChange { joining, leaving }))
            .map_err(|_: MemberError| ErrorCode::BadArguments)?;
        let seen = members.voters().filter(|&id| self.origin(id).boot > 0).count();
        ErrorCode::NewConfigNoQuorum.unless(seen * 2 >= members.voters().count())?;
        Ok(members)
    }
}

impl Transaction<'_> {
    pub fn reconfig(&mut self, body: Reader) -> Status {
        let members = self.store.reconfigured(body)?;
        let id = self.open(path::CONFIG, Permission::Write)?;
        self.set_members(members);
        let node = &self.store.tree[id];
        self.effects.reply.put_nullable_bytes(node.content.data());
        node.stat().put(&mut self.effects.reply);
        Ok(())
    }

    pub fn set_members(&mut self, mut members: Members) {
        members.version = self.zxid;
        if let Some(id) = self.store.tree.find(path::CONFIG) {
            self.replace_data(id, path::CONFIG, Some(members.text().as_bytes()), -1);
        }
        self.store.state.members = members;
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

fn parse_members(list: &str) -> Option<Vec<Member>> {
    items(list)
        .filter(|item| !item.starts_with("version="))
        .map(|item| item.split_once('=').and_then(|(key, value)| Member::parse(key, value)))
        .collect()
}
