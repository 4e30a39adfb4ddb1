//! The `kafka` receiver: one member of the consumer group for each topic, and one
//! [`Shard`](spanway_model::Shard) for each partition.
//!
//! What must stay true:
//! - An offset is committed only when every span before it is delivered, or parked in a state that
//!   the state topic holds.
//! - The commit names that state, so the two change as one, and only for the partition's owner.
//! - A piece of state is deleted only after a commit that does not need it.
//!
//! `docs/kafka.md` gives the format.

mod config;
#[cfg(feature = "kafka")]
mod member;
#[cfg(feature = "kafka")]
mod owned;
#[cfg(feature = "kafka")]
mod partition;
#[cfg(any(test, feature = "kafka"))]
mod pointer;
#[cfg(feature = "kafka")]
mod state;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use spanway_model::{NewShard, Signal};
use spanway_settings::kafka::{Cluster, check_topic};
use tokio::sync::oneshot;

pub use self::config::Config;

/// Checked, and not connected yet.
pub struct Receiver {
    pub description: String,
    members: Vec<Reading>,
}

/// Reads one topic, on the calling thread, until it is stopped.
type Reading = Arc<dyn Fn(Stop) + Send + Sync>;

/// Once set, the time by which to have handed the partitions over.
type Stop = Arc<OnceLock<Instant>>;

pub struct Running {
    stop: Stop,
    /// Each closes when its thread ends.
    ends: Vec<oneshot::Receiver<()>>,
}

impl Receiver {
    pub fn new(
        id: &str,
        config: &Config,
        cluster: &Cluster,
        signals: &[Signal],
        new_shard: &NewShard,
    ) -> anyhow::Result<Self> {
        config.check()?;
        let (mut members, mut topics) = (Vec::new(), Vec::new());
        for signal in Signal::ALL.into_iter().filter(|signal| signals.contains(signal)) {
            for topic in config.topics(signal) {
                check_topic(&format!("{}.topics", signal.name()), &topic)?;
                anyhow::ensure!(!topics.contains(&topic), "{topic} is the topic of two signals");
                let subscription =
                    Subscription { receiver: id, config, cluster, signal, topic: &topic, new_shard };
                members.push(subscription.member()?);
                topics.push(topic);
            }
        }
        let (topics, brokers) = (topics.join(" and "), cluster.brokers());
        Ok(Self { description: format!("{topics} at {brokers} in the group {}", &*config.group_id), members })
    }

    pub fn start(&self) -> Running {
        let stop = Stop::default();
        let start = |member: &Reading| {
            let ((alive, end), member, stop) = (oneshot::channel::<()>(), member.clone(), stop.clone());
            let thread = std::thread::Builder::new().name("kafka".into()).spawn(move || {
                member(stop);
                drop(alive);
            });
            thread
                .inspect_err(|error| tracing::error!("cannot read {}: {error}", self.description))
                .ok()
                .map(|_| end)
        };
        Running { ends: self.members.iter().filter_map(start).collect(), stop }
    }
}

impl Running {
    /// Commits what is delivered by `deadline`, and leaves the group.
    pub async fn stop(self, deadline: Instant) {
        let _ = self.stop.set(deadline);
        for end in self.ends {
            let _ = end.await;
        }
    }
}

#[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "the settings are read all the same"))]
struct Subscription<'a> {
    receiver: &'a str,
    config: &'a Config,
    cluster: &'a Cluster,
    signal: Signal,
    topic: &'a str,
    new_shard: &'a NewShard,
}

impl Subscription<'_> {
    #[cfg(feature = "kafka")]
    fn member(&self) -> anyhow::Result<Reading> {
        let member = Arc::new(member::Member::new(self)?);
        Ok(Arc::new(move |stop| member.run(&stop)))
    }

    #[cfg(not(feature = "kafka"))]
    fn member(&self) -> anyhow::Result<Reading> {
        anyhow::bail!(spanway_settings::kafka::NOT_BUILT)
    }
}
