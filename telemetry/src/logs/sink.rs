//! Writes log lines to standard error or to journald.
//!
//! Any write here can block indefinitely, so a daemon must go through the `Queue`.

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
/// A write of up to this size to a pipe is atomic, so lines from processes that share the pipe do
/// not interleave.
const PIPE_BUF_BYTES: usize = 4096;
const RETRY_DELAY: Duration = Duration::from_millis(10);

pub enum Sink {
    Stderr,
    Journal(UnixDatagram),
}

impl Sink {
    pub fn open() -> Self {
        // journald discards an empty entry, so sending one is a harmless test that it is listening.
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

    /// Most bytes of lines that may be joined into one write. journald needs a datagram for each
    /// entry.
    pub fn batch_bytes(&self) -> usize {
        match self {
            Self::Stderr => PIPE_BUF_BYTES,
            Self::Journal(_) => 0,
        }
    }

    pub fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        if let Self::Journal(socket) = self {
            return socket.send_to(bytes, JOURNAL_SOCKET).map(drop);
        }
        // This bypasses the lock of `io::Stderr`, which a stuck write would hold against every
        // other thread.
        while !bytes.is_empty() {
            match nix::unistd::write(io::stderr().as_fd(), bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => bytes = &bytes[written..],
                // The parent may have made a shared pipe non-blocking.
                Err(Errno::EAGAIN | Errno::EINTR) => std::thread::sleep(RETRY_DELAY),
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

/// A child inherits `JOURNAL_STREAM` even if its output is redirected, so the variable is compared
/// with the device and inode of standard error.
fn stderr_is_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr().as_fd())
        .map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    std::env::var("JOURNAL_STREAM").is_ok_and(|journal| Ok(journal) == stream)
}
