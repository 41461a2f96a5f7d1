//! The floor: a server that only receives, syncs and answers. What it costs, every durable server
//! that speaks ZooKeeper's protocol must pay on the same machine.
//!
//! It has no tree, sessions, ACLs, checksums, snapshots, elections or metrics, and trusts its
//! clients. It answers a write only when a majority has synced it, and each client in order. One
//! thread does everything, and syncs whatever has arrived without waiting for more.

mod clients;
mod link;
mod log;
mod replication;
mod state;

use anyhow::Result;
use clap::Parser;
use clients::Clients;
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use replication::Replication;
use std::net::SocketAddr;
use std::path::PathBuf;

const LISTENER: Token = Token(usize::MAX);
/// The links to the other servers have the tokens from here on. Clients have those below.
const FIRST_PEER: usize = usize::MAX / 2;
const READ_BYTES: usize = 256 << 10;

#[derive(Parser)]
struct Cli {
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    log: PathBuf,
    /// Counted from 1. Server 1 leads.
    #[arg(long, default_value_t = 1)]
    id: u8,
    /// With this there are three servers, and the leader listens here for the other two.
    #[arg(long)]
    leader: Option<SocketAddr>,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let mut poll = Poll::new()?;
    let mut replication = Replication::join(cli.id, cli.leader, log::Log::create(&cli.log)?)?;
    for (peer, link) in replication.links.iter_mut().enumerate() {
        link.register(poll.registry(), Token(FIRST_PEER + peer))?;
    }
    let mut listener = TcpListener::bind(cli.listen)?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    println!("serving");

    let mut clients = Clients::new(cli.id);
    let mut events = Events::with_capacity(1024);
    let mut scratch = vec![0; READ_BYTES];
    loop {
        match poll.poll(&mut events, None) {
            // A profiler or a debugger that attaches interrupts the wait.
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            match event.token() {
                LISTENER => clients.accept(&listener, poll.registry())?,
                Token(peer @ FIRST_PEER..) => {
                    replication.receive(peer - FIRST_PEER, &mut scratch)?
                }
                Token(client) => {
                    clients.receive(client, event, &mut scratch, &mut replication.proposed)
                }
            }
        }
        // Replies that are ready go out before the sync, which blocks.
        replication.take_committed(|entry| clients.apply(entry));
        clients.flush();
        replication.send_and_sync()?;
        replication.take_committed(|entry| clients.apply(entry));
        clients.flush();
    }
}
