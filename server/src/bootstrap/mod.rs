//! How a server comes by its first state: from its disk, by starting a cluster, or by joining one.

mod seed;

use crate::disk::{self, Log, Stored};
use crate::driver::{Driver, Handle};
use crate::import;
use crate::instance::Instance;
use crate::peers::{Answer, Peers, Query};
use anyhow::Result;
use paddock_core::bootstrap::{BootstrapState, Step, Survey};
use paddock_core::consensus::{HardState, Recovered};
use paddock_core::format::handshake;
use paddock_core::ids::ServerId;
use paddock_core::replica::Image;
use seed::Seed;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;

const ROUND: Duration = Duration::from_millis(50);
const WAIT_FOR_ALL: Duration = Duration::from_secs(3);

struct Beginning {
    image: Image,
    recovered: Recovered,
    log: Log,
}

impl Beginning {
    /// With `first` as the cluster's first state; without, to join in `term`.
    fn write(instance: &Instance, mut first: Option<Image>, term: u64) -> Result<Self> {
        if let Some(directory) = seed::zookeeper_directory(instance)? {
            import::write_record(&instance.layout.snapshots, &directory)?;
        }
        let joining = first.is_none();
        let hard_state =
            HardState { term, vote: joining.then(|| instance.id()), commit: 0, joining };
        let log = Log::create(instance.layout.clone(), instance.id(), hard_state, first.as_mut())?;
        let _ = std::fs::remove_file(instance.layout.seed());
        let recovered = Recovered { hard_state, entries: Vec::new() };
        Ok(Self { image: first.unwrap_or_default(), recovered, log })
    }

    fn bootstrap(instance: &Instance, seed: Option<Seed>) -> Result<Self> {
        let (image, story) = seed.map(|seed| (seed.image, seed.story)).unzip();
        let image = image.unwrap_or_default().bootstrap(&instance.members());
        let znodes = image.store.tree.node_count();
        let zxid = image.store.state.last_zxid;
        let beginning = Self::write(instance, Some(image), 1)?;
        if let Some(story) = story {
            tracing::info!(znodes, %zxid, "{story}");
        }
        Ok(beginning)
    }

    fn begin(self, driver: &mut Driver) -> Result<()> {
        driver.begin(self.image, self.recovered, self.log)
    }
}

fn voters(instance: &Instance) -> Vec<ServerId> {
    instance.members().iter().filter(|member| !member.observer).map(|member| member.id).collect()
}

/// Begins the replica if that needs no other server.
pub fn begin_alone(driver: &mut Driver) -> Result<()> {
    let instance = driver.instance.clone();
    let stored = disk::recover(&instance.layout)?;
    instance.layout.remove_unfinished()?;
    if let Some(Stored { image, log: recovered, files }) = stored {
        if let Some(directory) = seed::zookeeper_directory(&instance)? {
            import::check_not_run_since(&instance.layout.snapshots, &directory)?;
        }
        let log = Log::reopen(instance.layout.clone(), instance.id(), files, recovered.hard_state)?;
        Beginning { image, recovered, log }.begin(driver)
    } else if voters(&instance) == [instance.id()] {
        Beginning::bootstrap(&instance, seed::load(&instance)?)?.begin(driver)
    } else {
        Ok(())
    }
}

/// Asks the peers until it is clear whether to start a cluster or to join one, and does so.
pub async fn begin_with_peers(
    instance: Arc<Instance>,
    peers: &Peers,
    handle: &Handle,
) -> Result<()> {
    tracing::info!("this server has no data yet, and is asking its peers");
    let me = instance.id();
    let voters = voters(&instance);
    let roles: BTreeMap<_, _> = instance.members().iter().map(|m| (m.id, m.observer)).collect();
    let members_hash = handshake::members_hash(&Vec::from_iter(roles.clone()));
    let mut own = BootstrapState::Preparing;
    let mut seed = None;
    let mut prepared = Instant::now();
    let beginning = loop {
        let others = roles.keys().copied().filter(|&id| id != me).collect();
        let state = |(id, report)| match report {
            Answer::BootstrapState(state) => Some((id, state)),
            _ => None,
        };
        let answers = peers.ask(others, &Query::BootstrapState).await;
        let answers: Vec<_> = answers.into_iter().filter_map(state).collect();
        let has_waited = prepared.elapsed() > WAIT_FOR_ALL;
        let instance = instance.clone();
        match (Survey {
            me,
            voters: &voters,
            own: &own,
            peers: &answers,
            has_waited,
            waits_for_all_voters: instance.config.wait_for_all_voters,
        })
        .next_step()
        {
            Step::Wait => tokio::time::sleep(ROUND).await,
            Step::Prepare => {
                seed = spawn_blocking(move || seed::load(&instance)).await??;
                own = BootstrapState::Empty {
                    members_hash,
                    seed: seed.as_ref().map(|seed| seed.rank),
                };
                peers.set_bootstrap_state(own.clone());
                prepared = Instant::now();
            }
            Step::Bootstrap => {
                // Nobody else may start one while this one writes.
                peers.set_bootstrap_state(BootstrapState::Preparing);
                break spawn_blocking(move || Beginning::bootstrap(&instance, seed));
            }
            Step::Copy(peer) => match peers.fetch_snapshot(peer).await {
                Ok(image) if image.position.index == 1 && image.position.includes(me) => {
                    break spawn_blocking(move || Beginning::write(&instance, Some(image), 1));
                }
                _ => tokio::time::sleep(ROUND).await,
            },
            Step::Join { term } => {
                tracing::info!("joining the cluster that the peers have");
                break spawn_blocking(move || Beginning::write(&instance, None, term));
            }
        }
    };
    let beginning = beginning.await??;
    handle.ask(|driver| beginning.begin(driver)).await?
}
