//! Fetches the Secrets that clusters refer to. Many at once, as at a start, come from one list.
//!
//! A list shows every Secret, since an API server cannot select several by name. Only those that a
//! cluster is about to read are kept, and only until it has.

use std::{collections::HashMap, sync::Arc, time::Duration};

use cluster_tracker::{Error, ObjectKey};
use clusterhub_core::{
    kubernetes::{
        requests,
        secret::{Data, Secret},
    },
    management::Management,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// Fewer Secrets than this are fetched one by one.
const FEWEST_FOR_A_LIST: usize = 50;
/// About how many Secrets an API server lists in the time that it takes to fetch one.
const LISTED_FOR_ONE_FETCH: usize = 10;
/// Helm's releases are many and large, and hold no kubeconfig.
const WITHOUT_HELM: &str = "type!=helm.sh/release.v1";
/// What a list may leave in memory. The Secrets beyond that are fetched one by one.
const MAX_KEPT_BYTES: usize = 64 << 20;
/// For Secrets whose cluster has gone, or moved to another replica, before it has read them.
const KEPT_FOR: Duration = Duration::from_mins(1);
/// Between two looks at whether a list would pay.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// How many clusters have yet to read each Secret.
pub type Unread = HashMap<ObjectKey, usize>;

pub struct SecretFetcher {
    management: Arc<Management>,
    kept: Arc<Mutex<HashMap<ObjectKey, Kept>>>,
    /// Locked during a list.
    timers: tokio::sync::Mutex<Timers>,
}

struct Timers {
    next_list: Instant,
    expiry: Option<AbortOnDropHandle<()>>,
}

struct Kept {
    resource_version: String,
    data: Data,
    readers: usize,
}

#[derive(Deserialize)]
struct Named {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
}

impl SecretFetcher {
    pub fn new(management: &Arc<Management>) -> Self {
        let timers = Timers {
            next_list: Instant::now(),
            expiry: None,
        };
        Self {
            management: management.clone(),
            kept: Arc::default(),
            timers: timers.into(),
        }
    }

    /// Lists the Secrets if that is less work than fetching the unread ones. Other callers wait for
    /// the list, and [`Self::fetch`] does not.
    pub async fn prefetch(&self, unread: impl FnOnce() -> Unread) {
        let mut timers = self.timers.lock().await;
        let began = Instant::now();
        if began < timers.next_list {
            return;
        }
        let mut unread = unread();
        unread.retain(|key, _| !self.kept.lock().contains_key(key));
        let cost_of_a_list = self.management.secrets.len() / LISTED_FOR_ONE_FETCH;
        if unread.len() >= FEWEST_FOR_A_LIST.max(cost_of_a_list) {
            if let Err(error) = self.list(&unread).await {
                tracing::warn!(%error, "cannot list the Secrets, so each is fetched alone");
            }
            timers.expiry = Some(self.expire_later());
        }
        // Secrets that stay unread must not keep the management cluster listing.
        timers.next_list = Instant::now() + SHORTEST_PAUSE.max(began.elapsed() * 10);
    }

    /// The Secret as the watch shows it, or newer.
    pub async fn fetch(&self, key: &ObjectKey) -> Result<Data, Error> {
        if let Some(data) = self.take_listed(key) {
            return Ok(data);
        }
        let path = self.management.secrets.source().path(key);
        let secret: Secret = requests::get(&self.management.connections.main, &path).await?;
        Ok(secret.data)
    }

    fn take_listed(&self, key: &ObjectKey) -> Option<Data> {
        let watched = self.management.secrets.get(key);
        let mut secrets = self.kept.lock();
        let mut kept = secrets.remove(key)?;
        if watched?.resource_version() != kept.resource_version {
            return None;
        }
        kept.readers -= 1;
        if kept.readers == 0 {
            return Some(kept.data);
        }
        let data = kept.data.clone();
        secrets.insert(key.clone(), kept);
        Some(data)
    }

    async fn list(&self, unread: &Unread) -> Result<(), Error> {
        let held = self
            .kept
            .lock()
            .values()
            .map(|one| bytes_of(&one.data))
            .sum();
        let mut room = MAX_KEPT_BYTES.saturating_sub(held);
        let keep_if_unread = |json: &[u8]| {
            let Named { metadata } = serde_json::from_slice(json)?;
            let key = ObjectKey::new(&metadata.namespace, &metadata.name);
            let Some(&readers) = unread.get(&key) else {
                return Ok(());
            };
            let Secret { data, .. } = serde_json::from_slice(json)?;
            if let Some(left) = room.checked_sub(bytes_of(&data)) {
                room = left;
                let kept = Kept {
                    resource_version: metadata.resource_version,
                    data,
                    readers,
                };
                self.kept.lock().insert(key, kept);
            }
            Ok(())
        };
        let source = self.management.source("v1", "secrets");
        let cluster = &self.management.connections.main;
        cluster
            .list_each(&source, WITHOUT_HELM, keep_if_unread)
            .await
    }

    fn expire_later(&self) -> AbortOnDropHandle<()> {
        let kept = self.kept.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            *kept.lock() = HashMap::new();
        }))
    }
}

fn bytes_of(data: &Data) -> usize {
    data.iter()
        .map(|(key, value)| key.len() + value.0.len())
        .sum()
}
