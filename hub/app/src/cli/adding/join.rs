//! `clusterhub join`: declares a cluster that the hub cannot dial, and prints its agent's manifests.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use clusterhub_api::SecretFormat;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    accounts::Rights,
    agent_manifests::AgentManifests,
    registration::{Registration, RegistrationFlags},
};
use crate::{
    cli::{management::object_name, output::print},
    config::{durations, kubeconfig, timings::timings},
    identity,
    objects::{
        Meta,
        agent::{DEFAULT_NAMESPACE, Enrolment, HUB_AUTHORITY, join_secret},
        dependent::JOIN_SUFFIX,
        marks,
    },
    tunnel::{
        dial::HubUrl,
        identity::{ClusterRef, JoinToken},
    },
};

const DEFAULT_IMAGE: &str = concat!("clusterhub:", env!("CARGO_PKG_VERSION"));
const HUB_POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Join {
    /// The WorkloadCluster's name
    #[arg(value_name = "NAME", value_parser = object_name)]
    name: String,
    /// Where the cluster reaches the hub's --tunnel-listen, as wss://HOST:PORT or ws://HOST:PORT
    #[arg(long, value_name = "URL")]
    hub_url: HubUrl,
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
    /// The agent's namespace
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = object_name)]
    agent_namespace: String,
    /// The HTTP, HTTPS or SOCKS5 proxy through which the agent reaches the hub
    #[arg(long, value_name = "URL")]
    proxy_url: Option<String>,
    /// How long the join token can be used
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = durations::from_flag)]
    valid_for: Duration,
    /// Let another cluster take the name, such as one that was rebuilt
    #[arg(long)]
    replace: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Publish {
    Kubeconfig,
    Argocd,
}

impl Join {
    pub async fn run(self) -> anyhow::Result<()> {
        let proxied = json!({"server": "https://hub.invalid", "proxy-url": self.proxy_url});
        kubeconfig::single(&proxied, &json!({}))?
            .location(None)
            .context("--proxy-url")?;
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
        let cluster = registration.write_cluster(json!({}), self.spec()).await?;
        let marks = Meta::from(&cluster.metadata);
        let uid = cluster.uid().unwrap_or_default();
        let enrolment_id = identity::enrolment::id(&marks, &uid);
        registration
            .write_cluster(json!({marks::ID: enrolment_id}), self.spec())
            .await?;
        let authority = hub_authority(&registration).await?;

        let token = JoinToken::generate(ClusterRef::new(id, enrolment_id))?;
        let expires = Timestamp::now() + self.valid_for;
        let offer = json!({
            join_secret::TOKEN_DIGEST: token.identity().token_digest,
            join_secret::EXPIRES: expires.to_string(),
            join_secret::REPLACE: self.replace.to_string(),
        });
        registration.write_secret(&offer).await?;

        let manifests = AgentManifests {
            namespace: &self.agent_namespace,
            image: &self.image,
            hub_url: &self.hub_url,
            proxy_url: self.proxy_url.as_deref(),
            authority: &authority,
            token: &token,
            rights: &self.rights,
            has_controllers: cluster
                .spec
                .agent
                .is_some_and(|agent| !agent.publish.is_empty()),
            controllers_role: self.controllers_role.as_deref(),
        };
        print(&serde_saphyr::to_string_multiple(&manifests.objects()?)?)?;
        if Enrolment::of(&marks).is_some() {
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

/// The hub puts its CA on the WorkloadCluster. So whoever may add a cluster to one namespace needs no
/// right in the hub's.
async fn hub_authority(registration: &Registration<'_>) -> anyhow::Result<String> {
    let id = &registration.id;
    let wait = timings().command_wait;
    let deadline = Instant::now() + wait;
    loop {
        let cluster = registration.cluster().await?;
        let cluster = cluster.with_context(|| format!("{id} has been deleted"))?;
        if let Some(authority) = cluster.annotations().get(HUB_AUTHORITY) {
            return Ok(authority.clone());
        }
        ensure!(
            Instant::now() < deadline,
            "no hub has taken {id} up in {wait:?}; check that one runs with --tunnel-listen \
             and serves this namespace and these labels, then run this command again"
        );
        sleep(HUB_POLL).await;
    }
}
