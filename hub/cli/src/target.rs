//! Finds the clusters that a command names, and describes one.

use anyhow::{bail, ensure};
use clap::Args;
use clusterhub_api::rest;
use clusterhub_core::kubernetes::selector;
use kube::core::Selector;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    output::{Format, print, print_data},
    remote::{HubFlags, Remote, with_query},
    views,
};

#[derive(Args)]
pub struct Target {
    /// The cluster, as NAME or NAMESPACE/NAME
    cluster: String,
    /// The cluster's namespace, needed only if several have a cluster of that name
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    connection: HubFlags,
}

/// One cluster by its name, or several by their labels.
#[derive(Args)]
pub struct Targets {
    /// The cluster, as NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "selector")]
    cluster: Option<String>,
    /// In place of a name, every cluster with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = some_labels, conflicts_with = "cluster")]
    selector: Option<Selector>,
    /// Only this namespace; needed with a name only if several have a cluster of that name
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    pub connection: HubFlags,
}

/// An unset shell variable must not turn into an action on the whole fleet.
pub fn some_labels(text: &str) -> Result<Selector, String> {
    if text.trim().is_empty() {
        return Err("is empty, and would select every cluster".into());
    }
    selector::parse(text)
}

/// A cluster that a command is about.
pub struct Found {
    /// `NAMESPACE/NAME`.
    pub id: String,
    /// In the REST API.
    pub path: String,
}

impl Found {
    fn new(namespace: &str, name: &str) -> Self {
        let encode = |part| utf8_percent_encode(part, NON_ALPHANUMERIC);
        Self {
            id: format!("{namespace}/{name}"),
            path: format!("/api/v1/clusters/{}/{}", encode(namespace), encode(name)),
        }
    }

    /// A context's name may itself contain a slash, so the list decides what was meant.
    pub async fn by_name(
        remote: &Remote,
        name: &str,
        namespace: Option<&str>,
    ) -> anyhow::Result<Self> {
        if let Some(namespace) = namespace {
            return Ok(Self::new(namespace, name));
        }
        let mut found = remote
            .get::<rest::ClusterList>("/api/v1/clusters")
            .await?
            .items;
        found.retain(|cluster| {
            cluster.name == name || format!("{}/{}", cluster.namespace, cluster.name) == name
        });
        match found.as_slice() {
            [only] => Ok(Self::new(&only.namespace, &only.name)),
            [] => bail!(
                "there is no cluster {name}; `clusterhub status` lists them, and the outages of a removed one need --namespace"
            ),
            [first, second, ..] => {
                bail!(
                    "{name} is in {} and {}; add --namespace",
                    first.namespace,
                    second.namespace
                )
            }
        }
    }
}

impl Targets {
    pub async fn find(&self, remote: &Remote) -> anyhow::Result<Vec<Found>> {
        if let Some(name) = &self.cluster {
            return Ok(vec![
                Found::by_name(remote, name, self.namespace.as_deref()).await?,
            ]);
        }
        let labels = self.selector.as_ref().map(Selector::to_string);
        let parameters = [
            ("namespace", self.namespace.clone()),
            ("labelSelector", labels),
        ];
        let list: rest::ClusterList = remote
            .get(&with_query("/api/v1/clusters", &parameters))
            .await?;
        ensure!(!list.items.is_empty(), "no cluster matches the selector");
        Ok(list
            .items
            .iter()
            .map(|cluster| Found::new(&cluster.namespace, &cluster.name))
            .collect())
    }
}

impl Target {
    pub async fn describe(&self, format: Format) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        let Found { path, .. } =
            Found::by_name(&remote, &self.cluster, self.namespace.as_deref()).await?;
        let cluster: rest::Cluster = remote.get(&path).await?;
        if format.is_data() {
            return print_data(&cluster, format);
        }
        // Only the owning replica has the Nodes. The rest is shown even while there is no owner.
        let nodes = remote.get::<rest::NodeList>(&format!("{path}/nodes")).await;
        print(&views::description(
            &cluster,
            &nodes.unwrap_or_default().items,
        ))
    }
}
