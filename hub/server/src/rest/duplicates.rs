//! Finds the other registrations of a cluster's API server.

use std::collections::BTreeSet;

use cluster_tracker::ClusterId;
use clusterhub_core::{
    fleet::endpoints::Claimant,
    workload_cluster::{WorkloadCluster, id_of, server_key},
};

use crate::{
    auth::{Caller, Scope},
    handlers::AppState,
    problem::Problem,
};

const MAX_DUPLICATES: usize = 20;

/// The duplicates as `NAMESPACE/NAME`, and only those that the caller may see.
pub async fn visible(
    state: &AppState,
    caller: &Caller,
    id: &ClusterId,
    server: Option<&str>,
) -> Result<Vec<String>, Problem> {
    let mut scope = caller.scope().await?;
    let endpoints = &state.fleet.directory.endpoints;
    let claim_of = |id: &ClusterId| endpoints.claim(&Claimant::Registration(id.clone()));
    let own = claim_of(id);
    let mut duplicates = BTreeSet::new();
    if let Some(own) = &own {
        let claimed = endpoints.registrations_like(own);
        duplicates.extend(first_visible(claimed, id, &mut scope).await?);
    }
    // Without the proxy, this replica knows of another replica's cluster only what its status says.
    if let (Some(management), Some(server)) = (&state.management, server) {
        let clusters = &management.workload_clusters;
        let stored = clusters.find(WorkloadCluster::BY_SERVER, &server_key(server));
        let unclaimed = stored
            .iter()
            .map(|cluster| id_of(cluster.key()))
            .filter(|other| own.is_none() || claim_of(other).is_none());
        duplicates.extend(first_visible(unclaimed, id, &mut scope).await?);
    }
    let shown = duplicates.iter().take(MAX_DUPLICATES);
    Ok(shown.map(ClusterId::to_string).collect())
}

/// Stops at [`MAX_DUPLICATES`], and leaves out the cluster itself.
async fn first_visible(
    candidates: impl Iterator<Item = ClusterId>,
    itself: &ClusterId,
    scope: &mut Scope,
) -> Result<Vec<ClusterId>, Problem> {
    let mut visible = Vec::new();
    for candidate in candidates {
        if candidate != *itself && scope.includes(candidate.namespace()).await? {
            visible.push(candidate);
        }
        if visible.len() == MAX_DUPLICATES {
            break;
        }
    }
    Ok(visible)
}
