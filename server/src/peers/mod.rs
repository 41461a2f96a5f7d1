//! Connections between servers. Each begins with a `Hello` that says what it is for. Links are
//! then handed to the driver; questions and snapshots have connections of their own, so that they
//! never hold up Raft.

mod channel;
mod dial;
mod hello;
mod query;
mod transfer;

pub use hello::{BootstrapState, Rank};
pub use query::{Answer, Query};

use crate::clock::Throttle;
use crate::driver::Handle;
use crate::instance::Instance;
use anyhow::{Context, Result, anyhow, ensure};
use channel::Channel;
use hello::{Hello, Purpose};
use paddock_core::ids::ServerId;
use paddock_core::store::members::split_address;
use paddock_tls::HostCheck;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::timeout;

const MAX_CONNECTIONS: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Peers {
    handle: Handle,
    instance: Arc<Instance>,
    /// What this server answers until its replica has begun.
    standing: watch::Sender<BootstrapState>,
    complaints: Arc<Mutex<Throttle>>,
}

impl Peers {
    pub fn new(handle: Handle, instance: Arc<Instance>) -> Self {
        let standing = watch::Sender::new(BootstrapState::Preparing);
        Self { handle, instance, standing, complaints: Arc::default() }
    }

    pub fn set_bootstrap_state(&self, standing: BootstrapState) {
        self.standing.send_replace(standing);
    }

    pub async fn serve(self, listener: TcpListener) {
        let session = |tcp: TcpStream| {
            let peers = self.clone();
            async move {
                let Ok(address) = tcp.peer_addr() else { return };
                if let Err(error) = peers.answer(tcp).await {
                    peers.complain(format_args!("turned away a peer at {address}: {error:#}"));
                }
            }
        };
        paddock_telemetry::http::accept(listener, MAX_CONNECTIONS, session).await;
    }

    async fn answer(&self, tcp: TcpStream) -> Result<()> {
        let Some((channel, hello)) = timeout(HANDSHAKE_TIMEOUT, self.welcome(tcp)).await?? else {
            return Ok(());
        };
        match hello.purpose {
            Purpose::Link => self.link(hello.from, channel),
            Purpose::Snapshot { term } => self.take_snapshot(hello.from, term, channel).await,
            Purpose::Query(query) => self.answer_query(query, channel).await,
            Purpose::FetchSnapshot => {
                channel.send_file(self.instance.layout.open_snapshot()?).await
            }
        }
    }

    /// `None` if the caller has only to try again.
    async fn welcome(&self, tcp: TcpStream) -> Result<Option<(Channel, Hello)>> {
        let mut channel = Channel::accept(tcp, self.instance.peer_tls.as_ref()).await?;
        let heard = async {
            let Some(hello) = Hello::receive(&mut channel).await? else { return Ok(None) };
            let (own, begun, members) = (self.handle)
                .ask(|d| (Hello::of(d, 0, Purpose::Link), d.has_begun(), d.status().members()))
                .await?;
            if self
                .instance
                .peer_tls
                .as_ref()
                .is_some_and(|tls| tls.host_check == HostCheck::Verify)
            {
                let listed = members.iter().chain(&self.instance.config.replica.members);
                let mut hosts = listed.filter_map(|member| split_address(&member.peer));
                ensure!(
                    hosts.any(|(host, _)| channel.is_certified_for(host)),
                    "its certificate is not for the host of any member"
                );
            }
            hello.check_against(&own)?;
            Ok((begun || matches!(hello.purpose, Purpose::Query(_))).then_some(hello))
        };
        let heard: Result<Option<Hello>> = heard.await;
        let verdict = match &heard {
            Ok(None) => return Ok(None),
            Ok(Some(_)) => Ok(()),
            Err(error) => Err(error.to_string()),
        };
        let _ = channel.send(&verdict).await;
        Ok(heard?.map(|hello| (channel, hello)))
    }

    async fn open(&self, to: ServerId, purpose: Purpose) -> Result<Channel> {
        let (hello, members) =
            self.handle.ask(move |d| (Hello::of(d, to, purpose), d.status().members())).await?;
        // A server's own config comes first: it knows how to reach the others from here.
        let mut listed = self.instance.config.replica.members.iter().chain(&members);
        let peer = listed.find(|member| member.id == to).context("it is not a member")?;
        timeout(HANDSHAKE_TIMEOUT, self.greet(&peer.peer, &hello)).await?
    }

    async fn greet(&self, address: &str, hello: &Hello) -> Result<Channel> {
        let tcp = TcpStream::connect(address).await?;
        let refused = |why: &dyn std::fmt::Display| {
            self.complain(format_args!("cannot talk to server {} at {address}: {why}", hello.to));
            anyhow!("{why}")
        };
        let secured = Channel::connect(tcp, address, self.instance.peer_tls.as_ref()).await;
        let mut channel = secured.map_err(|error| refused(&error))?;
        hello.send(&mut channel).await?;
        let verdict: Result<(), String> = channel.receive(hello::MAX_BYTES).await?;
        verdict.map_err(|why| refused(&why.escape_debug()))?;
        Ok(channel)
    }

    fn link(&self, peer: ServerId, channel: Channel) -> Result<()> {
        let stream = channel.into_stream()?;
        self.handle.tell(move |driver| driver.add_link(peer, stream));
        Ok(())
    }

    fn complain(&self, complaint: std::fmt::Arguments) {
        if self.complaints.lock().is_ok_and(|mut gate| gate.admits(Duration::from_secs(10))) {
            tracing::warn!("{complaint}");
        }
    }
}
