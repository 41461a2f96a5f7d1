//! The connections between servers, as TCP has them: bytes arrive in order or not at all, after a
//! delay, and no faster than the bandwidth. A cut holds them back until it heals, and buffers on
//! the way have no limit. A client's connection may also go silent for good.

use crate::server::Input;
use crate::world::{Event, World};
use paddock_core::format::ClusterVersion;
use paddock_core::format::link::{FrameKind, take_frame};
use paddock_core::ids::{ConnectionId, MILLISECOND_US, SECOND_US, ServerId};
use paddock_core::links::NewLink;
use std::collections::BTreeSet;

const HANDSHAKE_TIMEOUT_US: u64 = 2 * SECOND_US;
/// The longest wait for a lost packet to be sent again.
const RETRANSMIT_US: u64 = 800 * MILLISECOND_US;

pub struct Network {
    /// From and to; the other way may still work.
    pub blocked: BTreeSet<(ServerId, ServerId)>,
    /// The chance that a packet is late. A tenth as often, its connection is reset instead.
    pub mischief: f64,
    /// One way.
    pub delay_us: u64,
    pub bytes_per_second: u64,
    pub wires: Vec<Wire>,
    pub carried_bytes: u64,
}

impl Network {
    pub fn new() -> Self {
        Self {
            blocked: BTreeSet::new(),
            mischief: 0.0,
            delay_us: 300,
            bytes_per_second: 1_000_000_000,
            wires: Vec::new(),
            carried_bytes: 0,
        }
    }
}

/// One connection between two servers. The first end dialled.
pub struct Wire {
    ends: [End; 2],
    is_answered: bool,
}

struct End {
    server: ServerId,
    boot: u32,
    is_closed: bool,
    /// These three are about what this end sends.
    held: Vec<Packet>,
    busy_until_us: u64,
    last_arrival_us: u64,
}

pub enum Packet {
    Hello { oldest: ClusterVersion, newest: ClusterVersion },
    Accept { newest: ClusterVersion },
    Bytes(Vec<u8>),
    Close,
}

/// A client's connection.
pub struct Pipe {
    pub client: usize,
    pub server: ServerId,
    pub boot: u32,
    /// While the server has it open.
    pub connection: Option<ConnectionId>,
    /// The same, but kept after it has closed.
    pub known_as: ConnectionId,
    pub is_cut: bool,
    /// Each way takes the same time throughout, which keeps the order.
    pub delay_us: u64,
}

impl World {
    pub fn dial(&mut self, from: ServerId, to: ServerId) {
        let end = |server: ServerId| End {
            server,
            boot: self.servers[server as usize].boot,
            is_closed: false,
            held: Vec::new(),
            // TCP's own handshake comes first.
            busy_until_us: self.now_us + 2 * self.network.delay_us,
            last_arrival_us: 0,
        };
        let wire = Wire { ends: [end(from), end(to)], is_answered: false };
        self.network.wires.push(wire);
        let wire = self.network.wires.len() - 1;
        let oldest = self.replica(from).store().state.version;
        let newest = self.replica(from).settings().newest_version;
        self.send_packet(wire, 0, Packet::Hello { oldest, newest });
        self.tell(from, HANDSHAKE_TIMEOUT_US, Input::DialTimeout(wire));
    }

    fn send_packet(&mut self, wire: usize, side: usize, packet: Packet) {
        let network = &mut self.network;
        let ends = &mut network.wires[wire].ends;
        if network.blocked.contains(&(ends[side].server, ends[1 - side].server)) {
            return ends[side].held.push(packet);
        }
        let bytes = if let Packet::Bytes(bytes) = &packet { bytes.len() as u64 } else { 0 };
        network.carried_bytes += bytes;
        let is_late = network.mischief > 0.0 && self.rng.f64() < network.mischief;
        let late_us = if is_late { self.rng.u64(..RETRANSMIT_US) } else { 0 };
        let end = &mut ends[side];
        end.busy_until_us =
            end.busy_until_us.max(self.now_us) + bytes * SECOND_US / network.bytes_per_second;
        end.last_arrival_us =
            end.last_arrival_us.max(end.busy_until_us + network.delay_us + late_us);
        let delay_us = end.last_arrival_us - self.now_us;
        if is_late && self.rng.u8(..10) == 0 {
            self.after(delay_us, Event::Packet { wire, side, packet: Packet::Close });
            self.after(delay_us, Event::Packet { wire, side: 1 - side, packet: Packet::Close });
        } else {
            self.after(delay_us, Event::Packet { wire, side: 1 - side, packet });
        }
    }

    /// Sends what cuts that have now healed were holding back.
    pub fn set_blocked(&mut self, blocked: BTreeSet<(ServerId, ServerId)>) {
        self.network.blocked = blocked;
        for wire in 0..self.network.wires.len() {
            for side in 0..2 {
                for packet in std::mem::take(&mut self.network.wires[wire].ends[side].held) {
                    self.send_packet(wire, side, packet);
                }
            }
        }
    }

