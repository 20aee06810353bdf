//! The fleet: which clusters there are, each one's settings, and a view of each.
//!
//! A reconciler keeps its result in an [`Announced`] value. A change to that, or to a verdict, is
//! announced on [`Fleet::changes`], and the status writer and each event stream then build a new
//! [`ClusterView`].

pub mod directory;
pub mod downtime;
pub mod endpoints;
pub mod excuses;
pub mod gaps;
mod inheritance;
pub mod link_profile;
pub mod policy;
pub mod tally;
pub mod view;
mod windows;

use std::{collections::BTreeMap, sync::Arc};

use cluster_tracker::{
    Cluster, ClusterId, Controller, Feed, Link, LinkOptions, QueueOptions, Reconciler, Route,
    Settings, State, Tracker,
};
use directory::Directory;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use view::ClusterView;

/// What a reconciler's state for one cluster adds to that cluster's view.
///
/// An implementation may read what the tracker filled in, but nothing that another reconciler adds.
pub trait Describe {
    fn describe(&self, view: &mut ClusterView);
}

type Describer = Box<dyn Fn(&mut ClusterView) + Send + Sync>;

pub struct Fleet {
    pub directory: Directory,
    /// Names each cluster whose view has changed.
    pub changes: Feed<ClusterId>,
    /// This replica's name.
    pub replica: String,
    tracker: Tracker,
    pub queue: QueueOptions,
    describers: RwLock<Vec<Describer>>,
    runtime: Handle,
}

impl Fleet {
    pub fn new(
        tracker: Tracker,
        defaults: Settings,
        queue: QueueOptions,
        replica: String,
    ) -> Arc<Self> {
        let changes = tracker.changes();
        Arc::new(Self {
            directory: Directory::new(tracker.clone(), defaults),
            changes,
            replica,
            tracker,
            queue,
            describers: RwLock::default(),
            runtime: Handle::current(),
        })
    }

    /// Runs a reconciler on every tracked cluster for the life of the fleet, and adds its results
    /// to the views.
    pub fn run<R: Reconciler<State: Describe>>(&self, reconciler: R) -> Controller<R> {
        let controller = self.tracker.run(reconciler, self.queue.clone());
        let kept = controller.clone();
        self.describe_with(move |view| {
            if let Some(state) = kept.state(&view.id) {
                state.describe(view);
            }
        });
        controller
    }

    /// Adds to the view of every tracked cluster, for the life of the fleet.
    pub fn describe_with(&self, describe: impl Fn(&mut ClusterView) + Send + Sync + 'static) {
        self.describers.write().push(Box::new(describe));
    }

    /// A link that shares the tracker's limit on dials, and its alarms. Its checks run on the hub's
    /// main runtime, whichever thread asks.
    pub fn link(&self, route: Route, options: LinkOptions) -> Link {
        let _entered = self.runtime.enter();
        Link::new(&self.tracker, route, options)
    }

    /// Whether this replica has its own verdict on a cluster and, if that is healthy, has listed
    /// its Nodes. The cluster may be on standby.
    pub fn has_judged(&self, id: &ClusterId) -> bool {
        let Some(cluster) = self.tracker.get(id) else {
            return false;
        };
        match cluster.health().state {
            State::Connecting => false,
            State::Healthy => !self.view(&cluster).stale,
            _ => true,
        }
    }

    /// Whether clusters are queueing for their first dial.
    pub fn is_starting(&self) -> bool {
        self.tracker.is_starting()
    }

    /// The settings that each cluster's own start from.
    pub fn defaults(&self) -> &Settings {
        &self.directory.defaults
    }

    /// The clusters that are tracked here or on standby, in no order.
    pub(crate) fn connected(&self) -> Vec<Cluster> {
        self.tracker.clusters()
    }

    pub fn view(&self, cluster: &Cluster) -> ClusterView {
        let mut view = ClusterView::of_tracked(cluster, &self.replica);
        for describe in self.describers.read().iter() {
            describe(&mut view);
        }
        view.conditions
            .extend(self.directory.conditions(cluster.id()));
        if let Some(inheritance) = self.directory.inheritance(cluster.id()) {
            inheritance.complete(&mut view, || cluster.transitions());
        }
        self.directory.excuses.apply(&mut view);
        view.note_downtime(&self.directory.downtime);
        view.note_rejected_credentials();
        view
    }
}

/// A reconciler's latest result for one cluster. A change to it is announced.
pub struct Announced<T> {
    id: ClusterId,
    changes: Feed<ClusterId>,
    value: Mutex<T>,
}

impl<T: Clone + Default + PartialEq> Announced<T> {
    pub fn new(cluster: &Cluster, changes: &Feed<ClusterId>) -> Self {
        Self {
            id: cluster.id().clone(),
            changes: changes.clone(),
            value: Mutex::default(),
        }
    }

    pub fn get(&self) -> T {
        self.value.lock().clone()
    }

    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.value.lock())
    }

    pub fn set(&self, value: T) {
        self.update(|old| *old = value);
    }

    pub fn update(&self, change: impl FnOnce(&mut T)) {
        let mut value = self.value.lock();
        let before = value.clone();
        change(&mut value);
        if *value != before {
            self.changes.announce(&self.id);
        }
    }
}

impl<V: PartialEq> Announced<BTreeMap<String, V>> {
    /// None removes the entry. Unlike [`Self::update`], this copies none of the others.
    pub fn set_entry(&self, key: &str, value: Option<V>) {
        let mut entries = self.value.lock();
        if entries.get(key) == value.as_ref() {
            return;
        }
        match value {
            Some(value) => entries.insert(key.into(), value),
            None => entries.remove(key),
        };
        self.changes.announce(&self.id);
    }
}
