//! Between servers, messages are lost, late and duplicated. A client's connection keeps its order,
//! as TCP does, and may go silent for good.

use crate::server::Input;
use crate::world::{Event, World};
use paddock_core::ids::{ConnectionId, MILLISECOND_US, ServerId};
use paddock_core::replica::PeerMessage;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Network {
    /// From and to; the other way may still work.
    pub blocked: BTreeSet<(ServerId, ServerId)>,
    /// The chance that a message is lost, and as much again that it is doubled or late.
    pub mischief: f64,
}

pub struct Pipe {
    pub client: usize,
    pub server: ServerId,
    pub boot: u32,
    /// While the server has it open.
    pub connection: Option<ConnectionId>,
    pub is_cut: bool,
    /// Each way takes the same time throughout, which keeps the order.
    pub delay_us: u64,
}

impl World {
    pub fn send_to_peer(&mut self, from: ServerId, to: ServerId, message: PeerMessage) {
        let mischief = self.network.mischief;
        if self.network.blocked.contains(&(from, to)) || self.dice.f64() < mischief {
            return;
        }
        for _ in 0..1 + u8::from(self.dice.f64() < mischief) {
            let is_late = self.dice.f64() < mischief;
            let delay_us = if is_late { self.dice.u64(..800 * MILLISECOND_US) } else { 300 };
            self.tell(to, delay_us, Input::Message(from, message.clone()));
        }
    }

    pub fn connect(&mut self, client: usize, server: ServerId) -> usize {
        let (boot, delay_us) = (self.servers[server as usize].boot, self.dice.u64(100..3000));
        self.pipes.push(Pipe { client, server, boot, connection: None, is_cut: false, delay_us });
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
