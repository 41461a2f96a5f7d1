//! Connections between servers. Each begins with a `Hello` that says what it is for. Links are
//! then handed to the driver; questions and snapshots have connections of their own, so that they
//! never hold up Raft.

mod answer;
mod channel;
mod complaints;
mod dial;
mod hello;
mod history;
mod host_names;
mod query;
mod transfer;

pub use answer::{Answer, Query};

use crate::clock;
use crate::driver::{Handle, PeerInfo};
use crate::instance::Instance;
use anyhow::{Context, Result, anyhow, bail};
use channel::Channel;
use complaints::Complaints;
use hello::{Hello, Purpose};
use paddock_core::bootstrap::BootstrapState;
use paddock_core::clients::refusals::LoginMethod;
use paddock_core::ids::ServerId;
use paddock_core::links::NewLink;
use paddock_core::store::members::{Member, split_address};
use paddock_net::tls::HostCheck;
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
    bootstrap_state: watch::Sender<BootstrapState>,
    complaints: Arc<Mutex<Complaints>>,
    scans: query::Scans,
}

impl Peers {
    pub fn new(handle: Handle, instance: Arc<Instance>) -> Self {
        let bootstrap_state = watch::Sender::new(BootstrapState::Preparing);
        Self {
            handle,
            instance,
            bootstrap_state,
            complaints: Arc::default(),
            scans: query::Scans::default(),
        }
    }

    pub fn set_bootstrap_state(&self, bootstrap_state: BootstrapState) {
        self.bootstrap_state.send_replace(bootstrap_state);
    }

    pub async fn serve(self, listener: TcpListener) {
        let session = |tcp: TcpStream| {
            let peers = self.clone();
            async move {
                let Ok(address) = tcp.peer_addr() else { return };
                if let Err(error) = peers.answer(tcp).await {
                    // Without the port, which would make every call a new complaint.
                    let host = address.ip();
                    peers.complain(format_args!("turned away a peer at {host}: {error:#}"));
                }
            }
        };
        paddock_net::accept(listener, MAX_CONNECTIONS, session).await;
    }

    async fn answer(&self, tcp: TcpStream) -> Result<()> {
        let Some((channel, hello)) = timeout(HANDSHAKE_TIMEOUT, self.welcome(tcp)).await?? else {
            return Ok(());
        };
        match hello.purpose {
            Purpose::Link => self.link(hello.from, hello.from, &hello.caller, channel),
            Purpose::Snapshot { term } => self.receive_snapshot(hello.from, term, channel).await,
            Purpose::Query(query) => self.answer_query(query, channel).await,
            Purpose::FetchHistory { stream, after_index, through_index } => {
                self.send_history(stream, after_index, through_index, channel).await
            }
            Purpose::FetchSnapshot => {
                channel.send_file(self.instance.layout.open_snapshot()?).await
            }
        }
    }

    /// `None` if the caller has only to try again.
    async fn welcome(&self, tcp: TcpStream) -> Result<Option<(Channel, Hello)>> {
        let mut channel = self.accept(tcp).await?;
        let received = Hello::receive(&mut channel).await;
        let (own, has_started_replica, members) = (self.handle)
            .ask(|d| {
                (Hello::of(d, 0, Purpose::Link), d.has_started_replica(), d.status().members())
            })
            .await?;
        let checked = match received {
            Ok(None) => return Ok(None),
            Ok(Some(hello)) => {
                let certified = self.check_certificate(&channel, &hello, &members).await;
                certified.inspect_err(|_| self.count_failed_login()).and_then(|()| {
                    self.note_peer_info(hello.from, hello.caller);
                    hello.check_against(&own).map(|()| hello)
                })
            }
            Err(error) => Err(error),
        };
        let is_too_early =
            |hello: &Hello| !has_started_replica && !matches!(hello.purpose, Purpose::Query(_));
        if checked.as_ref().is_ok_and(is_too_early) {
            return Ok(None);
        }
        let verdict = checked.as_ref().map(drop).map_err(ToString::to_string);
        hello::send_verdict(&mut channel, verdict, &own.caller).await;
        Ok(Some((channel, checked?)))
    }

