//! Finds the other registrations of a cluster's API server.

use std::collections::BTreeSet;

use cluster_tracker::ClusterId;

use crate::{
    fleet::endpoints::Claimant,
    objects::workload_cluster::id_of,
    server::{auth::Caller, problem::Problem, state::AppState},
};

const MAX_TWINS: usize = 20;

/// As `NAMESPACE/NAME`, and only those that the caller may see.
pub async fn visible(
    state: &AppState,
    caller: &Caller,
    id: &ClusterId,
    server: Option<&str>,
) -> Result<Vec<String>, Problem> {
    let mut scope = caller.scope().await?;
    let mut visible = Vec::new();
    for twin in all(state, id, server) {
        if visible.len() < MAX_TWINS && scope.includes(twin.namespace()).await? {
            visible.push(twin.to_string());
        }
    }
    Ok(visible)
}

fn all(state: &AppState, id: &ClusterId, server: Option<&str>) -> BTreeSet<ClusterId> {
    let endpoints = &state.hub.fleet.directory.endpoints;
    let claim_of = |id: &ClusterId| endpoints.claim(&Claimant::Registration(id.clone()));
    let own = claim_of(id);
    let mut twins = BTreeSet::new();
    // Sites behind NAT may share an address and be different clusters, so the route counts.
    if let Some(own) = &own {
        for other in endpoints.claims_on(own.route.address()) {
            if let Claimant::Registration(twin) = &other.claimant
                && other.route == own.route
                && other.path == own.path
            {
                twins.insert(twin.clone());
            }
        }
    }
    // Without the proxy, this replica knows of another replica's cluster only what its status says.
    if let (Some(management), Some(server)) = (&state.hub.management, server) {
        let server = normalised(server);
        management.workload_clusters.for_each(|key, other| {
            let other_server = other.status.server.as_deref();
            if other_server.is_some_and(|other| normalised(other) == server) {
                let twin = id_of(key);
                if own.is_none() || claim_of(&twin).is_none() {
                    twins.insert(twin);
                }
            }
        });
    }
    twins.remove(id);
    twins
}

fn normalised(server: &str) -> String {
    let ended = format!("{}/", server.to_ascii_lowercase());
    ended.replacen(":443/", "/", 1)
}
