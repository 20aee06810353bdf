//! `clusterhub join`: declares a cluster that the hub cannot dial, and prints its agent's manifests.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use cluster_tracker::{ClusterId, Kubeconfig};
use clusterhub_agents::{
    protocol::{
        dial::HubUrl,
        identity::{ClusterRef, JoinToken},
    },
    stored::{agent_namespace, join_secret, own_name},
};
use clusterhub_api::{AgentStatus, SecretFormat, WorkloadCluster};
use clusterhub_core::{
    config::{durations, timings::timings},
    identity,
    kubernetes::{
        Meta,
        dependent::JOIN_SUFFIX,
        marks,
        secret::{Data, text},
    },
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    accounts::{self, Rights},
    agent_manifests::AgentManifests,
    registration::{Registration, RegistrationFlags},
};
use crate::{management::object_name, output::print};

const DEFAULT_IMAGE: &str = concat!("clusterhub:", env!("CARGO_PKG_VERSION"));
const HUB_POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Join {
    /// The WorkloadCluster's name
    #[arg(value_name = "NAME", value_parser = object_name)]
    name: String,
    /// Where the cluster reaches the hub's --tunnel-listen, as wss://HOST:PORT or ws://HOST:PORT
    #[arg(long, value_name = "URL", required_unless_present = "revoke")]
    hub_url: Option<HubUrl>,
    #[command(flatten)]
    registration: RegistrationFlags,
    #[command(flatten)]
    rights: Rights,
    /// The Secrets in which the hub keeps credentials for other controllers, such as Flux
    #[arg(
        long,
        value_name = "FORMATS",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(requires = "controllers_role")]
    publish: Vec<Publish>,
    /// The ClusterRole that those controllers get, such as cluster-admin
    #[arg(long, value_name = "NAME", requires = "publish")]
    controllers_role: Option<String>,
    /// The agent's image, which is the hub's
    #[arg(long, value_name = "IMAGE", default_value = DEFAULT_IMAGE)]
    image: String,
    /// A Secret in the agent's namespace with the login for that image's registry
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    image_pull_secret: Option<String>,
    /// The agent's namespace; by default the one that it has, or one that is named after the registration
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    agent_namespace: Option<String>,
    /// The HTTP, HTTPS or SOCKS5 proxy through which the agent reaches the hub
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
    /// How long the join token can be used
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = durations::from_flag)]
    valid_for: Duration,
    /// Let another cluster take the name, such as one that was rebuilt
    #[arg(long)]
    replace: bool,
    /// Shut the cluster's agent out at once, end any unused join token, and print no manifests
    #[arg(long, conflicts_with_all = ["hub_url", "replace", "publish", "allow", "label"])]
    revoke: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Publish {
    Kubeconfig,
    Argocd,
}

impl Join {
    pub async fn run(self) -> anyhow::Result<()> {
        let proxied = json!({"server": "https://hub.invalid", "proxy-url": self.proxy_url});
        let location = Kubeconfig::single(proxied, json!({})).location(None);
        location.context("--proxy-url")?;
        let management = self.registration.management.connect().await?;
        let registration = self
            .registration
            .registration(&management, &self.name, JOIN_SUFFIX)?;
        let id = &registration.id;
        let existing = registration.inspect().await?;
        ensure!(
            existing
                .as_ref()
                .is_none_or(|cluster| cluster.spec.agent.is_some()),
            "{id} is registered without an agent; choose another name, or give it one with \
             `kubectl patch workloadcluster {} -n {} --type merge -p '{{\"spec\":{{\"agent\":{{}}}}}}'`",
            id.name(),
            id.namespace()
        );
        let Some(hub_url) = &self.hub_url else {
            let cluster = existing.with_context(|| format!("there is no WorkloadCluster {id}"))?;
            return revoke(&registration, cluster).await;
        };
        // A new WorkloadCluster gets its UID from the first write, and the second keeps it as its ID.
        let cluster = registration.write_cluster(json!({}), self.spec()).await?;
        let annotations = json!({marks::ID: enrolment_id(&cluster)});
        registration.write_cluster(annotations, self.spec()).await?;
        let has_authority = |agent: &AgentStatus| !agent.hub_authority.is_empty();
        let agent = until_status(&registration, has_authority).await?;
        self.offer_token(&registration, cluster, &agent, hub_url)
            .await
    }

