//! Keeps the mirrors of each workload Service, and reports its address back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Change, Cluster, ClusterId, Error, Event, Feed, ObjectKey,
    Priority, Queue, Reconciler, Source,
};
use clusterhub_core::{
    config::LoadBalancerConfig,
    fleet::{
        Describe, Fleet,
        tally::{KeyState, Obstacle, Tally},
        view::ClusterView,
    },
    identity::{
        cluster::{ANOTHER_CLUSTER, Destination},
        installation::{CLAIMED_BY, InstallationMark, TAKEN_OVER},
    },
    kubernetes::{Key, converge::converge, finalizer, marks},
    management::Management,
    workload_cluster::{WorkloadCluster, key_of},
};
use kube::core::SelectorExt;
use serde_json::json;
use wildmatch::WildMatch;

use super::{
    backends,
    mirror::{self, Backends, Balancer, Mirrored, Slice, Subject},
    mirrors::Mirrors,
    workload::{Hosts, Node, Request, Service, TrafficPolicy},
};
use crate::nodes::counter;

/// How soon it is noticed that a person has accepted a rebuilt cluster.
const DESTINATION_RECHECK: Duration = Duration::from_secs(5);

pub struct ServiceReconciler {
    config: LoadBalancerConfig,
    copied_annotations: Vec<WildMatch>,
    management: Arc<Management>,
    changes: Feed<ClusterId>,
    mirrors: Mirrors,
}

pub struct State {
    services: Cache<Service>,
    nodes: Cache<Node>,
    hosts: Cache<Hosts>,
    /// Makes counting this cluster's load balancers and adding one a single step.
    admission: tokio::sync::Mutex<()>,
    queue: Queue<Key>,
    tally: Tally,
}

impl Describe for State {
    fn describe(&self, view: &mut ClusterView) {
        view.conditions.push(self.tally.condition());
    }
}

impl Reconciler for ServiceReconciler {
    const NAME: &'static str = "load-balancers";
    /// A workload Service.
    type Key = Key;
    type State = State;

    fn wants(&self, cluster: &Cluster) -> bool {
        self.config.clusters.matches(&cluster.labels())
    }

    fn attach(&self, cluster: &Cluster, queue: &Queue<Key>) -> State {
        let services = queue.watch(Source::new("v1", "services").optional(), on_service_event);
        let known = services.clone();
        let nodes = queue.watch(counter::source(), move |queue, event| match event {
            Event::Changed(change) if change.priority == Priority::Fresh => {
                on_node_change(queue, &known, &change)
            }
            _ => queue.add(Key::All, Priority::Fresh),
        });
        let known = services.clone();
        let slices = Source::new("discovery.k8s.io/v1", "endpointslices").optional();
        let hosts = queue.watch(slices, move |queue, event| match event {
            Event::Changed(change) => on_hosts_change(queue, &known, &change),
            _ => queue.add(Key::All, Priority::Fresh),
        });
        State {
            services,
            nodes,
            hosts,
            admission: tokio::sync::Mutex::default(),
            queue: queue.clone(),
            tally: Tally::new("LoadBalancersReady", cluster, &self.changes),
        }
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        state: &State,
        key: &Key,
    ) -> Result<Action, BoxError> {
        if self.destination(cluster) == Destination::Another {
            let message = "the registration leads to another cluster than before";
            state
                .tally
                .set_blocker(Some(Obstacle::new(ANOTHER_CLUSTER, message)));
            return Ok(Action::RequeueAfter(DESTINATION_RECHECK));
        }
        state.tally.set_blocker(self.blocker(state));
        let synced = state.services.state().is_synced()
            && state.nodes.state().is_synced()
            && state.hosts.state().is_synced()
            && self.mirrors.are_synced();
        if !synced {
            // Each cache's next change of state queues every key again.
            return Ok(Action::Done);
        }
        let hub = &self.management.hub_name;
        let Key::One(key) = key else {
            for policy in [TrafficPolicy::Cluster, TrafficPolicy::Local] {
                add_services(&state.queue, &state.services, policy, Priority::Bulk);
            }
            for service in self.mirrors.services_of(&marks::owner(hub, cluster.id())) {
                state.queue.add(Key::One(service), Priority::Bulk);
            }
            return Ok(Action::Done);
        };
        let subject = Subject {
            hub,
            cluster: cluster.id(),
            service: key,
        };
        let service = state.services.get(key);
        let result = if let Some(service) = &service
            && let Some(request) = &service.request
        {
            self.serve(state, &subject, service, request).await
        } else {
            self.withdraw(cluster, state, &subject).await
        };
        state.tally.record(key, result)
    }
}

