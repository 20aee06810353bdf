//! The Rust contenders: one small reconciler on this library, and the same on stock kube-rs.
//!
//! A cluster's objects are the ConfigMaps in the namespace of its name. A reconcile is one live
//! GET. The first reconcile of an object only plans the next, since the one server that plays all
//! clusters could not answer 40,000 at once.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
    time::Duration,
};

use cluster_tracker as ours;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, Client, ResourceExt,
    config::KubeConfigOptions,
    runtime::{
        Config, WatchStreamExt, applier,
        controller::{Action, trigger_self},
        reflector, watcher,
    },
};
use parking_lot::Mutex;

use crate::{
    contender::{KUBE_10, KUBE_TUNED, OURS},
    projected_node::ProjectedNode,
    report::now,
};

pub const MODE: &str = "contender";

pub async fn run(name: &str, work: &str, kubeconfig: &str) {
    match (name, work.parse().map(Duration::from_secs)) {
        (OURS, Ok(again)) => tracked(kubeconfig, again).await,
        (_, Ok(again)) => stock(kubeconfig, again, if name == KUBE_10 { 10 } else { 0 }).await,
        (_, Err(_)) => stock_nodes(kubeconfig, name == KUBE_TUNED).await,
    }
}

/// The delay until an object's first real reconcile, if it is new.
fn first_delay(cluster: &str, name: &str, again: Duration) -> Option<Duration> {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static SEEN: LazyLock<Mutex<HashSet<u64>>> = LazyLock::new(Mutex::default);
    let is_new = SEEN.lock().insert(HASHER.hash_one((cluster, name)));
    is_new.then(|| again.mul_f64(fastrand::f64()))
}

async fn look(client: Client, cluster: &str, name: &str) -> kube::Result<()> {
    println!("{} asks {cluster}", now());
    let object = Api::<ConfigMap>::namespaced(client, cluster)
        .get(name)
        .await?;
    if let Some(value) = object.data.unwrap_or_default().get("sample") {
        println!("{} done {cluster} {value}", now());
    }
    Ok(())
}

#[derive(PartialEq, serde::Deserialize)]
struct Sample {
    data: Option<HashMap<String, String>>,
}

impl ours::Projection for Sample {}

struct Looker(Duration);

impl ours::Reconciler for Looker {
    const NAME: &'static str = "looker";
    type Key = ours::ObjectKey;
    type State = ours::Cache<Sample>;

    fn attach(&self, cluster: &ours::Cluster, queue: &ours::Queue<Self::Key>) -> Self::State {
        let name = cluster.id().name().to_owned();
        queue.watch(
            ours::Source::of::<ConfigMap>().within(&name),
            move |queue, event| match event {
                ours::Event::Changed(change) => queue.add(change.key.clone(), change.priority),
                ours::Event::State(ours::CacheState::Synced) => println!("{} synced {name}", now()),
                _ => {}
            },
        )
    }

    async fn reconcile(
        &self,
        cluster: &ours::Cluster,
        _: &Self::State,
        key: &Self::Key,
    ) -> Result<ours::Action, ours::BoxError> {
        if let Some(delay) = first_delay(key.namespace(), key.name(), self.0) {
            return Ok(ours::Action::RequeueAfter(delay));
        }
        look(cluster.client()?, key.namespace(), key.name()).await?;
        Ok(ours::Action::RequeueAfter(spread(self.0)))
    }
}

/// Between half and one and a half times, so that resyncs do not stay in step.
fn spread(again: Duration) -> Duration {
    again.mul_f64(0.5 + fastrand::f64())
}

async fn tracked(kubeconfig: &str, again: Duration) {
    let kubeconfig = ours::Kubeconfig::read(&[kubeconfig.into()]).unwrap();
    let tracker = ours::Tracker::default();
    let _controller = tracker.run(Looker(again), ours::QueueOptions::default());
    for name in kubeconfig.contexts() {
        let access = kubeconfig
            .access(Some(name), ours::Trust::operator())
            .unwrap();
        tracker.upsert(
            ours::ClusterId::new("default", name),
            ours::Registration::new(access),
        );
    }
    std::future::pending().await
}

