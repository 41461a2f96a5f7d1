//! Runs the scripts in `scenarios/clients`. The script plays the sockets, the clock and the log of
//! one `Clients` and its `Store`.
//!
//! `Command` lists the commands. `NAME: REQUEST` makes the client with that name send one of the
//! requests in `scripts::requests`. A write waits in the outbox until `apply`. At the end of each
//! block the clients read their sockets, and what they get is printed, client by client.

mod client;
mod log;
mod pipelining;

use super::CloseReason;
use super::connection::Phase;
use super::{ClientSettings, Clients};
use crate::ids::MILLISECOND_US;
use crate::scripts::requests::Request;
use crate::scripts::{self, Result};
use crate::store::acl::Scheme;
use client::Client;
use log::Log;
use std::collections::BTreeMap;

#[derive(goldenscript::Command)]
enum Command {
    /// `settings [budget_bytes=N] [require=SCHEME] [read_only_mode=true]`
    Settings {
        #[arg(key)]
        budget_bytes: Option<usize>,
        #[arg(key)]
        require: Option<Scheme>,
        #[arg(key, optional)]
        read_only_mode: bool,
    },
    /// `sessions NAME...` gives each of these clients a session, and prints nothing.
    Sessions(Vec<String>),
    /// `NAME: connect` opens a socket and sends nothing.
    Connect,
    /// `NAME: handshake [timeout_ms=N] [wrong_password=true] [read_only=true]` connects and asks
    /// for a session. A client that has had one asks to resume it.
    Handshake {
        #[arg(key)]
        timeout_ms: Option<i32>,
        #[arg(key, optional)]
        wrong_password: bool,
        #[arg(key, optional)]
        read_only: bool,
    },
    /// `NAME: disconnect`
    Disconnect,
    /// `NAME: stop_reading` leaves the client's output with the server.
    StopReading,
    /// `NAME: resume_reading`
    ResumeReading,
    /// `NAME: status` prints how many of its requests have started, and why it is paused.
    Status,
    /// `forward [lost=true]` sends the outbox's unsent batches to the log.
    Forward(#[arg(key = "lost", optional)] bool),
    /// `resend` tells the outbox that the leader has changed.
    Resend,
    /// `apply` forwards what is unsent, and applies the log.
    Apply,
    /// `lease age_ms=N` sets the age of the server's lease, which is otherwise 0.
    Lease(#[arg(key = "age_ms")] u64),
    /// `sweep [after_ms=N]` advances the clock, and runs the periodic check of all connections.
    Sweep(#[arg(key = "after_ms", optional)] u64),
    /// `driver_behind` says that sockets have had to wait for the driver until now.
    DriverBehind,
    #[command(other)]
    Request(goldenscript::Command),
}

const DEFAULT_TIMEOUT_MS: i32 = 10_000;

struct Server {
    clients: Clients,
    log: Log,
    by_name: BTreeMap<String, Client>,
}

impl Default for Server {
    fn default() -> Self {
        let mut clients = Clients::new(ClientSettings::default(), [0; 32], false);
        let log = Log::open(&mut clients);
        Self { clients, log, by_name: BTreeMap::new() }
    }
}

impl goldenscript::Runner for Server {
    type Command = Command;

    fn run(&mut self, command: &Command, context: &goldenscript::Context) -> Result<String> {
        let name = context.prefix.as_deref().ok_or("this command needs `NAME:` before it");
        match *command {
            Command::Settings { budget_bytes, require, read_only_mode } => {
                let mut settings = ClientSettings { read_only_mode, ..ClientSettings::default() };
                settings.budget_bytes = budget_bytes.unwrap_or(settings.budget_bytes);
                settings.auth.required_schemes.extend(require);
                self.clients.set_settings(settings, false);
            }
            Command::Sessions(ref names) => {
                for name in names {
                    self.connect(name).send_handshake(DEFAULT_TIMEOUT_MS, false);
                    self.write_socket(name);
                }
                self.log.apply(&mut self.clients)?;
                self.serve_sockets()?;
            }
            Command::Connect => _ = self.connect(name?),
            Command::Handshake { timeout_ms, wrong_password, read_only } => {
                let client = self.connect(name?);
                if wrong_password {
                    client.grant.password[0] ^= 1;
                }
                client.send_handshake(timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS), read_only);
                self.write_socket(name?);
            }
            Command::Disconnect => self.disconnect(name?),
            Command::StopReading => self.client(name?).is_reading = false,
            Command::ResumeReading => self.client(name?).is_reading = true,
            Command::Status => return self.status(name?),
            Command::Forward(is_lost) => return self.log.forward(&mut self.clients, is_lost),
            Command::Resend => self.clients.outbox.resend(),
            Command::Apply => return self.log.apply(&mut self.clients),
            Command::Lease(age_ms) => self.log.lease_age_us = age_ms * MILLISECOND_US,
            Command::Sweep(after_ms) => {
                self.log.now.steady_us += after_ms * MILLISECOND_US;
                self.clients.close_stale(self.log.context());
            }
            Command::DriverBehind => self.clients.handle_driver_behind(self.log.now),
            Command::Request(ref raw) => {
                self.client(name?).send_request(&Request::try_from(raw)?);
                self.write_socket(name?);
            }
        }
        Ok(String::new())
    }

    fn end_block(&mut self, _: &goldenscript::Block) -> Result<String> {
        self.serve_sockets()
    }
}

impl Server {
    fn client(&mut self, name: &str) -> &mut Client {
        self.by_name.get_mut(name).unwrap_or_else(|| panic!("{name} has never connected"))
    }

    fn connect(&mut self, name: &str) -> &mut Client {
        let id = self.clients.handle_connect(([192, 0, 2, 1], 1).into(), self.log.now);
        let client = self.by_name.entry(name.to_owned()).or_default();
        client.connect(id);
        client
    }

    fn disconnect(&mut self, name: &str) {
        if let Some(id) = self.client(name).socket.take() {
            self.clients.handle_disconnect(id, self.log.context());
        }
    }

    fn status(&mut self, name: &str) -> Result<String> {
        let id = self.client(name).socket.ok_or("the client is not connected")?;
        let connection = self.clients.at(id.slot);
        // The first frame that it received was the handshake.
        let started = connection.received - 1;
        let pause = match connection.pause {
            Some(pause) => format!("paused for {pause:?}").to_lowercase(),
            None => "not paused".to_owned(),
        };
        Ok(format!("requests started: {started}, {pause}"))
    }

    /// Does the driver's work until no socket moves, and returns what the clients got.
    fn serve_sockets(&mut self) -> Result<String> {
        let names: Vec<_> = self.by_name.keys().cloned().collect();
        let mut has_moved = true;
        while has_moved {
            has_moved = false;
            self.clients.uncork(self.log.now);
            self.clients.resume_waiting(self.log.context());
            for name in &names {
                has_moved |= self.write_socket(name);
                has_moved |= self.read_socket(name)?;
                has_moved |= self.close_if_finished(name);
            }
        }
        let mut output = String::new();
        for (name, client) in &mut self.by_name {
            output.extend(client.lines.drain(..).map(|line| format!("{name}: {line}\n")));
        }
        Ok(output)
    }

    /// Gives the server as much of the client's bytes as it takes. Returns whether it took any.
    fn write_socket(&mut self, name: &str) -> bool {
        let Some(id) = self.client(name).socket else { return false };
        let mut has_taken = false;
        loop {
            let allowance = self.clients.input_allowance(id);
            let unsent = &mut self.client(name).unsent;
            let bytes: Vec<_> = unsent.drain(..allowance.min(unsent.len())).collect();
            if bytes.is_empty() {
                return has_taken;
            }
            self.clients.handle_input(id, &bytes, self.log.context());
            has_taken = true;
        }
    }

    /// Gives the client the server's next bytes. Returns whether there were any.
    fn read_socket(&mut self, name: &str) -> Result<bool> {
        let Client { socket: Some(id), is_reading: true, .. } = *self.client(name) else {
            return Ok(false);
        };
        let bytes = self.clients.output(id).to_vec();
        if !bytes.is_empty() {
            self.client(name).receive(&bytes)?;
            self.clients.handle_sent(id, bytes.len(), self.log.context());
        }
        Ok(!bytes.is_empty())
    }

    fn close_if_finished(&mut self, name: &str) -> bool {
        let Some(id) = self.client(name).socket else { return false };
        if !self.clients.is_finished(id) {
            return false;
        }
        if let Phase::Finishing(reason) | Phase::Closed(reason) = self.clients.at(id.slot).phase {
            self.client(name)
                .lines
                .push(format!("closed: {}", CloseReason::NAMES[reason as usize]));
        }
        self.disconnect(name);
        true
    }
}

#[test]
fn scripts_give_their_expected_output() {
    scripts::run_all::<Server>("clients");
}
