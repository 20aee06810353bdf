//! Gives the notifier what REST shows, so that a message and the dashboard agree.

use std::sync::Arc;

use cluster_tracker::ClusterId;
use clusterhub_core::{
    config::{Config, Mode},
    fleet::view::ClusterView,
};
use clusterhub_notifications::{Clusters, Hub, Notifier};
use jiff::Timestamp;

use crate::{handlers::AppState, history::History};

struct Known {
    state: Arc<AppState>,
    history: Arc<History>,
}

impl Clusters for Known {
    fn view(&self, id: &ClusterId) -> Option<ClusterView> {
        self.state.view(id)
    }

    fn planned_until(&self, id: &ClusterId) -> Option<Timestamp> {
        self.history.planned_until(id)
    }
}

/// None without `--notify-url-file`.
pub fn notifier(
    config: &Config,
    state: &Arc<AppState>,
    history: &Arc<History>,
) -> anyhow::Result<Option<Notifier>> {
    let Some(settings) = &config.notify else {
        return Ok(None);
    };
    let state_dir = match &config.mode {
        Mode::Standalone(standalone) => standalone.state_dir.as_deref(),
        Mode::Management(_) => None,
    };
    let hub = Hub {
        fleet: state.fleet.clone(),
        management: state.management.clone(),
        ownership: state.ownership.clone(),
        clusters: Box::new(Known {
            state: state.clone(),
            history: history.clone(),
        }),
    };
    Notifier::new(settings, hub, state_dir).map(Some)
}
