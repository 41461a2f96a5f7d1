//! What a job says about itself: to the agent, in metrics, in the log and in its status znode.

use crate::metrics::JobMetrics;
use crate::session::{Link, PAUSE_AFTER_LOSS};
use paddock_client::fleet::{SETS, Set, State, Status, acl, to_json};
use paddock_client::zk::{Acl, Acls, CreateMode, Permission};
use paddock_client::{AtPath, Client, Error, make_path, optional};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

/// A quick apply costs the servers one write, not two.
const QUICK_APPLY: Duration = Duration::from_millis(500);

#[derive(Clone, Default, PartialEq)]
pub struct Report {
    pub status: Status,
    /// While the job is busy, the time by which it must be done.
    pub due: Option<Instant>,
    /// `None` until the source was read; empty if it is missing.
    pub source_acl: Option<Vec<Acl>>,
}

pub struct Reporter {
    pub name: String,
    pub metrics: JobMetrics,
    pub sender: watch::Sender<Report>,
}

impl Reporter {
    pub fn state(&self) -> State {
        self.sender.borrow().status.state
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        let old = self.sender.borrow().status.clone();
        let mut new = old.clone();
        change(&mut new);
        self.log(&old, &new);
        self.metrics.show(&new);
        self.sender.send_modify(|report| report.status = new);
    }

    fn log(&self, old: &Status, new: &Status) {
        let (mirror, state) = (self.name.as_str(), new.state.name());
        if let Some(warning) = new.warning.as_ref().filter(|_| new.warning != old.warning) {
            warn!(mirror, "{warning}");
        }
        match (&new.error, new.on_disk) {
            _ if (old.state, &old.error) == (new.state, &new.error) => {}
            (Some(error), _) => warn!(mirror, "{mirror}: {state}: {error}"),
            (None, Some(label)) if new.in_sync() => {
                info!(mirror, trace = new.trace, "{mirror}: {state} at {label}")
            }
            (None, _) => debug!(mirror, "{state}"),
        }
    }
}

/// Keeps the host's status znode equal to the job's report, and writes only on a change.
pub async fn publish(set: Set, host: String, mut reports: watch::Receiver<Report>, mut link: Link) {
    let mut written: Option<(Status, Vec<Acl>)> = None;
    loop {
        let client = link.connected().await;
        let Report { status, source_acl, .. } = reports.borrow_and_update().clone();
        if status.state == State::Applying
            && matches!(timeout(QUICK_APPLY, reports.changed()).await, Ok(Ok(())))
        {
            continue;
        }
        let wanted = source_acl.map(|acl| (status, acl));
        if let Some((status, acl)) = wanted.as_ref().filter(|_| wanted != written) {
            let checked = written.as_ref().is_some_and(|(_, known)| known == acl);
            let result = write(&client, &set, &host, status, acl, checked).await;
            written = wanted.filter(|_| result.is_ok());
            match result {
                Err(error) if error.is_disconnect() => {
                    sleep(PAUSE_AFTER_LOSS).await;
                    continue;
                }
                // Where agents may not make a set's znodes, the first push does, and wakes the job.
                Err(error) => debug!("cannot write the status: {error}"),
                Ok(()) => {}
            }
        }
        tokio::select! {
            Ok(()) = reports.changed() => {}
            () = link.changed() => written = None,
        }
    }
}

/// With `checked`, the znode is known to have had the right ACL and other data.
async fn write(
    client: &Client,
    set: &Set,
    host: &str,
    status: &Status,
    source_acl: &[Acl],
    checked: bool,
) -> Result<(), Error> {
    let (path, data) = (set.status(host), to_json(status));
    if checked && optional(client.set_data(&path, &data, None).await).at(&path)?.is_some() {
        return Ok(());
    }
    let Some((found, _)) = optional(client.get_data(&path).await).at(&path)? else {
        let acl = status_acl(client, set, source_acl).await?;
        make_path(client, SETS, Acls::anyone_all()).await?;
        make_path(client, &set.statuses(), Acls::new(&acl)).await?;
        let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
        return client.create(&path, &data, &options).await.at(&path).map(drop);
    };
    if !source_acl.is_empty() {
        let acl = status_acl(client, set, source_acl).await?;
        if client.get_acl(&path).await.at(&path)?.0 != acl {
            client.set_acl(&path, &acl, None).await.at(&path)?;
        }
    }
    if found != data {
        client.set_data(&path, &data, None).await.at(&path)?;
    }
    Ok(())
}

/// An agent that cannot see all of the source's ACL copies what a push gave the status directory.
async fn status_acl(client: &Client, set: &Set, source_acl: &[Acl]) -> Result<Vec<Acl>, Error> {
    let (directory, public) = (set.statuses(), |acl| acl::allows_anyone(acl, Permission::READ));
    if source_acl.is_empty() {
        return Err(Error::invalid(set.source(), "it is missing"));
    }
    if public(source_acl) || !source_acl.iter().any(acl::is_masked) {
        return Ok(acl::for_status(source_acl));
    }
    let (acl, _) = client.get_acl(&directory).await.at(&directory)?;
    match acl::allows_anyone(&acl, Permission::READ) {
        true => Err(Error::invalid(&directory, "it is more readable than the source")),
        false => Ok(acl),
    }
}