fn on_service_event(queue: &Queue<Key>, event: Event<Service>) {
    if let Event::Changed(change) = &event
        && change
            .old
            .into_iter()
            .chain(change.new)
            .all(|service| service.request.is_none())
    {
        return;
    }
    Key::follow(queue, event);
}

/// A node's readiness means nothing to a Service with the policy Local, so only new addresses wake
/// those.
fn on_node_change(queue: &Queue<Key>, services: &Cache<Service>, change: &Change<Node>) {
    add_services(queue, services, TrafficPolicy::Cluster, Priority::Fresh);
    if change.old.and_then(Node::addresses) != change.new.and_then(Node::addresses) {
        add_services(queue, services, TrafficPolicy::Local, Priority::Fresh);
    }
}

fn on_hosts_change(queue: &Queue<Key>, services: &Cache<Service>, change: &Change<Hosts>) {
    for slice in change.old.into_iter().chain(change.new) {
        let key = ObjectKey::new(&slice.namespace, &slice.service);
        let Some(service) = services.get(&key) else {
            continue;
        };
        if service.request.as_deref().is_some_and(Request::is_local) {
            queue.add(Key::One(key), change.priority);
        }
    }
}

fn add_services(
    queue: &Queue<Key>,
    services: &Cache<Service>,
    policy: TrafficPolicy,
    priority: Priority,
) {
    for service in services.find(Service::BY_POLICY, policy.as_ref()) {
        queue.add(Key::One(service.key().clone()), priority);
    }
}

/// Why a request is not served, whatever the state of its mirrors.
fn refusal(request: &Request, owner: &str, claim: &InstallationMark) -> Option<KeyState> {
    let stored_claim = request.annotations.get(CLAIMED_BY);
    if stored_claim.is_some_and(|stored| claim.is_superseded_by(stored)) {
        return Some(KeyState::Conflict(TAKEN_OVER.into()));
    }
    if let Some(other) = request.annotations.get(marks::OWNER)
        && other != owner
    {
        let message = format!(
            "it is served by {other}; remove its annotation {} to move it",
            marks::OWNER
        );
        return Some(KeyState::Conflict(message));
    }
    if request.spec.ports.iter().any(|port| port.node_port == 0) {
        let message = "it needs node ports; set allocateLoadBalancerNodePorts";
        return Some(KeyState::Stuck(Obstacle::new("NoNodePort", message)));
    }
    None
}

impl ServiceReconciler {
    pub fn new(
        config: &LoadBalancerConfig,
        management: &Arc<Management>,
        fleet: &Fleet,
        mirrors: Mirrors,
    ) -> Self {
        Self {
            config: config.clone(),
            copied_annotations: config
                .annotation_globs
                .iter()
                .map(|glob| WildMatch::new(glob))
                .collect(),
            management: management.clone(),
            changes: fleet.changes.clone(),
            mirrors,
        }
    }

    fn destination(&self, cluster: &Cluster) -> Destination {
        let found = cluster.health().cluster_uid;
        let declared = self.management.workload_clusters.get(&key_of(cluster.id()));
        declared.map_or(Destination::Registered, |declared| {
            Destination::of(&declared, found.as_deref())
        })
    }

    fn blocker(&self, state: &State) -> Option<Obstacle> {
        let in_workload = Obstacle::in_cache(&state.services)
            .or(Obstacle::in_cache(&state.nodes))
            .or(Obstacle::in_cache(&state.hosts));
        if in_workload.is_some() {
            return in_workload;
        }
        let obstacle = Obstacle::in_cache(&self.mirrors.balancers)
            .or(Obstacle::in_cache(&self.mirrors.slices))?;
        Some(Obstacle::new(
            obstacle.reason,
            format!("in the management cluster: {}", obstacle.message),
        ))
    }

