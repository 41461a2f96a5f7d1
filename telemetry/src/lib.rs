//! What the server, the agent and the CLI share: trace ids, span export, logs, a small HTTP server
//! and the reading of TOML files.

pub mod collector;
pub mod encoded;
pub mod export;
pub mod http;
pub mod ids;
pub mod logs;
pub mod toml_file;
