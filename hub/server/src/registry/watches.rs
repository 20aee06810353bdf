//! What the registry watches, and which clusters each change queues.

use std::sync::Arc;

use cluster_tracker::{
    Cache, CacheState, Cached, Change, Event, ObjectKey, Priority, Queue, Source,
};
use clusterhub_core::{
    fleet::{
        Fleet,
        downtime::Schedule,
        link_profile::LinkProfile,
        policy::{self, Overrides},
    },
    kubernetes::secret::VersionOnly,
    management::Management,
    workload_cluster::{WorkloadCluster, id_of},
};

pub struct Caches {
    pub workload_clusters: Cache<WorkloadCluster>,
    pub secrets: Cache<VersionOnly>,
    profiles: Cache<LinkProfile>,
}

impl Caches {
    pub fn watch(management: &Management, fleet: &Arc<Fleet>, queue: &Queue<ObjectKey>) -> Self {
        let fleet = fleet.clone();
        let workload_clusters = management.follow_workload_clusters(queue, move |queue, change| {
            if change.new.is_some() {
                fleet.directory.list(&id_of(change.key));
            }
            if !is_status_only(&change) {
                queue.add(change.key.clone(), change.priority);
            }
        });
        let all = workload_clusters.clone();
        let source = management.secrets.source().clone();
        let secrets = queue.watch(source, move |queue, event| match event {
            Event::Changed(change) => {
                for user in all.find(WorkloadCluster::BY_SECRET, &change.key.to_string()) {
                    queue.add(user.key().clone(), change.priority);
                }
            }
            _ => all.for_each(|key, _| queue.add(key.clone(), Priority::Bulk)),
        });
        let all = workload_clusters.clone();
        let source = Source::of::<clusterhub_api::LinkProfile>()
            .within(&management.namespace)
            .optional();
        let profiles = queue.watch(source, move |queue, event| {
            on_profile_event(queue, event, &all)
        });
        Self {
            workload_clusters,
            secrets,
            profiles,
        }
    }

    pub fn policy_of(&self, declared: &Cached<WorkloadCluster>) -> (Overrides, Schedule) {
        let profile = LinkProfile::choose(&self.profiles, &declared.metadata);
        policy::declared(declared, profile.as_deref())
    }
}

/// Applies settings again only to the clusters that the profile really changes. The tracker paces
/// the probes that follow.
fn on_profile_event(
    queue: &Queue<ObjectKey>,
    event: Event<LinkProfile>,
    clusters: &Cache<WorkloadCluster>,
) {
    match event {
        Event::Changed(change) => {
            if let Some(Err(problem)) = change.new.map(LinkProfile::selector) {
                tracing::warn!(profile = %change.key, problem, "the LinkProfile selects nothing");
            }
            for cluster in clusters.find(WorkloadCluster::BY_NAMESPACE, change.key.namespace()) {
                queue.add(cluster.key().clone(), Priority::Bulk);
            }
        }
        Event::State(CacheState::Forbidden(problem)) => {
            tracing::warn!(%problem, "cannot read the LinkProfiles, so none applies");
        }
        _ => {}
    }
}

/// Whether only the status has changed. A new UID with equal contents counts as more than that, and
/// so does a change of the enrolment or of the hub that writes the status.
fn is_status_only(change: &Change<WorkloadCluster>) -> bool {
    let (Some(old), Some(new)) = (change.old, change.new) else {
        return false;
    };
    old.metadata == new.metadata
        && old.status != new.status
        && old.status.hub == new.status.hub
        && old.enrolment() == new.enrolment()
}
