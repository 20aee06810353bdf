//! Which clusters there are, and which of them this replica tracks. No other code adds a cluster to
//! the tracker or removes one.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use cluster_tracker::{
    Access, Cluster, ClusterId, Feed, Location, Reason, Registration, Settings, State, Tracker,
};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};

use super::{
    downtime::{Downtime, Schedule},
    endpoints::{Claim, Claimant, Endpoints},
    excuses::Excuses,
    gaps::Gaps,
    inheritance::Inheritance,
    policy::{self, Overrides},
    view::ClusterView,
};
use crate::{
    clock,
    kubernetes::{Labels, conditions::Condition},
};

/// What a source knows of one cluster.
pub struct ClusterSpec {
    pub access: Result<Access, NoAccess>,
    /// Where the cluster is. That may be known even if the hub cannot use its credentials.
    pub location: Option<Location>,
    pub labels: Labels,
    pub overrides: Overrides,
    /// None if the source has no such field. A suspension through REST then stays in force.
    pub suspended: Option<bool>,
    /// The WorkloadCluster that all this was read from.
    pub declaration: Option<Declaration>,
    /// The source's own verdicts, such as on the credentials.
    pub conditions: Vec<Condition>,
    /// What the cluster's status says. Used only for a cluster that is not tracked here yet.
    pub stored: Option<ClusterView>,
}

/// Why a cluster has no usable credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct NoAccess {
    pub reason: Reason,
    pub message: String,
}

/// One generation of one WorkloadCluster.
#[derive(Clone)]
pub struct Declaration {
    pub uid: String,
    pub generation: i64,
    pub created: Option<jiff::Timestamp>,
}

impl ClusterSpec {
    /// A cluster of which nothing is known but how to reach it.
    pub fn new(access: Result<Access, NoAccess>) -> Self {
        Self {
            access,
            location: None,
            labels: Labels::new(),
            overrides: Overrides::default(),
            suspended: None,
            declaration: None,
            conditions: Vec::new(),
            stored: None,
        }
    }
}

pub fn registration(access: Result<Access, NoAccess>) -> Registration {
    match access {
        Ok(access) => Registration::new(access),
        Err(missing) => Registration::unusable(missing.reason, &missing.message),
    }
}

/// A cluster whose credentials cannot be used is still probed, if its address is known.
fn located(access: Result<Access, NoAccess>, location: Option<Location>) -> Registration {
    match location {
        Some(location) => registration(access).located_at(&location),
        None => registration(access),
    }
}

/// What the tracker does not keep of a [`ClusterSpec`].
struct Details {
    taken_up: Timestamp,
    declaration: Option<Declaration>,
    conditions: Vec<Condition>,
    inheritance: Option<Arc<Inheritance>>,
}

pub struct Directory {
    pub endpoints: Endpoints,
    pub downtime: Downtime,
    pub gaps: Gaps,
    pub excuses: Excuses,
    tracker: Tracker,
    pub(super) defaults: Settings,
    changes: Feed<ClusterId>,
    /// Every known cluster. Those that are tracked here have details.
    clusters: RwLock<BTreeMap<ClusterId, Option<Arc<Details>>>>,
    /// Held through each change to the tracker, so that a reload cannot undo a suspension that
    /// lands meanwhile.
    changing: Mutex<()>,
}

impl Directory {
    pub fn new(tracker: Tracker, defaults: Settings) -> Self {
        let changes = tracker.changes();
        Self {
            endpoints: Endpoints::default(),
            downtime: Downtime::new(changes.clone()),
            gaps: Gaps::new(changes.clone()),
            excuses: Excuses::new(changes.clone()),
            tracker,
            defaults,
            changes,
            clusters: RwLock::default(),
            changing: Mutex::default(),
        }
    }

    /// Notes that a cluster exists or has changed, whichever replica tracks it.
    pub fn list(&self, id: &ClusterId) {
        self.clusters.write().entry(id.clone()).or_default();
        self.changes.announce(id);
    }

    /// Notes where a cluster is, whichever replica tracks it.
    pub fn locate(&self, id: &ClusterId, spec: &ClusterSpec) {
        let _changing = self.changing.lock();
        let claim = spec.location.clone().map(|location| {
            let settings = policy::resolve(&self.defaults, &spec.overrides).settings;
            Claim {
                suspended: spec.suspended.unwrap_or_else(|| self.is_suspended(id)),
                created: spec
                    .declaration
                    .as_ref()
                    .and_then(|declared| declared.created),
                ..Claim::of_registration(id, location, settings)
            }
        });
        self.endpoints
            .set(&Claimant::Registration(id.clone()), claim);
    }

