//! The terminal's alternate screen, for a display that redraws itself.

use crate::output;
use anyhow::Result;
use nix::sys::termios::{self, LocalFlags, SetArg, Termios};
use std::io::{Read, stdin, stdout};

/// Rows and columns, for a terminal that does not report its size.
const DEFAULT_SIZE: (usize, usize) = (24, 80);
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Dropping it gives the terminal back as it was.
pub struct Screen {
    keyboard: Option<Termios>,
}

impl Screen {
    pub fn enter() -> Result<Self> {
        let screen = Self { keyboard: termios::tcgetattr(stdin()).ok() };
        if let Some(mut by_key) = screen.keyboard.clone() {
            by_key.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
            termios::tcsetattr(stdin(), SetArg::TCSANOW, &by_key)?;
        }
        output::raw(ENTER.as_bytes())?;
        Ok(screen)
    }

    pub fn rows(&self) -> usize {
        size().0
    }

    pub fn draw(&self, lines: Vec<String>) -> Result<()> {
        let (rows, columns) = size();
        let fit = |line: &String| {
            CLEAR_LINE.to_owned() + &output::shorten(&output::escape(line), columns - 1)
        };
        let text = lines.iter().take(rows).map(fit).collect::<Vec<_>>().join("\n");
        output::raw(format!("{HOME}{text}{CLEAR_BELOW}").as_bytes())
    }

    /// Returns when `q` is pressed.
    pub async fn quit_key(&self) {
        let (pressed, heard) = tokio::sync::oneshot::channel();
        // Not one of tokio's threads: the runtime would wait for its read before exiting.
        std::thread::spawn(move || {
            if stdin().lock().bytes().map_while(Result::ok).any(|key| key == b'q') {
                let _ = pressed.send(());
            }
        });
        if heard.await.is_err() {
            std::future::pending().await
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Some(keyboard) = &self.keyboard {
            let _ = termios::tcsetattr(stdin(), SetArg::TCSANOW, keyboard);
        }
        let _ = output::raw(LEAVE.as_bytes());
    }
}

/// Rows and columns.
fn size() -> (usize, usize) {
    let size = terminal_size::terminal_size_of(stdout());
    size.map_or(DEFAULT_SIZE, |(columns, rows)| (rows.0.into(), columns.0.into()))
}
