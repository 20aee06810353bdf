//! Serves workload clusters' LoadBalancer Services from the management cluster.

mod mirror;
mod teardown;
mod workload;

use std::{collections::BTreeMap, sync::Arc};

use cluster_tracker::{
    Action, BoxError, Cache, Cluster, Error, Event, ObjectKey, Priority, Projection, Queue,
    Reconciler, Source,
};
use clusterhub_api::rest;
use ipnet::IpNet;
use kube::core::{Expression, Selector, SelectorExt};
use mirror::{Backends, Balancer, Slice, Subject, family, subject_of};
use serde_json::json;
use wildmatch::WildMatch;
use workload::{Hosts, Node, Request, Service};

use crate::{
    cli::flags,
    fleet::Describe,
    management::Management,
    objects::{Key, Marks, converge::converge, finalizer, marks, workload_cluster::key_of},
    reconcilers::{
        Doorbell, inventory,
        ledger::{Ledger, Standing, unusable},
    },
};

const SLICES: (&str, &str) = ("discovery.k8s.io/v1", "endpointslices");

/// The hub's objects in the management cluster, for the whole fleet.
#[derive(Clone)]
struct Mirrors {
    balancers: Cache<Balancer>,
    slices: Cache<Slice>,
}

impl Mirrors {
    fn are_synced(&self) -> bool {
        self.balancers.state().is_synced() && self.slices.state().is_synced()
    }

    /// Deletes the objects that an index finds.
    async fn delete(&self, index: &'static str, value: &str) -> Result<(), Error> {
        for balancer in self.balancers.by_index(index, value) {
            self.balancers.delete(&balancer).await?;
        }
        for slice in self.slices.by_index(index, value) {
            self.slices.delete(&slice).await?;
        }
        Ok(())
    }
}

pub fn start(management: &Arc<Management>, flags: &flags::Reconcilers, clusters: Selector) {
    fn follow<P: Projection>(
        management: &Management,
        bell: &Arc<Doorbell<LoadBalancers>>,
        source: Source,
        marks: fn(&P) -> &Marks,
    ) -> Cache<P> {
        let bell = bell.clone();
        let ours = Expression::Equal(marks::HUB.into(), management.hub_name.clone());
        management
            .cluster
            .watch(source.labelled(ours), move |event| match event {
                Event::Changed(change) => {
                    for (cluster, service) in change
                        .old
                        .into_iter()
                        .chain(change.new)
                        .filter_map(|object| subject_of(marks(object)))
                    {
                        bell.ring(&cluster, Key::One(service), change.priority);
                    }
                }
                _ => bell.ring_all(&Key::All),
            })
    }
    let bell = Doorbell::new(&management.fleet);
    let mirrors = Mirrors {
        balancers: follow(
            management,
            &bell,
            management.source("v1", "services"),
            |balancer| &balancer.metadata,
        ),
        slices: follow(
            management,
            &bell,
            management.source(SLICES.0, SLICES.1),
            |slice| &slice.metadata,
        ),
    };
    let kept = mirrors.clone();
    management.when_leading(move |management| {
        Box::new(management.run(teardown::Teardown(management.clone(), kept.clone())))
    });
    bell.run(LoadBalancers {
        clusters,
        cidrs: flags.load_balancer_backend_cidrs.clone(),
        annotations: flags
            .load_balancer_annotations
            .iter()
            .map(|glob| WildMatch::new(glob))
            .collect(),
        most: flags.load_balancer_limit,
        management: management.clone(),
        mirrors,
    });
}

pub struct LoadBalancers {
    clusters: Selector,
    cidrs: Vec<IpNet>,
    annotations: Vec<WildMatch>,
    most: usize,
    management: Arc<Management>,
    mirrors: Mirrors,
}

pub struct State {
    services: Cache<Service>,
    nodes: Cache<Node>,
    hosts: Cache<Hosts>,
    /// Makes counting this cluster's load balancers and adding one a single step.
    admission: tokio::sync::Mutex<()>,
    queue: Queue<Key>,
    ledger: Ledger,
}

fn add_services(
    queue: &Queue<Key>,
    services: &Cache<Service>,
    policies: &[&str],
    priority: Priority,
) {
    for service in policies
        .iter()
        .flat_map(|policy| services.by_index("policy", policy))
    {
        queue.add(Key::One(service.key().clone()), priority);
    }
}

impl Reconciler for LoadBalancers {
    const NAME: &'static str = "load-balancers";
    /// A workload Service.
    type Key = Key;
    type State = State;

    fn wants(&self, cluster: &Cluster) -> bool {
        self.clusters.matches(&cluster.labels())
    }