/// By the name of their cluster.
type Clients = HashMap<String, Client>;

async fn clients(kubeconfig: &str) -> Clients {
    let all: kube::config::Kubeconfig =
        serde_json::from_slice(&std::fs::read(kubeconfig).unwrap()).unwrap();
    let mut clients = HashMap::new();
    for ((context, cluster), user) in all
        .contexts
        .into_iter()
        .zip(all.clusters)
        .zip(all.auth_infos)
    {
        let name = context.name.clone();
        let one = kube::config::Kubeconfig {
            current_context: Some(name.clone()),
            contexts: vec![context],
            clusters: vec![cluster],
            auth_infos: vec![user],
            ..Default::default()
        };
        let mut config = kube::Config::from_custom_kubeconfig(one, &KubeConfigOptions::default())
            .await
            .unwrap();
        config.connect_timeout = Some(Duration::from_secs(5));
        config.default_retry = false;
        clients.insert(name, config.try_into().unwrap());
    }
    clients
}

fn watch<K>(
    cluster: &str,
    api: Api<K>,
) -> impl futures::Stream<Item = watcher::Result<watcher::Event<K>>> + Send + use<K>
where
    K: kube::Resource + Clone + serde::de::DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let cluster = cluster.to_owned();
    let mut config = watcher::Config::default().any_semantic();
    config.page_size = None;
    let events = watcher(api, config)
        .default_backoff()
        .modify(|object| *object.managed_fields_mut() = Vec::new());
    events.inspect_ok(move |event| {
        if matches!(event, watcher::Event::InitDone) {
            println!("{} synced {cluster}", now());
        }
    })
}

async fn stock(kubeconfig: &str, again: Duration, workers: u16) {
    let clients = clients(kubeconfig).await;
    let (store, writer) = reflector::store();
    let objects = |(name, client): (&String, &Client)| {
        watch(name, Api::<ConfigMap>::namespaced(client.clone(), name))
            .applied_objects()
            .boxed()
    };
    // One store for all: the clusters' namespaces differ, and only whole objects are passed on.
    let ready = stream::iter([Ok(watcher::Event::Init), Ok(watcher::Event::InitDone)]);
    let events = ready.chain(
        stream::select_all(clients.iter().map(objects))
            .filter(|event| std::future::ready(event.is_ok()))
            .map_ok(watcher::Event::Apply),
    );
    let reconcile = move |object: Arc<ConfigMap>, clients: Arc<Clients>| async move {
        let cluster = object.namespace().unwrap();
        let name = object.name_any();
        if let Some(delay) = first_delay(&cluster, &name, again) {
            return Ok(Action::requeue(delay));
        }
        let work = look(clients[&cluster].clone(), &cluster, &name);
        let answer = tokio::time::timeout(Duration::from_secs(10), work).await?;
        answer.map_err(std::io::Error::other)?;
        Ok::<_, std::io::Error>(Action::requeue(spread(again)))
    };
    // What `Controller::run` runs. A Controller itself takes a merged stream only with an unstable
    // feature.
    let keys = trigger_self(reflector(writer, events).applied_objects(), ());
    applier(
        move |object, clients| Box::pin(reconcile(object, clients)),
        move |_, _: &_, _| Action::requeue(again),
        Arc::new(clients),
        store,
        keys.boxed(),
        Config::default().concurrency(workers),
    )
    .for_each(async |_| {})
    .await;
}

async fn stock_nodes(kubeconfig: &str, projects: bool) {
    for (name, client) in clients(kubeconfig).await {
        if projects {
            keep_in_store(&name, Api::<ProjectedNode>::all(client));
        } else {
            keep_in_store(&name, Api::<Node>::all(client));
        }
    }
    std::future::pending().await
}

fn keep_in_store<K>(cluster: &str, api: Api<K>)
where
    K: kube::Resource<DynamicType = ()>
        + Clone
        + serde::de::DeserializeOwned
        + std::fmt::Debug
        + Send
        + Sync
        + 'static,
{
    let (store, writer) = reflector::store();
    tokio::spawn(reflector(writer, watch(cluster, api)).for_each(move |_| {
        std::hint::black_box(&store);
        std::future::ready(())
    }));
}
