//! The accept loops of a TCP listener. Each bounds its connections, and queues none.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

const RETRY_DELAY: Duration = Duration::from_millis(100);

/// Runs `session` for each connection, at most `limit` at a time. One past the limit is closed.
pub async fn accept<S, F>(listener: TcpListener, limit: usize, session: S)
where
    S: Fn(TcpStream) -> F,
    F: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(limit));
    loop {
        let stream = next_connection(&listener).await;
        if let Ok(slot) = slots.clone().try_acquire_owned() {
            let session = session(stream);
            tokio::spawn(async move {
                session.await;
                drop(slot);
            });
        }
    }
}

/// Runs `authenticate` for each connection, and then the session that it returns, if any.
///
/// At most `limit` connections are unauthenticated. One more closes the oldest of them, so idle
/// strangers cannot keep a client out. Sessions are never closed here: the caller bounds them.
pub async fn accept_authenticated<A, F, S>(listener: TcpListener, limit: usize, authenticate: A)
where
    A: Fn(TcpStream) -> F,
    F: Future<Output = Option<S>> + Send + 'static,
    S: Future<Output = ()> + Send + 'static,
{
    let mut unauthenticated = VecDeque::<JoinHandle<()>>::new();
    loop {
        let authenticating = authenticate(next_connection(&listener).await);
        unauthenticated.retain(|task| !task.is_finished());
        if unauthenticated.len() >= limit
            && let Some(oldest) = unauthenticated.pop_front()
        {
            oldest.abort();
        }
        unauthenticated.push_back(tokio::spawn(async move {
            if let Some(session) = authenticating.await {
                tokio::spawn(session);
            }
        }));
        // Otherwise a burst could push a connection out before it has been read once.
        tokio::task::yield_now().await;
    }
}

async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            // Out of file descriptors: retrying at once would spin.
            Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
    }
}

#[test]
fn the_oldest_idle_stranger_makes_room_and_a_session_stays() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    const LIMIT: usize = 4;
    let echo_after_one_byte = |mut stream: TcpStream| async move {
        stream.read_u8().await.ok()?;
        Some(async move {
            let (mut reader, mut writer) = stream.split();
            let _ = tokio::io::copy(&mut reader, &mut writer).await;
        })
    };
    let scenario = async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        tokio::spawn(accept_authenticated(listener, LIMIT, echo_after_one_byte));
        let mut early = TcpStream::connect(address).await?;
        early.write_all(&[0, 1]).await?;
        assert_eq!(early.read_u8().await?, 1);
        let mut strangers = Vec::new();
        for _ in 0..LIMIT {
            strangers.push(TcpStream::connect(address).await?);
        }
        let mut late = TcpStream::connect(address).await?;
        late.write_all(&[0, 2]).await?;
        assert_eq!(late.read_u8().await?, 2);
        assert_eq!(strangers[0].read(&mut [0]).await?, 0);
        early.write_all(&[3]).await?;
        assert_eq!(early.read_u8().await?, 3);
        std::io::Result::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let bounded = async { tokio::time::timeout(Duration::from_secs(60), scenario).await };
    runtime.block_on(bounded).unwrap().unwrap();
}
