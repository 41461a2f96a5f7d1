//! The tokens by which the driver's poll tells its sources apart.

use mio::Token;

/// The poll token of a link is this value plus the peer's id. Lower tokens are clients' slots.
pub(super) const FIRST_LINK: usize = 1 << 32;
pub(super) const MAILBOX: Token = Token(usize::MAX);
pub(super) const LISTENER: Token = Token(usize::MAX - 1);
