//! Sends systemd the server's readiness, status line and watchdog pings.
//!
//! Invariant: a ping is sent only after the driver has answered, so a stuck driver trips the
//! watchdog. `READY=1` means that the driver runs, and not that there is a quorum.

use crate::driver::Handle;
use anyhow::Result;
use sd_notify::{NotifyState, notify};
use std::time::Duration;

const NOTIFY_PERIOD: Duration = Duration::from_millis(500);

pub async fn report(handle: Handle) -> Result<()> {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return Ok(());
    }
    loop {
        let line = handle.ask(|driver| driver.status().summary()).await?;
        let _ =
            notify(false, &[NotifyState::Ready, NotifyState::Status(&line), NotifyState::Watchdog]);
        tokio::time::sleep(NOTIFY_PERIOD).await;
    }
}
