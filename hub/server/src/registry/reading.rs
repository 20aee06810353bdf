//! Fetches the Secrets that a cluster's credentials come from.

use cluster_tracker::{BoxError, Cache, CacheState, Cached, Cluster, ObjectKey, Reason};
use clusterhub_core::{
    credentials::secret::{SecretReader, SecretRights},
    fleet::directory::NoAccess,
    kubernetes::{requests, secret::VersionOnly},
    workload_cluster::WorkloadCluster,
};
use tokio::time::Instant;

use super::credentials::{Credentials, SecretVersion};
use crate::secret_fetcher::SecretFetcher;

/// Fetches the Secret if the watch shows that it has changed. An error asks for a retry.
pub async fn read_secret(
    management: &Cluster,
    secrets: &Cache<VersionOnly>,
    declared: &Cached<WorkloadCluster>,
    credentials: &mut Credentials,
    fetcher: &SecretFetcher,
    reader: &SecretReader,
    rights: SecretRights,
) -> Result<(), BoxError> {
    let reference = &declared.spec.secret_ref;
    let key = ObjectKey::new(declared.key().namespace(), &reference.name);
    let version = SecretVersion {
        reference: reference.clone(),
        resource_version: secrets.get(&key).map(|secret| secret.resource_version()),
    };
    let state = secrets.state();
    let watch_works = state.problem().is_none();
    if watch_works && credentials.has_read(&version) {
        return Ok(());
    }
    credentials.refer_to(reference);

    let invalid = |problem: String| NoAccess {
        reason: Reason::InvalidCredentials,
        message: format!("Secret {key} {problem}"),
    };
    let missing = || NoAccess {
        reason: Reason::SecretNotFound,
        message: format!("Secret {key} does not exist; create it, or correct spec.secretRef"),
    };
    let path = secrets.source().path(&key);
    let mut location = None;
    let result = match (&state, &version.resource_version) {
        (CacheState::Forbidden(problem), _) => Err(invalid(format!("cannot be read: {problem}"))),
        (CacheState::Synced, None) => {
            if requests::is_yet_to_be_watched(management, &path).await {
                // The Secret's watch event queues the cluster again.
                return Ok(());
            }
            Err(missing())
        }
        (_, None) => return Err("the Secrets are not known yet".into()),
        (_, Some(_)) => match fetcher.fetch(&key).await {
            Ok(data) => {
                let contents = reader.read(data, reference, rights).await?;
                location = contents.location;
                contents.access.map_err(invalid)
            }
            Err(error) if error.code() == Some(404) => Err(missing()),
            Err(error) => {
                if error.code() == Some(403) {
                    credentials.fail(invalid(format!("cannot be read: {error}")), Instant::now());
                }
                return Err(error.into());
            }
        },
    };
    credentials.locate(location);
    credentials.record(watch_works.then_some(version), result, Instant::now());
    Ok(())
}