    fn attach(&self, cluster: &Cluster, queue: &Queue<Key>) -> State {
        let services = queue.watch(
            Source::new("v1", "services").optional(),
            |queue, event: Event<Service>| match &event {
                Event::Changed(change)
                    if change
                        .old
                        .into_iter()
                        .chain(change.new)
                        .all(|service| service.0.is_none()) => {}
                _ => Key::follow(queue, event),
            },
        );
        let known = services.clone();
        let nodes = queue.watch(
            inventory::nodes(),
            move |queue, event: Event<Node>| match event {
                Event::Changed(change) if change.priority == Priority::Fresh => {
                    let [old, new] =
                        [change.old, change.new].map(|node| Some(&node?.0.as_ref()?.addresses));
                    let policies: &[&str] = if old == new {
                        &["Cluster"]
                    } else {
                        &["Cluster", "Local"]
                    };
                    add_services(queue, &known, policies, Priority::Fresh);
                }
                _ => queue.add(Key::All, Priority::Fresh),
            },
        );
        let known = services.clone();
        let hosts = queue.watch(
            Source::new(SLICES.0, SLICES.1).optional(),
            move |queue, event: Event<Hosts>| {
                let Event::Changed(change) = event else {
                    return queue.add(Key::All, Priority::Fresh);
                };
                for slice in change.old.into_iter().chain(change.new) {
                    let key = ObjectKey::new(&slice.namespace, &slice.service);
                    if known.get(&key).is_some_and(|service| {
                        service.0.as_ref().is_some_and(|request| request.is_local())
                    }) {
                        queue.add(Key::One(key), change.priority);
                    }
                }
            },
        );
        let ledger = Ledger::new(
            "LoadBalancersReady",
            &self.management.fleet.changes,
            cluster,
        );
        State {
            services,
            nodes,
            hosts,
            admission: tokio::sync::Mutex::default(),
            queue: queue.clone(),
            ledger,
        }
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        state: &State,
        key: &Key,
    ) -> Result<Action, BoxError> {
        let Mirrors { balancers, slices } = &self.mirrors;
        let in_management = unusable(balancers).or(unusable(slices));
        let in_management = in_management
            .map(|(reason, problem)| (reason, format!("in the management cluster: {problem}")));
        let blocker = unusable(&state.services)
            .or(unusable(&state.nodes))
            .or(unusable(&state.hosts))
            .or(in_management);
        let synced = [
            state.services.state(),
            state.nodes.state(),
            state.hosts.state(),
        ]
        .iter()
        .all(|state| state.is_synced());
        // Each cache's next change of state brings every key back.
        if state.ledger.block(blocker) || !synced || !self.mirrors.are_synced() {
            return Ok(Action::Done);
        }
        let hub = &self.management.hub_name;
        let Key::One(service) = key else {
            add_services(
                &state.queue,
                &state.services,
                &["Cluster", "Local"],
                Priority::Bulk,
            );
            let owner = marks::owner(hub, cluster.id());
            let of_balancers = balancers
                .by_index("owner", &owner)
                .into_iter()
                .filter_map(|own| subject_of(&own.metadata));
            let of_slices = slices
                .by_index("owner", &owner)
                .into_iter()
                .filter_map(|own| subject_of(&own.metadata));
            of_balancers
                .chain(of_slices)
                .for_each(|(_, service)| state.queue.add(Key::One(service), Priority::Bulk));
            return Ok(Action::Done);
        };
        let subject = Subject {
            hub,
            cluster: cluster.id(),
            service,
        };
        let cached = state.services.get(service);
        let standing = match cached
            .as_ref()
            .and_then(|cached| Some((cached.0.as_ref()?, cached.resource_version())))
        {
            Some((request, version)) => self.serve(state, &subject, request, version).await,
            None => self.withdraw(state, &subject).await,
        };
        state.ledger.record(service, standing)
    }
}

