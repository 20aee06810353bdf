//! What the links need of the hub: credentials for their reads from storage, and someone to tell of
//! a return.
//!
//! A replica keeps no credentials for a cluster that another one tracks. It reads them when that
//! cluster has callers here.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{Access, BoxError, Cached, ClusterId, LinkOwner, ObjectKey};
use clusterhub_api::SecretRef;
use clusterhub_core::{
    credentials::{
        renewed_token::{self, with_renewed_token},
        secret::SecretReader,
    },
    fleet::{Fleet, endpoints::Refused},
    kubernetes::{requests, secret::Secret},
    management::Management,
    workload_cluster::{WorkloadCluster, agent::published_name, id_of, key_of},
};
use futures::future::BoxFuture;
use jiff::Timestamp;
use moka::future::Cache;

/// As long as a link without callers stays watched.
const UNUSED_ACCESS_LIFETIME: Duration = Duration::from_hours(2);

pub struct HubLinkOwner {
    fleet: Arc<Fleet>,
    management: Option<Arc<Management>>,
    reader: SecretReader,
    known: Cache<ClusterId, Known>,
}

#[derive(Clone)]
struct Known {
    origin: Origin,
    /// None if the Secret cannot be used.
    access: Option<Access>,
}

/// What a cluster's credentials are read from.
#[derive(Clone, PartialEq)]
struct Origin {
    reference: SecretRef,
    secret_version: String,
    /// Of the Secret with the renewed token, if there is one.
    token_version: Option<String>,
}

impl HubLinkOwner {
    pub fn new(fleet: Arc<Fleet>, management: Option<Arc<Management>>) -> Arc<Self> {
        let known = Cache::builder().time_to_idle(UNUSED_ACCESS_LIFETIME);
        Arc::new(Self {
            fleet,
            management,
            reader: SecretReader::default(),
            known: known.build(),
        })
    }

    async fn find_access(&self, id: &ClusterId) -> Option<Access> {
        let management = self.management.as_ref()?;
        let declared = management.workload_clusters.get(&key_of(id))?;
        let origin = Origin::of(&declared, management)?;
        if let Some(known) = self.known.get(id).await
            && known.origin == origin
        {
            return known.access;
        }
        let access = self.read(management, id, &origin).await.ok()?;
        let known = Known {
            origin,
            access: access.clone(),
        };
        self.known.insert(id.clone(), known).await;
        access
    }

    async fn read(
        &self,
        management: &Management,
        id: &ClusterId,
        origin: &Origin,
    ) -> Result<Option<Access>, BoxError> {
        let connection = &management.connections.main;
        let key = ObjectKey::new(id.namespace(), &origin.reference.name);
        let path = management.secrets.source().path(&key);
        let secret: Secret = requests::get(connection, &path).await?;
        let reading = self.reader.read(
            secret.data,
            &origin.reference,
            management.secret_rights(id.namespace()),
        );
        Ok(match reading.await?.access {
            Ok(access) if origin.token_version.is_some() => {
                Some(with_renewed_token(connection, id, access).await?)
            }
            access => access.ok(),
        })
    }
}

impl Origin {
    /// For a joined cluster this is a Secret that the hub publishes, which is what its callers use.
    fn of(declared: &Cached<WorkloadCluster>, management: &Management) -> Option<Self> {
        let key = declared.key();
        let reference = match &declared.spec.agent {
            Some(agent) => {
                let format = *agent.publish.first()?;
                SecretRef {
                    name: published_name(key.name(), format),
                    format: Some(format),
                    ..SecretRef::default()
                }
            }
            None => declared.spec.secret_ref.clone(),
        };
        let version = |key: &ObjectKey| Some(management.secrets.get(key)?.resource_version());
        let token = version(&renewed_token::secret_key(&id_of(key)));
        Some(Self {
            secret_version: version(&ObjectKey::new(key.namespace(), &reference.name))?,
            token_version: token.filter(|_| declared.spec.renew_token),
            reference,
        })
    }
}

impl LinkOwner for HubLinkOwner {
    fn access_of<'a>(&'a self, cluster: &'a ClusterId) -> BoxFuture<'a, Option<Access>> {
        Box::pin(self.find_access(cluster))
    }

    fn note_return(&self, cluster: &ClusterId, since: Timestamp) {
        self.fleet.directory.endpoints.returns.announce(&Refused {
            cluster: cluster.clone(),
            since,
        });
    }
}
