//! What the hub, `clusterhub join` and the agent store for each other. Never rename any of it.

use cluster_tracker::ClusterId;
use clusterhub_api::SecretFormat;

use super::{Meta, marks::label_value};

/// Annotation on a WorkloadCluster: the hub's CA in PEM, which `clusterhub join` pins.
pub const HUB_AUTHORITY: &str = "clusterhub.dev/hub-ca";
/// Annotation on a WorkloadCluster: an [`Enrolment`]. Removing it revokes the agent.
pub const ENROLMENT: &str = "clusterhub.dev/enrolment";
/// Label on a Secret: the name of the hub that publishes it.
pub const PUBLISHED_BY: &str = "clusterhub.dev/published-by";

/// The account in a workload cluster that the hub acts as.
pub const HUB_ACCOUNT: &str = "clusterhub";
/// The opt-in account whose credentials the hub publishes for other controllers.
pub const CONTROLLERS_ACCOUNT: &str = "clusterhub-controllers";
pub const DEFAULT_NAMESPACE: &str = "clusterhub-agent";
/// Of the agent's Deployment, account, role and Secret.
pub const AGENT_NAME: &str = "clusterhub-agent";

/// The keys of the Secret that a joined WorkloadCluster refers to.
pub mod join_secret {
    pub const TOKEN_DIGEST: &str = "token-digest";
    pub const EXPIRES: &str = "expires";
    /// `true` if the token may give the name to another cluster.
    pub const REPLACE: &str = "replace";
}

/// The keys of the agent's Secret. The agent adds the last three itself.
pub mod agent_secret {
    pub const HUB_URL: &str = "hub-url";
    pub const HUB_AUTHORITY: &str = "hub-ca.crt";
    pub const PROXY_URL: &str = "proxy-url";
    pub const TOKEN: &str = "token";
    /// `true` if the account for other controllers exists.
    pub const HAS_CONTROLLERS: &str = "controllers";
    /// The key of a join that is under way.
    pub const JOINING_KEY: &str = "joining.key";
    pub const KEY: &str = "tls.key";
    pub const CERTIFICATE: &str = "tls.crt";
}

/// Which key has used which join token.
#[derive(Clone, PartialEq)]
pub struct Enrolment {
    pub token_digest: String,
    pub key_digest: String,
}

impl Enrolment {
    pub fn of(cluster: &Meta) -> Option<Self> {
        let (token_digest, key_digest) = cluster.annotation(ENROLMENT)?.split_once('/')?;
        Some(Self {
            token_digest: token_digest.into(),
            key_digest: key_digest.into(),
        })
    }

    pub fn to_annotation(&self) -> String {
        format!("{}/{}", self.token_digest, self.key_digest)
    }
}

/// The URL by which the proxy's callers ask for a joined cluster. No resolver knows its host, and no
/// usual `NO_PROXY` matches it.
pub fn server_url(hub: &str, id: &ClusterId) -> String {
    let name = label_value(id.name());
    format!("https://{name}.{}.{hub}.clusterhub.invalid", id.namespace())
}

/// The Secret in which the hub publishes a cluster's credentials for other controllers.
pub fn published_name(cluster: &str, format: SecretFormat) -> String {
    match format {
        SecretFormat::ArgoCD => super::secret::name_for(cluster, "argocd"),
        _ => super::secret::name_for(cluster, "kubeconfig"),
    }
}
