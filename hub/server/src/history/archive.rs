//! Reads and writes the copies of histories, and says which of them are of removed clusters.

use std::{collections::BTreeMap, sync::Arc};

use cluster_tracker::{Cache, Cached, ClusterId, Error};
use clusterhub_core::{
    kubernetes::marks,
    management::Management,
    workload_cluster::{WorkloadCluster, id_of, key_of},
};
use jiff::Timestamp;

use super::{
    copy::{self, Copy, StoredCopy},
    ledger::{RETENTION, Seconds},
};

/// How many names of one cluster are searched for a history to carry on. Without a limit, many
/// registrations of one cluster would each look at all the others.
pub const MAX_NAMES: usize = 32;

pub struct Archive {
    pub management: Arc<Management>,
    pub copies: Cache<StoredCopy>,
}

impl Archive {
    pub fn watch(management: &Arc<Management>) -> Self {
        Self {
            management: management.clone(),
            copies: management
                .connections
                .main
                .watch(copy::source(management), |_| {}),
        }
    }

    pub async fn store(&self, copy: &Copy) -> Result<(), Error> {
        let hub = &self.management.hub_name;
        let key = copy.key(hub);
        let config_map = copy.to_config_map(hub);
        match self.copies.get(&key).as_deref() {
            None => drop(self.copies.create(key.namespace(), &config_map).await?),
            Some(StoredCopy(Some(stored))) if stored.to_config_map(hub) != config_map => {
                self.copies.patch(&key, &config_map).await?;
            }
            // The copy is unchanged, or a later release wrote it.
            Some(_) => {}
        }
        Ok(())
    }

    fn registration(&self, copy: &Copy) -> Option<Cached<WorkloadCluster>> {
        self.management.workload_clusters.get(&key_of(&copy.id()))
    }

    /// Whether the copy's registration is gone, or now leads to another cluster.
    fn is_orphan(&self, copy: &Copy) -> bool {
        self.registration(copy)
            .is_none_or(|cluster| !copy.is_of(&cluster))
    }

    /// The copies from which a registration's history may carry on: its own, and those of former
    /// registrations of its cluster. A copy that names no cluster goes by its name.
    pub fn predecessors(&self, cluster: &Cached<WorkloadCluster>) -> Vec<Cached<StoredCopy>> {
        let key = cluster.key();
        // The same WorkloadCluster may have been told to accept a rebuilt cluster.
        let is_meant = |copy: &Copy| {
            let is_same_object = copy.registered == cluster.metadata.creation_timestamp;
            copy.cluster_uid.is_empty() || (is_same_object && !copy.is_of(cluster))
        };
        let mut found = self.copies.find(StoredCopy::BY_NAME, &key.to_string());
        found.retain(|stored| stored.0.iter().any(is_meant));
        if let Some(uid) = cluster.cluster_uid() {
            let index = format!("{}/{uid}", key.namespace());
            found.extend(
                self.copies
                    .find_first(StoredCopy::BY_CLUSTER_UID, &index, MAX_NAMES),
            );
        }
        let is_free = |copy: &Copy| {
            let may_be_claimed = copy.name != key.name() && copy.awaits_its_owner(Timestamp::now());
            copy.is_of(cluster) || (self.is_orphan(copy) && !may_be_claimed)
        };
        found.retain(|stored| stored.0.iter().any(is_free));
        found
    }

    /// The stored copy that has the name and the cluster of a registration.
    pub fn copy_of(&self, cluster: &Cached<WorkloadCluster>) -> Option<Copy> {
        let uid = cluster.cluster_uid().unwrap_or_default();
        let key = copy::key(&self.management.hub_name, &id_of(cluster.key()), uid);
        self.copies.get(&key)?.0.clone()
    }

    /// The removed clusters, under the names that reports give them. One whose name is taken is
    /// `NAME~` and a few digits.
    pub fn removed(&self) -> BTreeMap<ClusterId, Copy> {
        let mut removed = BTreeMap::new();
        let mut all = self.copies.all();
        all.sort_by(|one, other| one.key().cmp(other.key()));
        for copy in all.iter().filter_map(|stored| stored.0.as_ref()) {
            if !self.is_orphan(copy) {
                continue;
            }
            let mut id = copy.id();
            if self.registration(copy).is_some() || removed.contains_key(&id) {
                let name = format!("{}~{}", copy.name, marks::digest(&copy.cluster_uid, 6));
                id = ClusterId::new(&copy.namespace, &name);
            }
            removed.insert(id, copy.clone());
        }
        removed
    }

    /// Deletes the copies of removed clusters that have nothing recent enough left.
    pub async fn sweep(&self, now: Seconds) -> Result<(), Error> {
        for stored in self.copies.all() {
            let orphan = stored.0.as_ref().filter(|copy| self.is_orphan(copy));
            let ledger = orphan.and_then(Copy::ledger);
            if ledger.is_some_and(|ledger| ledger.through < now - RETENTION) {
                self.copies.delete(&stored).await?;
            }
        }
        Ok(())
    }
}
