//! `clusterhub status`: lists a hub's clusters, and follows their changes.

use std::collections::HashMap;

use anyhow::bail;
use bytes::Bytes;
use clap::Args;
use clusterhub_api::{NodeCounts, rest};
use clusterhub_core::kubernetes::{selector, version::is_of_version};
use eventsource_stream::Eventsource;
use http::Method;
use http_body_util::BodyExt;
use kube::core::{Selector, SelectorExt};
use tokio_stream::StreamExt;

use crate::{
    output::{Format, Table, print, print_data},
    remote::{HubFlags, REQUEST_TIMEOUT, with_query},
    views,
};

#[derive(Args)]
pub struct Status {
    /// Only this namespace
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// Only clusters with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = selector::parse)]
    selector: Option<Selector>,
    /// Only these states, separated by commas
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<String>,
    /// Only clusters that have a node which is not ready
    #[arg(long)]
    unready_nodes: bool,
    /// Only this version of Kubernetes, such as 1.34
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// The form of the output
    #[arg(
        long,
        short,
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    output: Format,
    /// Then print each cluster again when it changes
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    connection: HubFlags,
}

impl Status {
    pub async fn run(&self) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        // Opened first, so that no change falls between the list and the stream.
        let events = if self.watch {
            Some(
                remote
                    .send(Method::GET, "/api/v1/events", Bytes::new())
                    .await?,
            )
        } else {
            None
        };
        let mut list: rest::ClusterList = remote.get(&self.list_path()).await?;
        if self.output != Format::Table {
            add_callers(&mut list, remote.get("/api/v1/callers").await?);
        }
        if self.output.is_data() && !self.watch {
            return print_data(&list, self.output);
        }
        let work = remote.get("/api/v1/work").await?;
        add_parked_work(&mut list, work);
        if list.items.is_empty() {
            eprintln!("No clusters found.");
        }
        let mut printer = Printer {
            flags: self,
            table: views::cluster_table(self.output == Format::Wide),
            shown: HashMap::new(),
        };
        printer.print(list.items)?;

        let Some(response) = events else {
            return Ok(());
        };
        let bytes = response
            .into_body()
            .into_data_stream()
            .timeout(REQUEST_TIMEOUT);
        let mut events = std::pin::pin!(bytes.map_while(Result::ok).eventsource());
        while let Some(Ok(event)) = events.next().await {
            let changed = match event.event.as_str() {
                "resync" => {
                    remote
                        .get::<rest::ClusterList>(&self.list_path())
                        .await?
                        .items
                }
                "cluster" => vec![serde_json::from_str(&event.data)?],
                "removed" => vec![removed(serde_json::from_str(&event.data)?)],
                _ => continue,
            };
            printer.print(changed)?;
        }
        bail!("lost the connection to the hub")
    }

    fn list_path(&self) -> String {
        let parameters = [
            ("namespace", self.namespace.clone()),
            ("state", Some(self.state.join(","))),
            (
                "labelSelector",
                self.selector.as_ref().map(Selector::to_string),
            ),
            ("unreadyNodes", self.unready_nodes.then(|| "true".into())),
            ("kubernetesVersion", self.kubernetes_version.clone()),
        ];
        with_query("/api/v1/clusters", &parameters)
    }

    /// The event stream has no filters, so those of the list are applied here as well.
    fn matches(&self, cluster: &rest::Cluster) -> bool {
        let in_namespace = self
            .namespace
            .as_ref()
            .is_none_or(|only| *only == cluster.namespace);
        let has_labels = self
            .selector
            .as_ref()
            .is_none_or(|labels| labels.matches(&cluster.labels));
        let in_state = self.state.is_empty()
            || self
                .state
                .iter()
                .any(|state| state.trim().eq_ignore_ascii_case(&cluster.state));
        let by_nodes = !self.unready_nodes || views::has_unready_nodes(cluster);
        let version = cluster.kubernetes_version.as_deref();
        let by_version = self
            .kubernetes_version
            .as_ref()
            .is_none_or(|wanted| is_of_version(version, wanted));
        in_namespace && has_labels && in_state && by_nodes && by_version
    }
}

/// A list has the queues of the replica that answers, and of no other.
fn add_parked_work(list: &mut rest::ClusterList, work: rest::Work) {
    let by_cluster = |parked: rest::ParkedWork| ((parked.namespace, parked.name), parked.keys);
    let parked: HashMap<_, _> = work.parked.into_iter().map(by_cluster).collect();
    for cluster in &mut list.items {
        if let Some(keys) = parked.get(&(cluster.namespace.clone(), cluster.name.clone())) {
            cluster.queue.parked = *keys;
        }
    }
}

fn add_callers(list: &mut rest::ClusterList, mut callers: rest::CallersList) {
    for cluster in list.items.iter_mut().filter(|_| callers.enabled) {
        let id = format!("{}/{}", cluster.namespace, cluster.name);
        cluster.callers = Some(rest::Callers {
            missing_replicas: callers.missing_replicas.clone(),
            ..callers.clusters.remove(&id).unwrap_or_default()
        });
    }
}

fn removed(mut cluster: rest::Cluster) -> rest::Cluster {
    cluster.state = "Removed".into();
    cluster.since = jiff::Timestamp::now();
    cluster
}

struct Printer<'a> {
    flags: &'a Status,
    table: Table,
    /// By namespace and name.
    shown: HashMap<(String, String), Gist>,
}

/// What must differ for a cluster to be printed again.
#[derive(PartialEq)]
struct Gist {
    state: String,
    reason: String,
    nodes: Option<NodeCounts>,
    stale: bool,
    expected_offline: bool,
}

impl Printer<'_> {
    /// Prints the clusters that match or once did, unless their line is unchanged.
    fn print(&mut self, clusters: Vec<rest::Cluster>) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for cluster in clusters {
            let key = (cluster.namespace.clone(), cluster.name.clone());
            let gist = Gist {
                state: cluster.state.clone(),
                reason: cluster.reason.clone(),
                nodes: cluster.nodes,
                stale: cluster.stale,
                expected_offline: cluster.expected_offline,
            };
            let is_news = match self.shown.get(&key) {
                Some(shown) => *shown != gist,
                None => self.flags.matches(&cluster),
            };
            if !is_news {
                continue;
            }
            self.shown.insert(key, gist);
            match self.flags.output {
                Format::Json => print_data(&cluster, Format::Json)?,
                Format::Yaml => {
                    print("---\n")?;
                    print_data(&cluster, Format::Yaml)?;
                }
                Format::Table | Format::Wide => rows.push(views::cluster_row(&cluster)),
            }
        }
        print(&self.table.render(rows))
    }
}
