//! Tells a webhook of outages, for those who run no Prometheus.
//!
//! The leader compares the fleet with the `record` of what it has told. It stores each message in that
//! record together with the news that the message tells, and the `sender` removes it once the receiver
//! has taken it. So a restart or a new leader neither loses nor repeats one.

mod composer;
mod message;
mod plan;
mod receiver;
mod record;
mod sender;
mod store;

use std::{path::Path, sync::Arc, time::Duration};

use cluster_tracker::ClusterId;
use clusterhub_core::{
    config::NotifyConfig,
    fleet::{Fleet, view::ClusterView},
    management::Management,
    replicas::Ownership,
};
use composer::Composer;
use jiff::Timestamp;
use receiver::Receiver;
use sender::Sender;
use store::Store;
use tokio_util::sync::CancellationToken;

/// What the hub knows of any cluster, whichever replica tracks it.
pub trait Clusters: Send + Sync {
    fn view(&self, id: &ClusterId) -> Option<ClusterView>;

    /// When planned downtime last excused the cluster's present outage.
    fn planned_until(&self, id: &ClusterId) -> Option<Timestamp>;
}

/// The parts of the hub that the notifier reads.
pub struct Hub {
    pub fleet: Arc<Fleet>,
    pub management: Option<Arc<Management>>,
    pub ownership: Arc<Ownership>,
    pub clusters: Box<dyn Clusters>,
}

impl Hub {
    fn leads(&self) -> bool {
        self.ownership.leads() && self.ownership.may_write()
    }
}

pub struct Notifier {
    hub: Hub,
    store: Store,
    receiver: Receiver,
    after: Duration,
}

impl Notifier {
    /// Fails if the URL or the stored record cannot be read.
    pub fn new(config: &NotifyConfig, hub: Hub, state_dir: Option<&Path>) -> anyhow::Result<Self> {
        let store = match &hub.management {
            Some(management) => Store::in_config_map(management),
            None => Store::standalone(state_dir)?,
        };
        Ok(Self {
            receiver: Receiver::new(&config.url_file)?,
            after: config.after,
            hub,
            store,
        })
    }

    /// After `stop`, this still finishes a message that is being sent.
    pub async fn run(self, stop: CancellationToken) {
        let tick = (self.after / 20).clamp(Duration::from_millis(100), Duration::from_secs(5));
        let composing = Composer::new(&self.hub, &self.store, self.after).run(tick);
        let sending = Sender::new(&self.hub, &self.store, &self.receiver).run(tick, &stop);
        tokio::join!(stop.run_until_cancelled(composing), sending);
    }
}
