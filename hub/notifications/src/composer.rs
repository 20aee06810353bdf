//! Finds the news, and puts its messages into the outbox.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cluster_tracker::{ClusterId, State};
use clusterhub_core::{
    clock,
    fleet::{excuses::OwnFault, view::ClusterView},
    workload_cluster::key_of,
};
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    Hub,
    message::{self, Label},
    plan::{self, Gathering, News},
    record::{Digest, Record},
    store::Store,
};

pub struct Composer<'a> {
    hub: &'a Hub,
    store: &'a Store,
    after: Duration,
    gathering: Gathering,
    /// This replica's own fault, as it was last told.
    told_fault: Option<OwnFault>,
}

impl<'a> Composer<'a> {
    pub fn new(hub: &'a Hub, store: &'a Store, after: Duration) -> Self {
        Self {
            hub,
            store,
            after,
            gathering: Gathering::new(after),
            told_fault: None,
        }
    }

    pub async fn run(mut self, tick: Duration) {
        let mut has_warned = false;
        loop {
            sleep(tick).await;
            let composed = self.compose().await;
            if let Err(error) = &composed
                && !has_warned
            {
                tracing::warn!(error = format!("{error:#}"), "cannot store notifications");
            }
            has_warned = composed.is_err();
        }
    }

    async fn compose(&mut self) -> anyhow::Result<()> {
        self.tell_own_fault().await?;
        let management = self.hub.management.as_deref();
        let knows_fleet = management.is_none_or(|one| one.workload_clusters.state().is_synced());
        if self.hub.leads() && knows_fleet {
            let store = self.store;
            store.update(|record| self.tell_of_clusters(record)).await?;
        }
        Ok(())
    }

    /// Each replica tells of its own, since one that has lost its way out is not the leader.
    async fn tell_own_fault(&mut self) -> anyhow::Result<()> {
        let fault = self.hub.fleet.directory.excuses.latest_fault();
        let is_news = |fault: &OwnFault| {
            let end = fault.ended.unwrap_or_else(clock::now);
            end >= fault.noticed + self.after && self.told_fault.as_ref() != Some(fault)
        };
        if let Some(fault) = fault.filter(is_news) {
            let body = message::of_own_fault(&self.hub.fleet.replica, &fault);
            if self.store.update(|record| record.queue(body)).await? {
                self.told_fault = Some(fault);
            }
        }
        Ok(())
    }

    fn tell_of_clusters(&mut self, record: &mut Record) {
        let now = clock::now();
        let mut all = BTreeMap::<News, Vec<ClusterView>>::new();
        let mut watched = BTreeSet::new();
        for id in self.ids() {
            let digest = Digest::of(&id);
            let told = record.told(&digest);
            if told.is_none() && self.is_healthy(&id) {
                continue;
            }
            let Some(view) = self.hub.clusters.view(&id) else {
                continue;
            };
            // As with an alert, trouble that outlasts a suspension is told again.
            if view.state != State::Suspended {
                watched.insert(digest);
            }
            // The replica's message about itself covers these.
            if self.hub.fleet.directory.excuses.of(&id).is_some() {
                continue;
            }
            let planned_until = || self.hub.clusters.planned_until(&id);
            if let Some(news) = plan::news(&view, told, self.after, now, planned_until) {
                all.entry(news).or_default().push(view);
            }
        }
        record.keep_only(&watched);
        self.gathering.keep_due(&mut all, now);
        for (news, views) in all {
            if !record.has_room() {
                return;
            }
            record.queue(self.message(news, &views));
            for view in views {
                let trouble = match news {
                    News::Began(trouble) => Some(trouble),
                    News::Returned => None,
                };
                record.set_told(Digest::of(&view.id), trouble);
            }
        }
    }

    /// From the cache, which is complete a moment before the directory is.
    fn ids(&self) -> Vec<ClusterId> {
        let Some(management) = &self.hub.management else {
            return self.hub.fleet.directory.ids();
        };
        let mut ids = Vec::new();
        management.workload_clusters.for_each(|key, cluster| {
            if !management.is_foreign(cluster.status.hub.as_deref()) {
                ids.push(ClusterId::new(key.namespace(), key.name()));
            }
        });
        ids
    }

    /// Far cheaper than a view.
    fn is_healthy(&self, id: &ClusterId) -> bool {
        let state = match (self.hub.fleet.directory.tracked(id), &self.hub.management) {
            (Some(cluster), _) => Some(cluster.health().state),
            (None, Some(management)) => {
                let stored = management.workload_clusters.get(&key_of(id));
                stored.and_then(|stored| stored.state())
            }
            (None, None) => None,
        };
        state == Some(State::Healthy)
    }

    /// Of the labels that the clusters share, the message names the one that the fewest others have.
    fn message(&self, news: News, views: &[ClusterView]) -> Value {
        let common = message::common_labels(views);
        let mut totals: Vec<(Label, usize)> = common.into_iter().map(|label| (label, 0)).collect();
        let fleet = if totals.is_empty() {
            Vec::new()
        } else {
            self.ids()
        };
        for view in fleet.iter().filter_map(|id| self.hub.clusters.view(id)) {
            for ((key, value), total) in &mut totals {
                *total += usize::from(view.labels.get(*key) == Some(value));
            }
        }
        let shared = totals.into_iter().min_by_key(|(_, total)| *total);
        message::of_clusters(news, views, shared)
    }
}
