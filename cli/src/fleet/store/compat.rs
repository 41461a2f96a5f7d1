//! Keeps a CLI or steward of release 0.1 from running a rollout that it would get wrong: one with
//! gates or approvals, which it would skip, or a rollback, which it might undo.
//!
//! Agents of that release must still follow such a rollout, so head keeps its form, and only the
//! fields that agents ignore hold placeholders. The real values are in the `terms` znode, which is
//! written in the same multi. Three things then stop the old release:
//! - head says `paused`, so its steward leaves the rollout alone;
//! - nobody may join the lock that it uses, so its `rollout resume` fails;
//! - the bake never ends, so even a super-user, whom that ACL does not stop, admits no more hosts.

use anyhow::Result;
use paddock_client::fleet::{Head, Phase, Rollout, Set, from_json};
use paddock_client::zk::{Acl, Acls, Permission};
use paddock_client::{AtPath, Client, Stat, make_path, optional, path};

/// A hundred years.
const ENDLESS_BAKE_MS: u64 = 100 * 365 * 24 * 3600 * 1000;

/// The rollout in `head`, if the old release must be kept from it.
pub fn guarded_rollout(head: &Head) -> Option<&Rollout> {
    let Phase::Trial(rollout) = &head.phase else { return None };
    let is_guarded = rollout.terms.is_gated() || rollout.terms.is_rollback;
    if is_guarded { Some(rollout) } else { None }
}

/// What to store in the head znode.
pub fn with_placeholders(head: &Head) -> Head {
    let Some(rollout) = guarded_rollout(head) else { return head.clone() };
    let terms = Default::default();
    let stored = Rollout { paused: true, bake_ms: ENDLESS_BAKE_MS, terms, ..rollout.clone() };
    Head { phase: Phase::Trial(stored), ..head.clone() }
}

/// Puts the real values back into a head as it is stored. Returns `None` if head has changed since
/// it was read.
pub async fn without_placeholders(
    client: &Client,
    set: &Set,
    mut head: Head,
    head_stat: Option<Stat>,
) -> Result<Option<Head>> {
    let Phase::Trial(rollout) = &mut head.phase else { return Ok(Some(head)) };
    let Some(head_stat) = head_stat.filter(|_| rollout.bake_ms == ENDLESS_BAKE_MS) else {
        return Ok(Some(head));
    };
    let node = set.terms();
    let found = optional(client.get_data(&node).await).at(&node)?;
    let head_now = client.check_stat(&set.head()).await.at(&set.head())?;
    if head_now.map(|stat| stat.mzxid) != Some(head_stat.mzxid) {
        return Ok(None);
    }
    let real =
        found.and_then(|(data, stat)| Some((from_json::<Rollout>(&node, &data).ok()?, stat)));
    match real {
        Some((real, stat)) if real.revision == rollout.revision => {
            rollout.bake_ms = real.bake_ms;
            rollout.terms = real.terms;
            // The old release has written head since, and `rollout pause` is one way to do that.
            rollout.paused = real.paused || stat.mzxid != head_stat.mzxid;
        }
        _ => {
            rollout.paused = true;
            rollout.terms.pause_reason = Some(format!("{node} is lost, so it can only be aborted"));
        }
    }
    Ok(Some(head))
}

pub async fn is_old_lock_closed(client: &Client, set: &Set) -> Result<bool> {
    let lock = set.old_lock();
    let Some((acl, _)) = optional(client.get_acl(&lock).await).at(&lock)? else { return Ok(false) };
    Ok(!acl.iter().any(|entry| entry.permission().has(Permission::CREATE)))
}

/// ADMIN is taken away too, since the old steward would use it to open the lock again. A failure
/// is ignored, because the placeholders are enough for safety.
pub async fn close_old_lock(client: &Client, set: &Set, source_acl: &[Acl]) {
    let closed = |entry: &Acl| {
        let may_delete = entry.permission().has(Permission::DELETE);
        let delete = if may_delete { Permission::DELETE } else { Permission::NONE };
        Acl::new(Permission::READ | delete, entry.auth_id().clone())
    };
    let acl: Vec<_> = source_acl.iter().map(closed).collect();
    let _ = client.set_acl(&set.old_lock(), &acl, None).await;
}

/// Nobody may change a closed lock's ACL, so it is made anew. The caller must hold the set's lock.
pub async fn reopen_old_lock(client: &Client, set: &Set, source_acl: &[Acl]) -> Result<()> {
    let lock = set.old_lock();
    for name in client.list_children(&lock).await.at(&lock)? {
        optional(client.delete(&path::join(&lock, &name), None).await).at(&lock)?;
    }
    optional(client.delete(&lock, None).await).at(&lock)?;
    Ok(make_path(client, &lock, Acls::new(source_acl)).await?)
}