    /// Stores a new join token, and prints the manifests that hold it.
    async fn offer_token(
        &self,
        registration: &Registration<'_>,
        cluster: WorkloadCluster,
        agent: &AgentStatus,
        hub_url: &HubUrl,
    ) -> anyhow::Result<()> {
        let id = &registration.id;
        let enrolment_id = &enrolment_id(&cluster);
        let earlier = earlier_offer(registration, enrolment_id).await?;
        let namespace = self
            .agent_namespace
            .clone()
            .unwrap_or_else(|| default_namespace(id, earlier.as_ref(), agent));

        let token = JoinToken::generate(ClusterRef::new(id, enrolment_id));
        let expires = Timestamp::now() + self.valid_for;
        let manifests = AgentManifests {
            namespace: &namespace,
            system_namespace: cluster.spec.system_namespace.as_deref(),
            image: &self.image,
            pull_secret: self.image_pull_secret.as_deref(),
            hub_url,
            proxy_url: self.proxy_url.as_deref(),
            authority: &agent.hub_authority,
            token: &token,
            rights: &self.rights,
            has_controllers: cluster
                .spec
                .agent
                .is_some_and(|agent| !agent.publish.is_empty()),
            controllers_role: self.controllers_role.as_deref(),
        };
        let objects = manifests.objects()?;
        let granted = earlier
            .as_ref()
            .map(|data| text(data, join_secret::BINDINGS))
            .unwrap_or_default();
        let mut granted = BTreeSet::from_iter(granted.split_whitespace());
        let is_unrecorded = granted.is_empty() && !agent.enrolment.is_empty();
        let left_over = manifests.left_over(&objects, &granted);
        granted.extend(accounts::bindings_in(&objects));
        let mut offer = json!({
            join_secret::ID: enrolment_id,
            join_secret::TOKEN_DIGEST: token.identity().token_digest,
            join_secret::EXPIRES: expires.to_string(),
            join_secret::REPLACE: self.replace.to_string(),
            join_secret::AGENT_NAMESPACE: namespace,
            join_secret::BINDINGS: Vec::from_iter(granted).join(" "),
        });
        if earlier.is_none() {
            offer[join_secret::ENROLMENT] = json!(agent.enrolment);
        }
        registration.write_secret(&offer).await?;

        print(&serde_saphyr::to_string_multiple(&objects)?)?;
        if let Some(advice) = accounts::how_to_take_away(&left_over) {
            eprintln!("{id} {advice}");
        }
        if is_unrecorded {
            eprintln!(
                "{id} keeps any right that an earlier join gave it. To see them, run this in its cluster, \
                 and delete those that you no longer want:\n  kubectl get clusterrolebindings -o name | grep /{namespace}:"
            );
        }
        if !agent.enrolment.is_empty() {
            let who = if self.replace {
                "Any cluster can take the name with this token"
            } else {
                "Only the same cluster can use this token, unless you add --replace"
            };
            eprintln!("{id} is in use. {who}. Its present agent is then shut out.");
        }
        eprintln!("{id} waits for its agent. The join token works once, until {expires:.0}.");
        Ok(())
    }

    /// Without `--publish`, what is published stays as it is.
    fn spec(&self) -> Value {
        let formats = [
            (Publish::Kubeconfig, SecretFormat::Kubeconfig),
            (Publish::Argocd, SecretFormat::ArgoCD),
        ];
        let chosen = formats
            .iter()
            .filter(|(choice, _)| self.publish.contains(choice));
        let publish = Vec::from_iter(chosen.map(|(_, format)| format));
        let mut spec = json!({"agent": {}, "renewToken": null});
        if !publish.is_empty() {
            spec["agent"]["publish"] = json!(publish);
        }
        spec
    }
}

fn enrolment_id(cluster: &WorkloadCluster) -> String {
    let uid = cluster.uid().unwrap_or_default();
    identity::enrolment::id(&Meta::from(&cluster.metadata), &uid).into()
}

/// The data of the join Secret, unless that is left from another WorkloadCluster of this name.
async fn earlier_offer(
    registration: &Registration<'_>,
    enrolment_id: &str,
) -> anyhow::Result<Option<Data>> {
    let stored = registration.secret(&registration.secret_name).await?;
    let data = stored.map(|secret| secret.data);
    Ok(data.filter(|data| join_secret::is_for(data, enrolment_id)))
}

/// The namespace that the cluster's agent has, or a new one if it was never joined.
fn default_namespace(id: &ClusterId, earlier: Option<&Data>, agent: &AgentStatus) -> String {
    match earlier {
        None if agent.enrolment.is_empty() => own_name(id),
        _ => agent_namespace(earlier),
    }
}

async fn revoke(registration: &Registration<'_>, cluster: WorkloadCluster) -> anyhow::Result<()> {
    let enrolment_id = enrolment_id(&cluster);
    let earlier = earlier_offer(registration, &enrolment_id).await?;
    let agent = cluster.status.and_then(|status| status.agent);
    let namespace = default_namespace(
        &registration.id,
        earlier.as_ref(),
        &agent.unwrap_or_default(),
    );
    let cleared = json!({
        join_secret::ID: enrolment_id,
        join_secret::TOKEN_DIGEST: "",
        join_secret::ENROLMENT: "",
        join_secret::AGENT_NAMESPACE: namespace,
    });
    registration.write_secret(&cleared).await?;
    until_status(registration, |agent| agent.enrolment.is_empty()).await?;
    eprintln!(
        "{} is revoked: no agent counts until it is joined again.",
        registration.id
    );
    Ok(())
}

/// Waits for the hub to put its CA into the status. So whoever may add a cluster to one namespace
/// needs no right in the hub's.
async fn until_status(
    registration: &Registration<'_>,
    is_ready: impl Fn(&AgentStatus) -> bool,
) -> anyhow::Result<AgentStatus> {
    let id = &registration.id;
    let wait = timings().command_wait;
    let deadline = Instant::now() + wait;
    loop {
        let cluster = registration.cluster().await?;
        let cluster = cluster.with_context(|| format!("{id} has been deleted"))?;
        if let Some(agent) = cluster
            .status
            .and_then(|status| status.agent)
            .filter(&is_ready)
        {
            return Ok(agent);
        }
        ensure!(
            Instant::now() < deadline,
            "no hub has taken {id} up in {wait:?}; check that one runs with --tunnel-listen \
             and serves this namespace and these labels, then run this command again"
        );
        sleep(HUB_POLL).await;
    }
}
