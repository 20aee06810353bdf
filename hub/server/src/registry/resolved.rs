//! How a cluster can be reached for now, and what its status says of that.

use std::sync::Arc;

use cluster_tracker::{Access, Cache, Location, Reason, Stage};
use clusterhub_agents::joined::AgentConnector;
use clusterhub_core::{
    fleet::{directory::NoAccess, view::ClusterView},
    kubernetes::conditions::{CREDENTIALS_VALID, Condition},
    workload_cluster::{WorkloadCluster, key_of},
};

use super::credentials::Credentials;

pub struct ResolvedAccess {
    pub access: Result<Access, NoAccess>,
    pub location: Option<Location>,
    pub condition: Condition,
}

impl ResolvedAccess {
    pub fn of(credentials: &Credentials) -> Self {
        Self {
            access: credentials.access(),
            location: credentials.location(),
            condition: credentials.condition(),
        }
    }

    /// Once an agent has joined, its connector supplies the access.
    pub fn of_joined(cluster: &WorkloadCluster, connector: Option<&Arc<AgentConnector>>) -> Self {
        let Some(connector) = connector else {
            let reason = Reason::InvalidCredentials;
            let message = "it has an agent, and the hub accepts none; add --tunnel-listen";
            return Self {
                access: Err(NoAccess {
                    reason,
                    message: message.into(),
                }),
                location: None,
                condition: Condition::fails(CREDENTIALS_VALID, reason.as_str(), message),
            };
        };
        Self {
            access: Err(NoAccess {
                reason: Reason::Pending,
                message: "waiting for its agent to join".into(),
            }),
            location: connector.location(),
            condition: match cluster.enrolment() {
                Some(_) => Condition::holds(CREDENTIALS_VALID, "Valid", ""),
                None => Condition::pending(CREDENTIALS_VALID),
            },
        }
    }
}

/// The tracker's message cannot say where the credentials came from.
pub fn name_the_rejected_secret(view: &mut ClusterView, declarations: &Cache<WorkloadCluster>) {
    if view.stage == Some(Stage::Auth)
        && let Some(declared) = declarations.get(&key_of(&view.id))
        && declared.spec.agent.is_none()
    {
        let secret = &declared.spec.secret_ref.name;
        view.message += &format!(" (Secret {}/{secret})", view.id.namespace());
    }
}