    /// Tracks a cluster here, or updates it.
    pub fn track(&self, id: &ClusterId, spec: ClusterSpec) -> Cluster {
        self.locate(id, &spec);
        let resolved = policy::resolve(&self.defaults, &spec.overrides);
        let mut conditions = spec.conditions;
        conditions.extend(Condition::of_unusable_settings(
            &resolved.problems,
            &spec.overrides.schedule_problems,
        ));
        conditions.shrink_to_fit();

        let _changing = self.changing.lock();
        let was_available = |stored: &ClusterView| stored.state.is_available();
        if spec.stored.as_ref().is_some_and(was_available) {
            self.forget_failed_standby(id);
        }
        let registration = located(spec.access, spec.location)
            .with_settings(resolved.settings)
            .with_labels(spec.labels)
            .with_suspended(spec.suspended.unwrap_or_else(|| self.is_suspended(id)));
        // The inherited status is set before the tracker can announce the cluster. The declaration
        // is set only after the tracker has it.
        let taken_up = self.taken_up(id).unwrap_or_else(clock::now);
        if self.details(id).is_none() {
            let first = Details {
                taken_up,
                declaration: None,
                conditions: Vec::new(),
                inheritance: spec.stored.and_then(Inheritance::of).map(Arc::new),
            };
            self.set_details(id, first);
        }
        let cluster = self.tracker.upsert(id.clone(), registration);
        let is_news = spec.declaration.is_some() || conditions != self.conditions(id);
        let details = Details {
            taken_up,
            declaration: spec.declaration,
            conditions,
            inheritance: self.inheritance(id),
        };
        self.set_details(id, details);
        if is_news {
            self.changes.announce(id);
        }
        cluster
    }

    /// Probes that failed while the last owner reached the cluster were this replica's own fault,
    /// and that may be over. So they must not become the cluster's verdict.
    fn forget_failed_standby(&self, id: &ClusterId) {
        let has_failed = |standby: Cluster| standby.health().consecutive_failures > 0;
        if self.on_standby(id).is_some_and(has_failed) {
            self.tracker.remove(id);
        }
    }

    /// Connects to a cluster that another replica still owns, and fills the caches of the
    /// reconcilers that only read. The cluster is not tracked until [`Self::track`] is called.
    pub fn stand_by(&self, id: &ClusterId, spec: ClusterSpec) {
        let _changing = self.changing.lock();
        // This replica has just lost the cluster, which is about to be untracked.
        if self.tracked(id).is_some() {
            return;
        }
        let registration = located(spec.access, spec.location)
            .with_settings(policy::resolve(&self.defaults, &spec.overrides).settings)
            .with_labels(spec.labels)
            .with_suspended(spec.suspended == Some(true))
            .with_standby(true);
        self.tracker.upsert(id.clone(), registration);
    }

    /// Replaces the credentials of a cluster that is tracked here, and nothing else.
    pub fn set_access(&self, id: &ClusterId, access: Access) {
        let _changing = self.changing.lock();
        if let Some(cluster) = self.tracked(id) {
            let registration = Registration::new(access)
                .with_settings(cluster.settings())
                .with_labels(cluster.labels())
                .with_suspended(self.is_suspended(id));
            self.tracker.upsert(id.clone(), registration);
        }
    }

    /// Stops all work on a cluster before it returns. The cluster stays listed.
    pub fn untrack(&self, id: &ClusterId) {
        let _changing = self.changing.lock();
        self.tracker.remove(id);
        self.gaps.forget(id);
        if let Some(details) = self.clusters.write().get_mut(id) {
            *details = None;
        }
        self.changes.announce(id);
    }

    pub fn remove(&self, id: &ClusterId) {
        let _changing = self.changing.lock();
        self.clusters.write().remove(id);
        self.downtime.set(id, Schedule::default());
        self.endpoints
            .set(&Claimant::Registration(id.clone()), None);
        self.tracker.remove(id);
        self.gaps.forget(id);
        self.changes.announce(id);
    }

