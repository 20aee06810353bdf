//! Keeps one Calico HostEndpoint for each Node.

mod calico;

use std::{sync::Arc, time::Duration};

use calico::{Configuration, Endpoint, Node, SUFFIX, endpoint_name};
use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, Error, Event, ObjectKey, Priority, Queue,
    Reconciler, Source,
};
use clusterhub_api::rest;
use kube::core::{Selector, SelectorExt};

use crate::{
    fleet::{Changes, Describe},
    objects::{Key, Versioned, converge::converge, marks},
    reconcilers::{
        inventory,
        ledger::{Ledger, Problem, Standing, unusable},
    },
};

pub struct HostEndpoints {
    pub clusters: Selector,
    pub resync: Duration,
    pub hub: String,
    pub changes: Changes,
}

pub struct State {
    owner: String,
    nodes: Cache<Node>,
    endpoints: Arc<Versioned<Endpoint>>,
    configuration: Arc<Versioned<Configuration>>,
    queue: Queue<Key>,
    ledger: Ledger,
}

fn calico(plural: &str) -> [Source; 2] {
    ["projectcalico.org/v3", "crd.projectcalico.org/v1"]
        .map(|version| Source::new(version, plural).optional())
}

impl Reconciler for HostEndpoints {
    const NAME: &'static str = "host-endpoints";
    /// An endpoint's name.
    type Key = Key;
    type State = State;

    fn wants(&self, cluster: &Cluster) -> bool {
        self.clusters.matches(&cluster.labels())
    }

    fn attach(&self, cluster: &Cluster, queue: &Queue<Key>) -> State {
        let nodes = queue.watch(inventory::nodes(), |queue, event| match event {
            Event::Changed(change) => queue.add(
                Key::One(ObjectKey::new("", &endpoint_name(change.key.name()))),
                change.priority,
            ),
            _ => queue.add(Key::All, Priority::Fresh),
        });
        let first = queue.clone();
        let second = queue.clone();
        let endpoints = Versioned::new(calico("hostendpoints"), move |source| {
            first.watch(source, Key::follow)
        });
        let configuration =
            Versioned::new(calico("kubecontrollersconfigurations"), move |source| {
                second.watch(source.named("default"), |queue, _| {
                    queue.add(Key::All, Priority::Fresh)
                })
            });
        State {
            owner: marks::owner(&self.hub, cluster.id()),
            nodes,
            endpoints,
            configuration,
            queue: queue.clone(),
            ledger: Ledger::new("HostEndpointsReady", &self.changes, cluster),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, key: &Key) -> Result<Action, BoxError> {
        let endpoints = state.endpoints.current();
        let configuration = state.configuration.current();
        let catching_up =
            |state: CacheState| matches!(state, CacheState::Syncing | CacheState::Stale);
        // A fallback version may have been opened just now; its first list brings every key back.
        if [
            endpoints.state(),
            configuration.state(),
            state.nodes.state(),
        ]
        .into_iter()
        .any(catching_up)
            || state.ledger.block(
                unusable(&endpoints)
                    .or(unusable(&state.nodes))
                    .or(deference(&configuration)),
            )
        {
            return Ok(Action::Done);
        }
        match key {
            Key::One(key) => state
                .ledger
                .record(key, self.keep(state, &endpoints, key).await),
            Key::All => {
                let of_nodes = state
                    .nodes
                    .all()
                    .into_iter()
                    .map(|node| ObjectKey::new("", &endpoint_name(node.key().name())));
                for key in of_nodes.chain(
                    endpoints
                        .all()
                        .iter()
                        .map(|endpoint| endpoint.key().clone()),
                ) {
                    state.queue.add(Key::One(key), Priority::Bulk);
                }
                Ok(Action::RequeueAfter(self.resync))
            }
        }
    }
}

/// Why to leave the endpoints to Calico.
fn deference(configuration: &Cache<Configuration>) -> Option<Problem> {
    if configuration
        .all()
        .iter()
        .any(|configuration| configuration.auto_create)
    {
        return Some((
            "CalicoAutoCreate",
            "Calico creates host endpoints itself here, so the hub stands down".into(),
        ));
    }
    unusable(configuration).filter(|_| configuration.state() != CacheState::Absent)
}

impl HostEndpoints {
    async fn keep(
        &self,
        state: &State,
        endpoints: &Cache<Endpoint>,
        key: &ObjectKey,
    ) -> Result<Standing, Error> {
        let node = state.nodes.by_index("endpoint", key.name()).pop();
        let stored = endpoints.get(key);
        let existing = stored.as_ref().map(|stored| stored.unwrapped());
        if existing
            .as_ref()
            .is_some_and(|existing| !existing.belongs_to(&state.owner))
        {
            let conflict =
                || Standing::Stuck(("Conflict", "the HostEndpoint is someone else's".into()));
            return Ok(node.map_or(Standing::Gone, |_| conflict()));
        }
        let wanted =
            node.map(|node| Endpoint::of(&node, &self.hub, &state.owner, existing.as_ref()));
        if let (None, Some(Endpoint { spec, .. })) = (&wanted, &existing) {
            let named_for = if endpoint_name(&spec.node) == key.name() {
                &spec.node
            } else {
                key.name().trim_end_matches(SUFFIX)
            };
            if state
                .nodes
                .get_live(&ObjectKey::new("", named_for))
                .await?
                .is_some()
            {
                return Ok(Standing::Fine("synced"));
            }
        }
        if wanted != existing {
            converge(endpoints, key, stored.as_ref(), wanted.as_ref()).await?;
        }
        Ok(wanted.map_or(Standing::Gone, |_| Standing::Fine("synced")))
    }
}

impl Describe for State {
    fn describe(&self, view: &mut rest::Cluster) {
        self.ledger.describe(view);
    }
}
