//! `clusterhub remove`: deletes a registration and, if asked to, what `register` or `join` put into
//! its cluster.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::Args;
use cluster_tracker::{Cluster, ClusterId, ObjectKey, Source, Trust};
use clusterhub_agents::stored::{
    AGENT_NAME, CONTROLLERS_ACCOUNT, HUB_ACCOUNT, agent_namespace, agent_secret,
};
use clusterhub_core::{
    credentials::kubeconfig,
    identity::cluster::Destination,
    kubernetes::{
        dependent::WRITTEN_FOR,
        requests,
        secret::{Secret, text},
    },
    workload_cluster::{DISCOVERED_FROM, WorkloadCluster},
};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::ResourceExt;

use super::{
    accounts,
    own_account::{self, Found},
};
use crate::{
    management::{ManagementFlags, OpenCluster, object_name},
    output::say,
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[derive(Args)]
pub struct Remove {
    /// The WorkloadCluster's name
    #[arg(value_name = "NAME", value_parser = object_name)]
    name: String,
    /// The cluster's namespace; by default that of the management cluster's context
    #[arg(long, short, value_name = "NAME", value_parser = object_name)]
    namespace: Option<String>,
    /// The cluster's own context, in which to delete the hub's account or its agent too
    #[arg(long, value_name = "CONTEXT")]
    from_context: Option<String>,
    /// The kubeconfig with that context; by default --kubeconfig, or the one that kubectl uses
    #[arg(long, value_name = "FILE", requires = "from_context")]
    from_kubeconfig: Option<PathBuf>,
    /// The agent's namespace; by default the one that `join` gave it
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    agent_namespace: Option<String>,
    #[command(flatten)]
    management: ManagementFlags,
}

impl Remove {
    pub async fn run(&self) -> anyhow::Result<()> {
        let connection = self.management.connect().await?;
        let management = &connection.cluster;
        let client = management.client()?;
        let namespace = self
            .namespace
            .as_deref()
            .unwrap_or(client.default_namespace());
        let key = ObjectKey::new(namespace, &self.name);
        let found = requests::find::<WorkloadCluster>(management, &clusters().path(&key)).await;
        let declared = found?.with_context(|| format!("there is no WorkloadCluster {key}"))?;
        if let Some(mark) = declared.metadata.annotation(DISCOVERED_FROM) {
            bail!(
                "{key} is discovered, and would come back; {}",
                remedy(mark, namespace)
            );
        }
        // First, since the command cannot be run again once the registration is gone.
        if let Some(context) = &self.from_context {
            self.clean_cluster(management, &declared, context).await?;
        }
        delete(management, &clusters(), "WorkloadCluster", &key).await?;
        let secret_key = ObjectKey::new(namespace, &declared.spec.secret_ref.name);
        let secret = requests::find::<Secret>(management, &secrets().path(&secret_key)).await?;
        if secret
            .is_some_and(|secret| secret.metadata.annotations.get(WRITTEN_FOR) == Some(&self.name))
        {
            delete(management, &secrets(), "Secret", &secret_key).await?;
        }
        say(&format!("{key} removed; its add-ons and its history stay"))
    }

    async fn clean_cluster(
        &self,
        management: &Cluster,
        declared: &WorkloadCluster,
        context: &str,
    ) -> anyhow::Result<()> {
        let file = self
            .from_kubeconfig
            .as_deref()
            .or(self.management.kubeconfig());
        let kubeconfig = kubeconfig::read(&kubeconfig::paths(file))?;
        let access = kubeconfig.access(Some(context), Trust::person())?;
        let connection = OpenCluster::open(access, "the cluster").await?;
        let cluster = &connection.cluster;
        let uid = cluster.health().cluster_uid;
        ensure!(
            Destination::of(declared, uid.as_deref()) == Destination::Registered,
            "the context {context} is another cluster than {}; nothing was removed",
            self.name
        );
        if declared.spec.agent.is_some() {
            return self.delete_agent(management, cluster, declared).await;
        }
        let id = ClusterId::new(&declared.metadata.namespace, &self.name);
        let namespace = declared.system_namespace();
        let account = match own_account::find(cluster, &id, namespace).await? {
            Found::Own(account) => account,
            Found::Taken => {
                return say("the hub's account stays, since it is another registration's");
            }
            Found::Free | Found::Unmarked { .. } => own_account::usual(namespace),
        };
        // Registrations made by 21ea79c share the usual account.
        if account == own_account::usual(namespace)
            && let Some(other) =
                shares_the_account(management, cluster, declared, uid.as_deref()).await?
        {
            return say(&format!(
                "the hub's account stays, since {other} is registered for the same cluster"
            ));
        }
        delete_accounts(cluster, account.namespace(), &[account.name()]).await
    }

    async fn delete_agent(
        &self,
        management: &Cluster,
        cluster: &Cluster,
        declared: &WorkloadCluster,
    ) -> anyhow::Result<()> {
        let joined =
            requests::find::<Secret>(management, &secrets().path(&declared.join_secret())).await?;
        let recorded = agent_namespace(joined.as_ref().map(|secret| &secret.data));
        let namespace = self.agent_namespace.as_ref().unwrap_or(&recorded);
        let agent = ObjectKey::new(namespace, AGENT_NAME);
        let secret = requests::find::<Secret>(cluster, &secrets().path(&agent)).await?;
        let token = secret.map(|secret| text(&secret.data, agent_secret::TOKEN));
        let start = format!("{}/{}/", declared.metadata.namespace, self.name);
        ensure!(
            token.is_some_and(|token| token.starts_with(&start)),
            "the namespace {namespace} has no agent of {}; give --agent-namespace, or leave out --from-context",
            self.name
        );
        delete(
            cluster,
            &Source::new("apps/v1", "deployments"),
            "Deployment",
            &agent,
        )
        .await?;
        let accounts = [AGENT_NAME, HUB_ACCOUNT, CONTROLLERS_ACCOUNT];
        delete_accounts(cluster, namespace, &accounts).await?;
        delete(cluster, &secrets(), "Secret", &agent).await
    }
}

/// What to delete in place of a cluster with this [`DISCOVERED_FROM`].
fn remedy(mark: &str, namespace: &str) -> String {
    match Vec::from_iter(mark.split('/'))[..] {
        [_, "capi", name] => format!("it goes with Cluster API's Cluster {namespace}/{name}"),
        [_, "flux", name] => format!(
            "it goes with the Kustomizations and HelmReleases that name the Secret {namespace}/{name}"
        ),
        [.., name] => format!("it goes with the Secret {namespace}/{name}"),
        [] => String::new(),
    }
}

/// Another registration that uses the same cluster's account, among those that the caller may list.
async fn shares_the_account(
    management: &Cluster,
    cluster: &Cluster,
    declared: &WorkloadCluster,
    uid: Option<&str>,
) -> anyhow::Result<Option<String>> {
    let list = async |namespace: &str| {
        let path = clusters().path(&ObjectKey::new(namespace, ""));
        requests::list::<WorkloadCluster>(management, &path).await
    };
    let all = match list("").await {
        Err(error) if error.code() == Some(403) => list(&declared.metadata.namespace).await?,
        listed => listed?,
    };
    let name_of = |cluster: &WorkloadCluster| {
        format!("{}/{}", cluster.metadata.namespace, cluster.metadata.name)
    };
    let same_cluster = all
        .iter()
        .filter(|other| other.spec.agent.is_none() && uid.is_some() && other.cluster_uid() == uid);
    let may_share = |other: &&WorkloadCluster| {
        name_of(other) != name_of(declared)
            && other.system_namespace() == declared.system_namespace()
    };
    for other in same_cluster.filter(may_share) {
        let id = ClusterId::new(&other.metadata.namespace, &other.metadata.name);
        let namespace = declared.system_namespace();
        let found = own_account::find(cluster, &id, namespace).await?;
        if !matches!(found, Found::Own(account) if account != own_account::usual(namespace)) {
            return Ok(Some(name_of(other)));
        }
    }
    Ok(None)
}

/// Deletes the accounts, their own roles, all their bindings, and those of the hub's roles that
/// nobody else uses.
async fn delete_accounts(
    cluster: &Cluster,
    namespace: &str,
    accounts: &[&str],
) -> anyhow::Result<()> {
    let bindings = own_account::bindings();
    let all = own_account::all_bindings(cluster).await?;
    let is_ours = |binding: &ClusterRoleBinding| {
        let mut keys = accounts
            .iter()
            .map(|account| ObjectKey::new(namespace, account));
        keys.any(|account| own_account::is_binding_of(binding, &account))
    };
    let (ours, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_ours);
    for binding in &ours {
        delete(
            cluster,
            &bindings,
            "ClusterRoleBinding",
            &ObjectKey::new("", &binding.name_any()),
        )
        .await?;
    }
    for role in accounts::role_names() {
        if !others.iter().any(|binding| binding.role_ref.name == role) {
            delete(
                cluster,
                &Source::new(RBAC, "clusterroles"),
                "ClusterRole",
                &ObjectKey::new("", role),
            )
            .await?;
        }
    }
    for account in accounts {
        let key = ObjectKey::new(namespace, account);
        delete(
            cluster,
            &Source::new(RBAC, "rolebindings"),
            "RoleBinding",
            &key,
        )
        .await?;
        delete(cluster, &Source::new(RBAC, "roles"), "Role", &key).await?;
        delete(
            cluster,
            &Source::new("v1", "serviceaccounts"),
            "ServiceAccount",
            &key,
        )
        .await?;
    }
    Ok(())
}

/// Prints a line if the object existed.
async fn delete(
    cluster: &Cluster,
    source: &Source,
    kind: &str,
    key: &ObjectKey,
) -> anyhow::Result<()> {
    let deleted = requests::delete(cluster, &source.path(key)).await;
    if deleted.with_context(|| format!("cannot delete the {kind} {key}"))? {
        say(&format!("deleted {kind} {key}"))?;
    }
    Ok(())
}

fn clusters() -> Source {
    Source::of::<clusterhub_api::WorkloadCluster>()
}

fn secrets() -> Source {
    Source::new("v1", "secrets")
}
