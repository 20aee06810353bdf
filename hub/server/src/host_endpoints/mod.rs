//! Keeps one Calico HostEndpoint for each Node.

mod calico;

use std::sync::Arc;

use calico::{Configuration, Endpoint, Node, SUFFIX, endpoint_name};
use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, ClusterId, Error, Event, Feed, ObjectKey,
    Priority, Queue, Reconciler, Source,
};
use clusterhub_core::{
    config::HostEndpointConfig,
    fleet::{
        Describe, Fleet,
        tally::{KeyState, Obstacle, Tally},
        view::ClusterView,
    },
    kubernetes::{Key, Versioned, converge::converge, marks},
};
use kube::core::SelectorExt;

use crate::nodes::counter;

pub struct HostEndpoints {
    config: HostEndpointConfig,
    hub: String,
    changes: Feed<ClusterId>,
}

pub struct State {
    owner: String,
    nodes: Cache<Node>,
    endpoints: Arc<Versioned<Endpoint>>,
    configuration: Arc<Versioned<Configuration>>,
    queue: Queue<Key>,
    tally: Tally,
}

fn endpoint_of(node: &ObjectKey) -> Key {
    Key::One(ObjectKey::new("", &endpoint_name(node.name())))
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
        self.config.clusters.matches(&cluster.labels())
    }

    fn attach(&self, cluster: &Cluster, queue: &Queue<Key>) -> State {
        let nodes = queue.watch(counter::source(), |queue, event| match event {
            Event::Changed(change) => queue.add(endpoint_of(change.key), change.priority),
            _ => queue.add(Key::All, Priority::Fresh),
        });
        let endpoint_keys = queue.clone();
        let configuration_keys = queue.clone();
        let endpoints = Versioned::new(calico("hostendpoints"), move |source| {
            endpoint_keys.watch(source, Key::follow)
        });
        let configuration =
            Versioned::new(calico("kubecontrollersconfigurations"), move |source| {
                // Not asked for by name: Calico up to 3.29 gives such a list a useless version.
                configuration_keys.watch(source, |queue, _| queue.add(Key::All, Priority::Fresh))
            });
        State {
            owner: marks::owner(&self.hub, cluster.id()),
            nodes,
            endpoints,
            configuration,
            queue: queue.clone(),
            tally: Tally::new("HostEndpointsReady", cluster, &self.changes),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, key: &Key) -> Result<Action, BoxError> {
        let endpoints = state.endpoints.current();
        let configuration = state.configuration.current();
        // A fallback version may have been opened just now; its first list queues every key again.
        let states = [
            endpoints.state(),
            configuration.state(),
            state.nodes.state(),
        ];
        if states
            .iter()
            .any(|state| matches!(state, CacheState::Syncing | CacheState::Stale))
        {
            return Ok(Action::Done);
        }
        let blocker = Obstacle::in_cache(&endpoints)
            .or(Obstacle::in_cache(&state.nodes))
            .or(reason_to_stand_down(&configuration));
        state.tally.set_blocker(blocker.clone());
        if blocker.is_some() {
            return Ok(Action::Done);
        }
        match key {
            Key::One(key) => state
                .tally
                .record(key, self.keep(state, &endpoints, key).await),
            Key::All => {
                state
                    .nodes
                    .for_each(|node, _| state.queue.add(endpoint_of(node), Priority::Bulk));
                endpoints.for_each(|key, _| state.queue.add(Key::One(key.clone()), Priority::Bulk));
                Ok(Action::RequeueAfter(self.config.resync))
            }
        }
    }
}

/// Why to leave the endpoints to Calico.
fn reason_to_stand_down(configuration: &Cache<Configuration>) -> Option<Obstacle> {
    let in_use = configuration.get(&ObjectKey::new("", "default"));
    if in_use.is_some_and(|configuration| configuration.auto_create) {
        let message = "Calico creates host endpoints itself here, so the hub stands down";
        return Some(Obstacle::new("CalicoAutoCreate", message));
    }
    if configuration.state() == CacheState::Absent {
        return None;
    }
    Obstacle::in_cache(configuration)
}

impl HostEndpoints {
    pub fn new(config: &HostEndpointConfig, hub: &str, fleet: &Fleet) -> Self {
        Self {
            config: config.clone(),
            hub: hub.into(),
            changes: fleet.changes.clone(),
        }
    }

    async fn keep(
        &self,
        state: &State,
        endpoints: &Cache<Endpoint>,
        key: &ObjectKey,
    ) -> Result<KeyState, Error> {
        let node = state.nodes.find(Node::BY_ENDPOINT, key.name()).pop();
        let stored = endpoints.get(key);
        let existing = stored.as_ref().map(|stored| stored.unwrapped());
        if existing
            .as_ref()
            .is_some_and(|existing| !existing.belongs_to(&state.owner))
        {
            return Ok(match node {
                Some(_) => KeyState::Conflict("the HostEndpoint is someone else's".into()),
                None => KeyState::Gone,
            });
        }
        let wanted =
            node.map(|node| Endpoint::of(&node, &self.hub, &state.owner, existing.as_ref()));
        if let (None, Some(existing)) = (&wanted, &existing) {
            // The cache may lag, so the server must confirm that the Node is gone.
            let node = ObjectKey::new("", node_name(key, existing));
            if state.nodes.get_live(&node).await?.is_some() {
                return Ok(KeyState::Fine("synced"));
            }
        }
        if wanted != existing {
            converge(endpoints, key, stored.as_ref(), wanted.as_ref()).await?;
        }
        Ok(match wanted {
            Some(_) => KeyState::Fine("synced"),
            None => KeyState::Gone,
        })
    }
}

/// The Node that an endpoint is named for. A long name is hashed, so only the spec has it; but that
/// may be edited.
fn node_name<'a>(key: &'a ObjectKey, endpoint: &'a Endpoint) -> &'a str {
    if endpoint_name(&endpoint.spec.node) == key.name() {
        &endpoint.spec.node
    } else {
        key.name().trim_end_matches(SUFFIX)
    }
}

impl Describe for State {
    fn describe(&self, view: &mut ClusterView) {
        view.conditions.push(self.tally.condition());
    }
}
