//! What the hub, `clusterhub join` and the agent store for each other. Never rename any of it.

use cluster_tracker::ClusterId;
use clusterhub_core::kubernetes::{
    marks::{digest, label_value, slug},
    secret::{Data, text},
};

/// The account in a workload cluster that the hub acts as.
pub const HUB_ACCOUNT: &str = "clusterhub";
/// The opt-in account whose credentials the hub publishes for other controllers.
pub const CONTROLLERS_ACCOUNT: &str = "clusterhub-controllers";
/// The namespace of every agent that 21ea79c joined.
pub const DEFAULT_NAMESPACE: &str = "clusterhub-agent";
/// Of the agent's Deployment, account, role and Secret.
pub const AGENT_NAME: &str = "clusterhub-agent";

/// The keys of a joined cluster's Secret `NAME-join`.
pub mod join_secret {
    use super::{Data, text};

    pub const TOKEN_DIGEST: &str = "token-digest";
    pub const EXPIRES: &str = "expires";
    /// `true` if the token may give the name to another cluster.
    pub const REPLACE: &str = "replace";
    /// The ID of the WorkloadCluster, so that a new one of its name inherits nothing.
    pub const ID: &str = "id";
    /// An `Enrolment` as text, or empty. Only 21ea79c has left this key out.
    pub const ENROLMENT: &str = "enrolment";
    pub const AGENT_NAMESPACE: &str = "agent-namespace";
    /// The ClusterRoleBindings that `join` has ever printed, with spaces between them.
    pub const BINDINGS: &str = "bindings";

    /// Whether the Secret belongs to the WorkloadCluster with this ID, and not to an earlier one.
    pub fn is_for(data: &Data, id: &str) -> bool {
        let own = text(data, ID);
        own.is_empty() || own == id
    }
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

/// The namespace of the agent of a cluster that has been joined.
pub fn agent_namespace(join_secret: Option<&Data>) -> String {
    let recorded = join_secret.map(|data| text(data, join_secret::AGENT_NAMESPACE));
    recorded
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| DEFAULT_NAMESPACE.into())
}

/// A name for a registration's own account or namespace in its cluster.
pub fn own_name(id: &ClusterId) -> String {
    let name = slug(id.name(), 40).replace('.', "-");
    format!("clusterhub-{name}-{}", digest(id.to_string(), 8))
}

/// The end of each joined cluster's host name. Only the hub's proxy can reach those.
pub const JOINED_DOMAIN: &str = ".clusterhub.invalid";

/// The URL by which the proxy's callers ask for a joined cluster. No resolver knows its host, and no
/// usual `NO_PROXY` matches it.
pub fn server_url(hub: &str, id: &ClusterId) -> String {
    let name = label_value(id.name());
    format!("https://{name}.{}.{hub}{JOINED_DOMAIN}", id.namespace())
}
