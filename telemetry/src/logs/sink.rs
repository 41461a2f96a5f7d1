//! Where log lines go. Every write here may wait for ever.

use super::journal;
use nix::errno::Errno;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;
use tracing::Level;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";
/// A pipe takes this much in one piece, so the lines of processes that share it are not mixed.
const PIPE_BUF: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_millis(10);

pub enum Sink {
    Stderr,
    Journal(UnixDatagram),
}

impl Sink {
    pub fn open() -> Self {
        // journald discards an empty entry, so sending one shows only that it listens.
        if stderr_is_journal()
            && let Ok(socket) = UnixDatagram::unbound()
            && socket.set_nonblocking(true).is_ok()
            && is_listening(socket.send_to(&[], JOURNAL_SOCKET))
            && socket.set_nonblocking(false).is_ok()
        {
            return Self::Journal(socket);
        }
        Self::Stderr
    }

    /// Up to how many bytes lines may be joined into one write.
    pub fn batch_bytes(&self) -> usize {
        match self {
            Self::Stderr => PIPE_BUF,
            Self::Journal(_) => 0,
        }
    }

    pub fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        if let Self::Journal(socket) = self {
            return socket.send_to(bytes, JOURNAL_SOCKET).map(drop);
        }
        // Not through `Stderr`, whose lock a stuck write would hold against every other thread.
        while !bytes.is_empty() {
            match nix::unistd::write(io::stderr().as_fd(), bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => bytes = &bytes[written..],
                // The parent may have made a shared pipe non-blocking.
                Err(Errno::EAGAIN | Errno::EINTR) => std::thread::sleep(RETRY_AFTER),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    pub fn report_dropped(&self, count: u64) -> io::Result<()> {
        let message = format!("dropped {count} log lines here, because the log was not being read");
        if let Self::Journal(_) = self {
            return self.write(&journal::entry(Level::WARN, &message));
        }
        let mut time = String::new();
        let _ = SystemTime.format_time(&mut Writer::new(&mut time));
        self.write(format!("{time}  WARN {message}\n").as_bytes())
    }
}

fn is_listening(sent: io::Result<usize>) -> bool {
    sent.err().is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// `JOURNAL_STREAM` is inherited by children whose output was redirected, so it is compared.
fn stderr_is_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr().as_fd())
        .map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|journal| Ok(journal) == stream)
}