    async fn serve(
        &self,
        state: &State,
        subject: &Subject<'_>,
        service: &Cached<Service>,
        request: &Request,
    ) -> Result<KeyState, Error> {
        let Some(declared) = self.staying_cluster(subject) else {
            return Ok(KeyState::Gone);
        };
        let own_claim = self.management.claim(&declared).await?;
        if let Some(refused) = refusal(request, &subject.owner(), &own_claim) {
            return Ok(refused);
        }

        let balancers = &self.mirrors.balancers;
        let existing = balancers.get(&subject.key());
        let mut admission = None;
        if existing.is_none() {
            admission = Some(state.admission.lock().await);
            let limit = self.config.limit;
            if balancers.find(Balancer::BY_OWNER, &subject.owner()).len() >= limit {
                let message = format!("the cluster already has {limit} load balancers");
                return Ok(KeyState::Stuck(Obstacle::new("LimitReached", message)));
            }
        }
        let service = claim(&state.services, service, request, subject, &own_claim).await?;
        if !self.hold_cluster(subject).await? {
            // Nothing would ever remove what is written now.
            return Ok(KeyState::Gone);
        }
        let balancer = mirror::balancer(
            subject,
            request,
            &self.copied_annotations,
            existing.as_deref(),
        );
        converge(
            balancers,
            &subject.key(),
            existing.as_ref(),
            Some(&balancer),
        )
        .await?;
        drop(admission);

        let choice = backends::choose(
            subject.service,
            request,
            &state.nodes,
            &state.hosts,
            &self.config.backend_cidrs,
        );
        self.write_slices(subject, request, choice.backends).await?;

        let ingress = &balancer.status.load_balancer.ingress;
        if *ingress != request.ingress {
            let patch = json!({"status": balancer.status});
            state
                .services
                .patch_status_unchanged(&service, patch)
                .await?;
        }
        Ok(match choice.refused_node {
            Some(node) => {
                let message =
                    format!("node {node} has no address in --load-balancer-backend-cidrs");
                KeyState::Stuck(Obstacle::new("BackendRefused", message))
            }
            None if ingress.is_empty() => KeyState::Fine("pending"),
            None => KeyState::Fine("provisioned"),
        })
    }

    /// None if the WorkloadCluster is gone or being deleted.
    fn staying_cluster(&self, subject: &Subject) -> Option<Cached<WorkloadCluster>> {
        let cluster = self
            .management
            .workload_clusters
            .get(&key_of(subject.cluster));
        cluster.filter(|cluster| !cluster.metadata.is_deleting())
    }

    /// Holds back the deletion of the WorkloadCluster until its load balancers are gone. Gives
    /// false if it is too late for that.
    async fn hold_cluster(&self, subject: &Subject<'_>) -> Result<bool, Error> {
        let clusters = &self.management.workload_clusters;
        let Some(cluster) = self.staying_cluster(subject) else {
            return Ok(false);
        };
        finalizer::set(clusters, &cluster, &cluster.metadata, subject.hub, true).await?;
        Ok(true)
    }

    async fn write_slices(
        &self,
        subject: &Subject<'_>,
        request: &Request,
        backends: Backends,
    ) -> Result<(), Error> {
        let slices = &self.mirrors.slices;
        let stored = self.mirrors.slices_of(subject);
        let by_name: BTreeMap<&str, &Slice> = stored
            .iter()
            .map(|slice| (slice.key().name(), &**slice))
            .collect();
        let wanted = mirror::slices(subject, request, backends, &by_name);
        for (name, slice) in &wanted {
            let key = ObjectKey::new(subject.cluster.namespace(), name);
            let existing = stored.iter().find(|stored| stored.key().name() == name);
            converge(slices, &key, existing, Some(slice)).await?;
        }
        for slice in &stored {
            if !wanted.contains_key(slice.key().name()) {
                slices.delete(slice).await?;
            }
        }
        Ok(())
    }

    async fn withdraw(
        &self,
        cluster: &Cluster,
        state: &State,
        subject: &Subject<'_>,
    ) -> Result<KeyState, Error> {
        let has_mirrors = self.mirrors.balancers.get(&subject.key()).is_some()
            || !self.mirrors.slices_of(subject).is_empty();
        if !has_mirrors {
            return Ok(KeyState::Gone);
        }
        let live = state.services.get_live(subject.service).await?;
        // Another cluster may have given that answer.
        let is_confirmed = self.destination(cluster) == Destination::Registered;
        if is_confirmed && live.is_none_or(|live| live.request.is_none()) {
            self.mirrors.delete_of_service(subject).await?;
            // A Service that was over the limit may fit now.
            state.queue.add(Key::All, Priority::Bulk);
        }
        Ok(KeyState::Gone)
    }
}

/// Marks the Service as this hub's, unless it is, and gives it as it is then.
async fn claim(
    services: &Cache<Service>,
    service: &Cached<Service>,
    request: &Request,
    subject: &Subject<'_>,
    claim: &InstallationMark,
) -> Result<Cached<Service>, Error> {
    let claim = claim.to_string();
    let marks = &request.annotations;
    if marks.contains_key(marks::OWNER) && marks.get(CLAIMED_BY) == Some(&claim) {
        return Ok(service.clone());
    }
    // The status subresource takes annotations too, so the hub needs no right to change a Service's
    // spec.
    let annotations = json!({marks::OWNER: subject.owner(), CLAIMED_BY: claim});
    let patch = json!({"metadata": {"annotations": annotations}});
    services.patch_status_unchanged(service, patch).await
}