impl LoadBalancers {
    async fn serve(
        &self,
        state: &State,
        subject: &Subject<'_>,
        request: &Request,
        mut version: String,
    ) -> Result<Standing, Error> {
        let Mirrors { balancers, slices } = &self.mirrors;
        let key = subject.key();
        let owner = subject.owner();
        let registration = self.management.registered.get(&key_of(subject.cluster));
        let Some(registration) =
            registration.filter(|registration| !registration.metadata.is_deleting())
        else {
            return Ok(Standing::Gone);
        };
        let claim = request.annotations.get(marks::OWNER);
        if let Some(other) = claim.filter(|claim| **claim != owner) {
            return Ok(Standing::Stuck((
                "Conflict",
                format!(
                    "it is served by {other}; remove its annotation {} to move it",
                    marks::OWNER
                ),
            )));
        }
        if request.spec.ports.iter().any(|port| port.node_port == 0) {
            return Ok(Standing::Stuck((
                "NoNodePort",
                "it needs node ports; set allocateLoadBalancerNodePorts".into(),
            )));
        }
        let existing = balancers.get(&key);
        let admission = if existing.is_none() {
            Some(state.admission.lock().await)
        } else {
            None
        };
        if existing.is_none() && balancers.by_index("owner", &owner).len() >= self.most {
            return Ok(Standing::Stuck((
                "LimitReached",
                format!("the cluster already has {} load balancers", self.most),
            )));
        }
        if claim.is_none() {
            // The status subresource takes annotations too, so the hub needs no right to change a Service's spec.
            let patch = json!({"metadata": {"resourceVersion": version, "annotations": {marks::OWNER: owner}}});
            state.services.patch_status(subject.service, &patch).await?;
            version = state
                .services
                .get(subject.service)
                .map_or(version, |claimed| claimed.resource_version());
        }
        let registration = self
            .management
            .registered
            .get(registration.key())
            .unwrap_or(registration);
        finalizer::set(
            &self.management.registered,
            &registration,
            &registration.metadata,
            subject.hub,
            true,
        )
        .await?;
        let wanted = mirror::balancer(subject, request, &self.annotations, existing.as_deref());
        converge(balancers, &key, existing.as_ref(), Some(&wanted)).await?;
        drop(admission);

        let (backends, refused) = self.backends(state, subject.service, request);
        let stored = slices.by_index("subject", &subject.index());
        let by_name: BTreeMap<&str, &Slice> = stored
            .iter()
            .map(|slice| (slice.key().name(), &**slice))
            .collect();
        let wanted_slices = mirror::slices(subject, request, backends, &by_name);
        for (name, slice) in &wanted_slices {
            let existing = stored.iter().find(|stored| stored.key().name() == name);
            converge(
                slices,
                &ObjectKey::new(key.namespace(), name),
                existing,
                Some(slice),
            )
            .await?;
        }
        for unwanted in stored
            .iter()
            .filter(|stored| !wanted_slices.contains_key(stored.key().name()))
        {
            slices.delete(unwanted).await?;
        }

        let ingress = &wanted.status.load_balancer.ingress;
        if *ingress != request.ingress {
            let patch = json!({"metadata": {"resourceVersion": version}, "status": wanted.status});
            state.services.patch_status(subject.service, &patch).await?;
        }
        Ok(match refused {
            Some(node) => Standing::Stuck((
                "BackendRefused",
                format!("node {node} has no address in --load-balancer-backend-cidrs"),
            )),
            None => Standing::Fine(if ingress.is_empty() {
                "pending"
            } else {
                "provisioned"
            }),
        })
    }

    /// The backends, and a node that was left out for its addresses.
    fn backends(
        &self,
        state: &State,
        service: &ObjectKey,
        request: &Request,
    ) -> (Backends, Option<ObjectKey>) {
        let mut backends = Backends::new();
        let mut refused = None;
        for wanted in &request.spec.ip_families {
            // Each node, with the readiness of its endpoints where that decides.
            let candidates: Vec<_> = if request.is_local() {
                let slices = state.hosts.by_index("service", &service.to_string());
                let hosts = slices
                    .iter()
                    .filter(|slice| slice.family == *wanted)
                    .flat_map(|slice| &slice.nodes);
                hosts
                    .filter_map(|(name, ready)| {
                        Some((state.nodes.get(&ObjectKey::new("", name))?, Some(*ready)))
                    })
                    .collect()
            } else {
                state
                    .nodes
                    .all()
                    .into_iter()
                    .map(|node| (node, None))
                    .collect()
            };
            for (cached, ready) in candidates {
                let Some(node) = &cached.0 else { continue };
                let of_family = || {
                    node.addresses
                        .iter()
                        .filter(|address| family(**address) == wanted)
                };
                match of_family()
                    .find(|address| self.cidrs.iter().any(|cidr| cidr.contains(*address)))
                {
                    Some(address) => {
                        *backends.entry(*address).or_default() |= ready.unwrap_or(node.ready)
                    }
                    None => refused = refused.or(of_family().next().map(|_| cached.key().clone())),
                }
            }
        }
        (backends, refused)
    }

    async fn withdraw(&self, state: &State, subject: &Subject<'_>) -> Result<Standing, Error> {
        let index = subject.index();
        let has_objects = self.mirrors.balancers.get(&subject.key()).is_some()
            || !self.mirrors.slices.by_index("subject", &index).is_empty();
        if has_objects
            && state
                .services
                .get_live(subject.service)
                .await?
                .is_none_or(|live| live.0.is_none())
        {
            self.mirrors.delete("subject", &index).await?;
            // A Service that was over the limit may fit now.
            state.queue.add(Key::All, Priority::Bulk);
        }
        Ok(Standing::Gone)
    }
}

impl Describe for State {
    fn describe(&self, view: &mut rest::Cluster) {
        self.ledger.describe(view);
    }
}
