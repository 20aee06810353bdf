//! Fetches the Secrets that clusters refer to. Many at once, as at a start, come from one list.
//!
//! A list shows every Secret, since an API server cannot select several by name. Only those that a
//! cluster is about to read are kept, and only until it has.

use std::{collections::HashMap, sync::Arc, time::Duration};

use cluster_tracker::{Error, ObjectKey};
use clusterhub_core::{
    kubernetes::{or_default, requests, secret::Data},
    management::Management,
};
use serde::Deserialize;
use tokio::{sync::Mutex, time::Instant};
use tokio_util::task::AbortOnDropHandle;

/// Each Secret may have a megabyte.
const PAGE: usize = 50;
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
    /// Locked during a list.
    listed: Arc<Mutex<Listed>>,
}

struct Listed {
    secrets: HashMap<ObjectKey, Kept>,
    next_list: Instant,
    expiry: Option<AbortOnDropHandle<()>>,
}

struct Kept {
    resource_version: String,
    data: Data,
    readers: usize,
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    items: Vec<Secret>,
}

#[derive(Deserialize)]
struct Secret {
    metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    data: Data,
}

/// Of a Secret, or of a page.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    r#continue: String,
}

impl SecretFetcher {
    pub fn new(management: &Arc<Management>) -> Self {
        let listed = Listed {
            secrets: HashMap::new(),
            next_list: Instant::now(),
            expiry: None,
        };
        Self {
            management: management.clone(),
            listed: Arc::new(Mutex::new(listed)),
        }
    }

    /// Lists the Secrets if that takes far fewer requests than fetching the unread ones.
    pub async fn prefetch(&self, unread: impl FnOnce() -> Unread) {
        let mut listed = self.listed.lock().await;
        let began = Instant::now();
        if began < listed.next_list {
            return;
        }
        let mut unread = unread();
        unread.retain(|key, _| !listed.secrets.contains_key(key));
        let pages = self.management.secrets.len().div_ceil(PAGE);
        if unread.len() >= PAGE.max(pages * 5) {
            if let Err(error) = self.list(&unread, &mut listed.secrets).await {
                tracing::warn!(%error, "cannot list the Secrets, so each is fetched alone");
            }
            listed.expiry = Some(self.expire_later());
        }
        // Secrets that stay unread must not keep the management cluster listing.
        listed.next_list = Instant::now() + SHORTEST_PAUSE.max(began.elapsed() * 10);
    }

    /// The Secret as the watch shows it, or newer.
    pub async fn fetch(&self, key: &ObjectKey) -> Result<Data, Error> {
        if let Some(data) = self.take_listed(key).await {
            return Ok(data);
        }
        let path = self.management.secrets.source().path(key);
        let secret: Secret = requests::get(&self.management.connections.main, &path).await?;
        Ok(secret.data)
    }

    async fn take_listed(&self, key: &ObjectKey) -> Option<Data> {
        let secrets = &mut self.listed.lock().await.secrets;
        let mut kept = secrets.remove(key)?;
        if self.management.secrets.get(key)?.resource_version() != kept.resource_version {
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

    async fn list(
        &self,
        unread: &Unread,
        kept: &mut HashMap<ObjectKey, Kept>,
    ) -> Result<(), Error> {
        let management = &self.management;
        let all = ObjectKey::new(&management.namespace, "");
        let collection = management.secrets.source().path(&all);
        let mut room =
            MAX_KEPT_BYTES.saturating_sub(kept.values().map(|one| bytes_of(&one.data)).sum());
        let mut next_page = String::new();
        loop {
            let token = form_urlencoded::byte_serialize(next_page.as_bytes()).collect::<String>();
            // Helm's releases are many and large, and hold no kubeconfig.
            let path = format!(
                "{collection}?limit={PAGE}&fieldSelector=type!%3Dhelm.sh/release.v1&continue={token}"
            );
            let page: Page = requests::get(&management.connections.main, &path).await?;
            for Secret { metadata, data } in page.items {
                let key = ObjectKey::new(&metadata.namespace, &metadata.name);
                if let Some(&readers) = unread.get(&key)
                    && let Some(left) = room.checked_sub(bytes_of(&data))
                {
                    room = left;
                    let resource_version = metadata.resource_version;
                    kept.insert(
                        key,
                        Kept {
                            resource_version,
                            data,
                            readers,
                        },
                    );
                }
            }
            next_page = page.metadata.r#continue;
            if next_page.is_empty() {
                return Ok(());
            }
        }
    }

    fn expire_later(&self) -> AbortOnDropHandle<()> {
        let listed = Arc::downgrade(&self.listed);
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(KEPT_FOR).await;
            if let Some(listed) = listed.upgrade() {
                listed.lock().await.secrets = HashMap::new();
            }
        }))
    }
}

fn bytes_of(data: &Data) -> usize {
    data.iter()
        .map(|(key, value)| key.len() + value.0.len())
        .sum()
}
