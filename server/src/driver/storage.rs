//! Connects the replica to the disk: queues its `DiskTask`s with the `Writer`, and passes each
//! `DiskEvent` back to it.
//!
//! Invariant: tasks reach the writer in the order in which the replica issued them.

use super::{Driver, new_replica};
use crate::clock;
use crate::disk::{DiskEvent, DiskJob, Log, Writer};
use anyhow::Result;
use paddock_core::clients::CloseReason;
use paddock_core::consensus::Recovered;
use paddock_core::ids::ServerId;
use paddock_core::replica::{DiskTask, Image};
use std::sync::Arc;
use std::time::Duration;
use tempfile::TempPath;

/// How long a stop waits for the history to be written. The next start replays what is missing.
const HISTORY_STOP_TIMEOUT: Duration = Duration::from_millis(500);

impl Driver {
    /// Replaces the placeholder replica with one built from `image` and `recovered`, which must be
    /// what `log` holds. Clients that connected to the placeholder are disconnected.
    pub fn start_replica(&mut self, image: Image, recovered: Recovered, log: Log) -> Result<()> {
        self.replica.clients_mut().0.close_all(CloseReason::NotServing);
        // One send closes only so many sockets, and the new replica will use their slots again.
        self.sockets.send(&mut self.replica);
        while self.sockets.has_output() {
            self.sockets.send(&mut self.replica);
        }
        let log_end = recovered.entries.last().map_or(image.position.index, |last| last.index);
        let history = Some(self.instance.history.start(log_end)?);
        self.replica = new_replica(self.replica.settings().clone(), image, recovered, history)?;
        let handle = self.handle();
        let on_event = move |event| handle.tell(|driver| driver.handle_disk_event(event));
        self.writer = Some(Writer::new(self.instance.layout.clone(), log, Arc::new(on_event)));
        Ok(())
    }

    /// Whether `start_replica` has been called.
    pub fn has_started_replica(&self) -> bool {
        self.writer.is_some()
    }

    /// Offers the replica a snapshot from the leader. `file` must be the synced file that holds
    /// `image`.
    ///
    /// Returns the image that is no longer needed: the old state if the snapshot was accepted, or
    /// else the offered one. Freeing it is slow, so the caller should drop it on another thread.
    pub fn install_snapshot(
        &mut self,
        from: ServerId,
        term: u64,
        image: Image,
        file: TempPath,
    ) -> Image {
        let index = image.position.index;
        let (is_accepted, unused_image) = self.replica.handle_snapshot(from, term, image);
        if is_accepted {
            tracing::info!(peer = from, index, "caught up by a snapshot from server {from}");
            self.incoming_snapshot = Some((file, index));
            self.write_to_disk();
        }
        unused_image
    }

    pub(super) fn has_snapshot_work(&self) -> bool {
        let has_room = self.writer.as_ref().is_some_and(Writer::has_room_for_block);
        has_room && self.replica.has_snapshot_part()
    }

    pub(super) fn write_to_disk(&mut self) {
        let tasks = self.replica.output.disk.drain(..);
        let Some(writer) = &mut self.writer else { return };
        for task in tasks {
            match (task, &mut self.incoming_snapshot) {
                (DiskTask::Append(write), _) => writer.append(write),
                (DiskTask::SetVersion(version), _) => writer.set_version(version),
                (DiskTask::Trim { through_index }, _) => writer.trim(through_index),
                (DiskTask::Read { index, term }, _) => writer.read(index, term),
                (DiskTask::Install, incoming_snapshot) => {
                    if let Some((file, index)) = incoming_snapshot.take() {
                        writer.install(file, index);
                    }
                }
            }
        }
        // Only one block is encoded in each iteration, so that a snapshot delays no request for
        // long.
        if writer.has_room_for_block()
            && let Some(part) = self.replica.poll_snapshot_part()
            && let Err(error) = writer.save(part)
        {
            self.fail(error);
        }
    }

    /// Writes everything that is queued and closes the log, for a clean stop. Blocks on the disk.
    pub(super) fn finish_log(&mut self) -> Result<()> {
        self.replica.write_commit_index();
        self.write_to_disk();
        while let Some(job) = self.poll_disk_job() {
            self.handle_disk_job_done(job.run()?);
        }
        let closed = self.writer.as_mut().map_or(Ok(()), Writer::close);
        if let Some(mark) = self.replica.flush_history() {
            self.instance.history.wait_for(mark, HISTORY_STOP_TIMEOUT);
        }
        closed
    }

    pub(super) fn has_append_queued(&self) -> bool {
        self.writer.as_ref().is_some_and(Writer::has_append_queued)
    }

    pub(super) fn poll_disk_job(&mut self) -> Option<DiskJob> {
        self.writer.as_mut()?.poll_job()
    }

    pub(super) fn handle_disk_job_done(&mut self, (log, event): (Log, Option<DiskEvent>)) {
        if let Some(writer) = &mut self.writer {
            writer.handle_job_done(log);
        }
        if let Some(event) = event {
            self.handle_disk_event(event);
        }
    }

    fn handle_disk_event(&mut self, event: DiskEvent) {
        match event {
            DiskEvent::Synced { number, took } => {
                let now = clock::now();
                self.replica.handle_time(now);
                self.replica.handle_synced(number);
                // Followers wait for a leader's announcement, so it does not wait for an iteration.
                self.links.send(&mut self.replica);
                self.busy_poll.handle_sync();
                self.metrics.count_sync(took, now);
            }
            DiskEvent::BlockTaken => {
                if let Some(writer) = &mut self.writer {
                    writer.handle_block_taken();
                }
            }
            DiskEvent::SnapshotWritten { file, index } => {
                if let Some(writer) = &mut self.writer {
                    writer.publish_snapshot(file, index);
                }
            }
            DiskEvent::SnapshotSaved { index } => {
                self.replica.handle_snapshot_saved(index);
                self.metrics.snapshots.inc();
                self.waiters.handle_snapshot_saved(index);
            }
            DiskEvent::VersionSaved(version) => self.replica.handle_version_saved(version),
            DiskEvent::LogRead { index, entries } => self.replica.handle_log_read(index, entries),
            DiskEvent::Failed(error) => self.fail(error),
        }
    }
}