    async fn accept(&self, tcp: TcpStream) -> Result<Channel> {
        let tls = self.instance.peer_tls.as_ref();
        let channel = Channel::accept(tcp, tls).await.inspect_err(|error| {
            // Any other kind means that the caller has left.
            if error.kind() == std::io::ErrorKind::InvalidData {
                self.count_failed_login();
            }
        })?;
        if let Some(tls) = tls {
            channel.require_server(tls).inspect_err(|_| self.count_failed_login())?;
        }
        Ok(channel)
    }

    /// It is logged as a complaint.
    fn count_failed_login(&self) {
        self.instance.refusals.count_failed_logins(LoginMethod::Tls, 1);
    }

    /// The caller's certificate must be for the host of the very server that it claims to be.
    async fn check_certificate(
        &self,
        channel: &Channel,
        hello: &Hello,
        members: &[Member],
    ) -> Result<()> {
        let Some(tls) = &self.instance.peer_tls else { return Ok(()) };
        if tls.peers.caller == HostCheck::Skip || (tls.is_unified && channel.is_plain()) {
            return Ok(());
        }
        let id = hello.from;
        let listed = self.instance.config.replica.members.iter().chain(members);
        let claimed = listed.filter(|member| member.id == id);
        let hosts: Vec<_> = claimed.filter_map(|member| split_address(&member.peer)).collect();
        for (host, _) in &hosts {
            if channel.is_certified_for(host, tls.peers.lookups).await {
                return Ok(());
            }
        }
        match hosts.first() {
            Some((host, _)) => bail!(
                "it claims to be server {id}, but its certificate is not for {host}, that server's \
                 host"
            ),
            None => bail!("it claims to be server {id}, which is not a member; add it first"),
        }
    }

    fn note_peer_info(&self, peer: ServerId, peer_info: PeerInfo) {
        self.handle.tell(move |driver| {
            driver.known_peers.note(peer, peer_info, clock::steady_us());
        });
    }

    async fn open(&self, to: ServerId, purpose: Purpose) -> Result<Channel> {
        Ok(self.call(to, purpose).await?.0)
    }

    /// Also gives what the called server says of itself.
    async fn call(&self, to: ServerId, purpose: Purpose) -> Result<(Channel, PeerInfo)> {
        let (hello, members) =
            self.handle.ask(move |d| (Hello::of(d, to, purpose), d.status().members())).await?;
        // A server's own config comes first: it knows how to reach the others from here.
        let mut listed = self.instance.config.replica.members.iter().chain(&members);
        let peer = listed.find(|member| member.id == to).context("it is not a member")?;
        timeout(HANDSHAKE_TIMEOUT, self.shake_hands(&peer.peer, &hello)).await?
    }

    async fn shake_hands(&self, address: &str, hello: &Hello) -> Result<(Channel, PeerInfo)> {
        let tcp = TcpStream::connect(address).await?;
        let refused = |why: &dyn std::fmt::Display| {
            self.complain(format_args!("cannot talk to server {} at {address}: {why}", hello.to));
            anyhow!("{why}")
        };
        let secured = Channel::connect(tcp, address, self.instance.peer_tls.as_ref()).await;
        let mut channel = secured.map_err(|error| refused(&error))?;
        hello.send(&mut channel).await?;
        let (verdict, called) = hello::receive_verdict(&mut channel).await?;
        self.note_peer_info(hello.to, called);
        verdict.map_err(|why| refused(&why.escape_debug()))?;
        Ok((channel, called))
    }

    fn link(
        &self,
        peer: ServerId,
        dialled_by: ServerId,
        said: &PeerInfo,
        channel: Channel,
    ) -> Result<()> {
        let holder = channel.holder();
        let stream = channel.into_transport()?;
        let link = NewLink { peer, dialled_by, peer_newest_version: said.newest_version };
        self.handle.tell(move |driver| driver.add_link(link, stream, holder));
        Ok(())
    }

    fn complain(&self, complaint: std::fmt::Arguments) {
        let complaint = complaint.to_string();
        let now_us = clock::steady_us();
        if self.complaints.lock().is_ok_and(|mut recent| recent.allow(&complaint, now_us)) {
            tracing::warn!("{complaint}");
        }
    }
}
