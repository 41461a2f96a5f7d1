//! The accept loop of a TCP listener. A connection past the limit is closed at once, not queued.

use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Runs `session` for each connection, at most `limit` at a time.
pub async fn accept<S, F>(listener: TcpListener, limit: usize, session: S)
where
    S: Fn(tokio::net::TcpStream) -> F,
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(limit));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors: retrying at once would spin.
            tokio::time::sleep(RETRY_DELAY).await;
            continue;
        };
        if let Ok(slot) = slots.clone().try_acquire_owned() {
            let session = session(stream);
            tokio::spawn(async move {
                session.await;
                drop(slot);
            });
        }
    }
}