    pub fn set_suspended(&self, id: &ClusterId, suspended: bool) {
        let _changing = self.changing.lock();
        self.tracker.set_suspended(id, suspended);
        let claimant = Claimant::Registration(id.clone());
        if let Some(claim) = self.endpoints.claim(&claimant) {
            let changed = Claim {
                suspended,
                ..Claim::clone(&claim)
            };
            self.endpoints.set(&claimant, Some(changed));
        }
    }

    fn is_suspended(&self, id: &ClusterId) -> bool {
        self.tracked(id)
            .is_some_and(|cluster| cluster.health().state == State::Suspended)
    }

    pub fn tracked(&self, id: &ClusterId) -> Option<Cluster> {
        self.tracker.get(id).filter(|cluster| !cluster.is_standby())
    }

    pub fn on_standby(&self, id: &ClusterId) -> Option<Cluster> {
        self.tracker.get(id).filter(Cluster::is_standby)
    }

    /// Since when the cluster is tracked here. After a standby, its verdict is older than that.
    pub fn taken_up(&self, id: &ClusterId) -> Option<Timestamp> {
        Some(self.details(id)?.taken_up)
    }

    /// The clusters that this replica tracks, in no order.
    pub fn all_tracked(&self) -> Vec<Cluster> {
        let mut clusters = self.tracker.clusters();
        clusters.retain(|cluster| !cluster.is_standby());
        clusters
    }

    pub fn contains(&self, id: &ClusterId) -> bool {
        self.clusters.read().contains_key(id)
    }

    /// How many clusters are known.
    pub fn count(&self) -> usize {
        self.clusters.read().len()
    }

    /// Every known cluster, sorted.
    pub fn ids(&self) -> Vec<ClusterId> {
        self.clusters.read().keys().cloned().collect()
    }

    /// One page of [`Self::ids`].
    pub fn ids_after(&self, after: Option<&ClusterId>, limit: usize) -> Vec<ClusterId> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let clusters = self.clusters.read();
        let page = clusters
            .range::<ClusterId, _>((start, Bound::Unbounded))
            .take(limit);
        page.map(|(id, _)| id.clone()).collect()
    }

    /// What the tracker is acting on. A view that is taken after this call is at least as new.
    pub fn declaration(&self, id: &ClusterId) -> Option<Declaration> {
        self.details(id)?.declaration.clone()
    }

    pub(super) fn conditions(&self, id: &ClusterId) -> Vec<Condition> {
        self.details(id)
            .map(|details| details.conditions.clone())
            .unwrap_or_default()
    }

    pub(super) fn inheritance(&self, id: &ClusterId) -> Option<Arc<Inheritance>> {
        self.details(id)?.inheritance.clone()
    }

    fn set_details(&self, id: &ClusterId, details: Details) {
        let details = Some(Arc::new(details));
        self.clusters.write().insert(id.clone(), details);
    }

    fn details(&self, id: &ClusterId) -> Option<Arc<Details>> {
        self.clusters.read().get(id)?.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directory() -> Directory {
        Directory::new(Tracker::default(), Settings::default())
    }

    /// A cluster that is never dialled.
    fn spec(suspended: Option<bool>) -> ClusterSpec {
        let missing = NoAccess {
            reason: Reason::SecretNotFound,
            message: String::new(),
        };
        ClusterSpec {
            suspended,
            ..ClusterSpec::new(Err(missing))
        }
    }

    #[tokio::test]
    async fn a_suspension_outlasts_a_reload_unless_the_source_ends_it() {
        let directory = directory();
        let id = ClusterId::new("n", "a");
        directory.track(&id, spec(None));
        directory.set_suspended(&id, true);
        assert_eq!(
            directory.track(&id, spec(None)).health().state,
            State::Suspended
        );
        assert_eq!(
            directory.track(&id, spec(Some(false))).health().state,
            State::Invalid
        );
    }

    #[tokio::test]
    async fn a_cluster_that_is_handed_over_stays_listed_and_a_removed_one_does_not() {
        let directory = directory();
        let id = ClusterId::new("n", "a");
        let declaration = Some(Declaration {
            created: None,
            uid: "u".into(),
            generation: 1,
        });
        directory.track(
            &id,
            ClusterSpec {
                declaration,
                ..spec(None)
            },
        );
        directory.untrack(&id);
        assert!(directory.tracked(&id).is_none() && directory.declaration(&id).is_none());
        assert_eq!(directory.ids(), std::slice::from_ref(&id));
        directory.remove(&id);
        assert_eq!(directory.ids(), []);
    }
}
