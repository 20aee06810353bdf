//! Reads and writes one set's inventory in one cluster.

use cluster_tracker::{Cached, Cluster, Error, Source};
use serde::de::IgnoredAny;

use super::{
    fault::{Fault, Severity},
    inventory::{self, Inventory, InventoryConfigMap},
    live::Owner,
    watches::Watches,
};
use crate::objects::{converge::converge, requests};

pub struct InventoryStore<'a> {
    pub watches: &'a Watches,
    /// A save holds only for this version, so that it cannot drop what another replica has listed.
    last_seen: Option<Cached<InventoryConfigMap>>,
}

/// Asks directly, since most clusters that a set does not select have no inventory and need no
/// watch. Where none is `expected`, a refusal counts as no.
pub async fn exists(cluster: &Cluster, owner: &Owner, expected: bool) -> Result<bool, Fault> {
    let path = Source::new("v1", "configmaps").path(&inventory::key(&owner.mark));
    match requests::get_metadata::<IgnoredAny>(cluster, &path, "").await {
        Ok(_) => Ok(true),
        Err(error) if error.code() == Some(404) => Ok(false),
        Err(error) if error.code() == Some(403) && !expected => Ok(false),
        Err(error) => Err(fault(error)),
    }
}

impl<'a> InventoryStore<'a> {
    pub async fn load(watches: &'a Watches) -> Result<(Self, Inventory), Fault> {
        let key = inventory::key(&watches.owner.mark);
        let last_seen = watches.inventory().await?.get(&key);
        let inventory = match &last_seen {
            None => Inventory::default(),
            Some(stored) => Inventory::read(stored).map_err(|problem| {
                Fault::new(
                    Severity::Failed,
                    format!("the inventory, ConfigMap {key}, {problem}"),
                )
            })?,
        };
        Ok((Self { watches, last_seen }, inventory))
    }

    /// Writes the inventory if it changed, and deletes it once it lists nothing.
    pub async fn save(&mut self, inventory: &Inventory) -> Result<(), Fault> {
        let Owner { hub, mark, .. } = &self.watches.owner;
        let existing = self.last_seen.as_deref();
        let wanted =
            (!inventory.objects.is_empty()).then(|| inventory.to_config_map(hub, mark, existing));
        if existing == wanted.as_ref() {
            return Ok(());
        }
        let config_maps = self.watches.inventory().await?;
        let key = inventory::key(mark);
        converge(config_maps, &key, self.last_seen.as_ref(), wanted.as_ref())
            .await
            .map_err(fault)?;
        self.last_seen = config_maps.get(&key);
        Ok(())
    }
}

fn fault(error: Error) -> Fault {
    let fault = match error.code() {
        Some(404) => Fault::new(Severity::Transient, "was deleted meanwhile"),
        _ => error.into(),
    };
    fault.about("the inventory")
}