    pub fn deliver_packet(&mut self, wire: usize, side: usize, packet: Packet) {
        let End { server: id, boot, is_closed, .. } = self.network.wires[wire].ends[side];
        let server = &self.servers[id as usize];
        if is_closed || !server.has_power {
            return;
        }
        if server.boot == boot && server.replica.is_some() {
            self.handle_input(id, boot, Input::Packet { wire, side, packet });
        } else {
            self.close_wire(wire, side);
        }
    }

    pub fn close_wire(&mut self, wire: usize, side: usize) {
        if !std::mem::replace(&mut self.network.wires[wire].ends[side].is_closed, true) {
            self.send_packet(wire, side, Packet::Close);
        }
    }

    pub fn handle_packet(&mut self, wire: usize, side: usize, packet: Packet) {
        let ends = &self.network.wires[wire].ends;
        let id = ends[side].server;
        let peer = ends[1 - side].server;
        if ends[side].is_closed {
            return;
        }
        let is_link = self.servers[id as usize].sockets.get(&peer) == Some(&(wire, side));
        match packet {
            Packet::Hello { oldest, newest } => {
                let own_oldest = self.replica(id).store().state.version;
                let own_newest = self.replica(id).settings().newest_version;
                if oldest.max(own_oldest) > newest.min(own_newest) {
                    self.close_wire(wire, side);
                    let too_old = if newest < own_newest { peer } else { id };
                    return self.after(SECOND_US, Event::Upgrade(too_old));
                }
                self.send_packet(wire, side, Packet::Accept { newest: own_newest });
                self.offer_link(wire, side, newest);
            }
            Packet::Accept { newest } => {
                self.end_dial(wire);
                self.offer_link(wire, side, newest);
            }
            Packet::Bytes(bytes) if is_link => self.replica(id).handle_link_input(peer, &bytes),
            Packet::Bytes(_) => {}
            Packet::Close => {
                self.network.wires[wire].ends[side].is_closed = true;
                if side == 0 {
                    self.end_dial(wire);
                }
                if is_link {
                    self.replica(id).handle_link_closed(peer);
                }
            }
        }
    }

    pub fn handle_dial_timeout(&mut self, wire: usize) {
        if !self.network.wires[wire].is_answered {
            self.end_dial(wire);
            self.close_wire(wire, 0);
        }
    }

    fn end_dial(&mut self, wire: usize) {
        let wire = &mut self.network.wires[wire];
        let [caller, called] = wire.ends.each_ref().map(|end| end.server);
        if !std::mem::replace(&mut wire.is_answered, true) {
            self.replica(caller).handle_dial_ended(called);
        }
    }

    fn offer_link(&mut self, wire: usize, side: usize, peer_newest_version: ClusterVersion) {
        let servers = self.network.wires[wire].ends.each_ref().map(|end| end.server);
        let id = servers[side];
        let peer = servers[1 - side];
        let link = NewLink { peer, dialled_by: servers[0], peer_newest_version };
        let unwanted = if self.replica(id).handle_new_link(link) {
            self.servers[id as usize].sockets.insert(peer, (wire, side))
        } else {
            Some((wire, side))
        };
        if let Some((wire, side)) = unwanted {
            self.close_wire(wire, side);
        }
    }

    /// Writes to the server's links, and closes those that it has given up.
    pub fn send_to_peers(&mut self, id: ServerId) {
        for (peer, (wire, side)) in self.servers[id as usize].sockets.clone() {
            if !self.replica(id).links().is_up(peer) {
                self.servers[id as usize].sockets.remove(&peer);
                self.close_wire(wire, side);
            }
            loop {
                let bytes = self.replica(id).link_output(peer).to_vec();
                if bytes.is_empty() {
                    break;
                }
                self.replica(id).handle_link_sent(peer, bytes.len());
                let mut frames = &bytes[..];
                while let Some((kind, _)) = take_frame(&mut frames).unwrap() {
                    if kind != FrameKind::Message {
                        self.checks.check_written_version(ClusterVersion::V2);
                    }
                    if kind == FrameKind::Fragment {
                        self.count("fragments");
                    }
                }
                self.send_packet(wire, side, Packet::Bytes(bytes));
            }
        }
    }

    pub fn connect(&mut self, client: usize, server: ServerId) -> usize {
        let delay_us = self.rng.u64(100..3000);
        self.pipes.push(Pipe {
            client,
            server,
            boot: self.servers[server as usize].boot,
            connection: None,
            known_as: ConnectionId::default(),
            is_cut: false,
            delay_us,
        });
        let pipe = self.pipes.len() - 1;
        match self.servers[server as usize].replica {
            Some(_) => self.tell(server, delay_us, Input::Connect(pipe)),
            None => self.send_to_client(pipe, Vec::new()),
        }
        pipe
    }

    /// No bytes is a close.
    pub fn send_to_server(&mut self, pipe: usize, bytes: Vec<u8>) {
        let Pipe { server: id, boot, delay_us, is_cut, .. } = self.pipes[pipe];
        if !is_cut {
            self.after(delay_us, Event::Server { id, boot, input: Input::Bytes(pipe, bytes) });
        }
    }

    pub fn send_to_client(&mut self, pipe: usize, bytes: Vec<u8>) {
        if !self.pipes[pipe].is_cut {
            self.after(self.pipes[pipe].delay_us, Event::Reply { pipe, bytes });
        }
    }
}
