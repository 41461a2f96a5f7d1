//! Tells systemd how the server is. The watchdog is fed only when the driver has answered.

use crate::driver::Handle;
use anyhow::Result;
use sd_notify::{NotifyState, notify};
use std::time::Duration;

pub async fn report(handle: Handle) -> Result<()> {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return Ok(());
    }
    loop {
        let line = handle.ask(|driver| driver.status().summary()).await?;
        let _ =
            notify(false, &[NotifyState::Ready, NotifyState::Status(&line), NotifyState::Watchdog]);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
