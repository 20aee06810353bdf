//! Finds, reads and writes one set's inventory in one cluster.

use cluster_tracker::{Cache, Cached, Cluster, Error};
use clusterhub_core::{
    identity::{cluster::Destination, installation::InstallationMark, set::has_written},
    kubernetes::{converge::converge, requests},
};
use serde::de::IgnoredAny;

use crate::{
    fault::{Fault, Severity},
    inventory::{self, CachedInventory, Inventory},
    live::{Mark, Owner},
    other_sets::OtherSets,
};

pub struct InventoryStore {
    config_maps: Cache<CachedInventory>,
    owner: Owner,
    claim: String,
    /// A save is conditional on this version, so that it cannot drop what another replica has
    /// listed.
    last_seen: Option<Cached<CachedInventory>>,
}

/// Whether a newer installation of the hub has written any inventory in this cluster.
pub fn is_taken_over(config_maps: &Cache<CachedInventory>, own: &InstallationMark) -> bool {
    let mut is_taken_over = false;
    config_maps.for_each(|_, stored| {
        is_taken_over |= stored
            .claim
            .as_deref()
            .is_some_and(|claim| own.is_superseded_by(claim));
    });
    is_taken_over
}

impl InventoryStore {
    /// Gives the inventory of the set's name, which an earlier set of that name may have written.
    /// This installation's mark is written first, so an older installation stops before this one
    /// begins.
    pub async fn open(
        config_maps: &Cache<CachedInventory>,
        other_sets: &OtherSets<'_>,
        set_id: &str,
        claim: &InstallationMark,
    ) -> Result<(Self, Inventory), Fault> {
        let mut store = Self {
            config_maps: config_maps.clone(),
            owner: other_sets.owner.clone(),
            claim: claim.to_string(),
            last_seen: config_maps.get(&inventory::key(other_sets.owner)),
        };
        let own = store.last_seen.as_ref().map(read).transpose()?;
        let mut inventory = own.unwrap_or_default();
        let mut former = None;
        if inventory.applied().next().is_none()
            && other_sets.destination() == Destination::Registered
        {
            former = store.under_former_name(other_sets, set_id);
        }
        if let Some(former) = &former {
            inventory = Inventory {
                former_mark: former.owner.as_deref().map(Into::into),
                ..read(former)?
            };
        }
        if inventory.objects.is_empty() || has_written(set_id, inventory.set_id.as_deref()) {
            inventory.set_id = Some(set_id.into());
        }
        let last_claim = store
            .last_seen
            .as_ref()
            .and_then(|stored| stored.claim.as_deref());
        if former.is_some() || last_claim != Some(&store.claim) {
            store.save(&inventory).await?;
        }
        if let Some(former) = former {
            config_maps.delete(&former).await.map_err(fault)?;
        }
        Ok((store, inventory))
    }

    /// The set's inventory under a registration of the same cluster that is gone.
    fn under_former_name(
        &self,
        other_sets: &OtherSets,
        set_id: &str,
    ) -> Option<Cached<CachedInventory>> {
        let own = Mark::parse(&self.owner.mark)?;
        self.config_maps.all().into_iter().find(|stored| {
            let Some(mark) = stored.owner.as_deref().and_then(Mark::parse) else {
                return false;
            };
            let has_same_id =
                || read(stored).is_ok_and(|other| other.set_id.as_deref() == Some(set_id));
            mark.set == own.set
                && other_sets.is_unregistered(&mark)
                && (mark.namespace == own.namespace || has_same_id())
        })
    }

    /// Whether the server has an inventory that the watch has yet to show.
    pub async fn is_behind(&self, cluster: &Cluster) -> Result<bool, Fault> {
        if self.last_seen.is_some() {
            return Ok(false);
        }
        let key = inventory::key(&self.owner);
        let path = self.config_maps.source().path(&key);
        match requests::get_metadata::<IgnoredAny>(cluster, &path, "").await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some(404) => Ok(false),
            Err(error) => Err(fault(error)),
        }
    }

    /// Writes the inventory if it changed, and deletes it once it lists nothing.
    pub async fn save(&mut self, inventory: &Inventory) -> Result<(), Fault> {
        let Owner { hub, mark, .. } = &self.owner;
        let existing = self
            .last_seen
            .as_ref()
            .map(|stored| stored.config_map.open());
        let wanted = (!inventory.objects.is_empty())
            .then(|| inventory.to_config_map(hub, mark, &self.claim, existing.as_ref()));
        if existing == wanted {
            return Ok(());
        }
        let key = inventory::key(&self.owner);
        converge(
            &self.config_maps,
            &key,
            self.last_seen.as_ref(),
            wanted.as_ref(),
        )
        .await
        .map_err(fault)?;
        self.last_seen = self.config_maps.get(&key);
        Ok(())
    }
}

fn read(stored: &Cached<CachedInventory>) -> Result<Inventory, Fault> {
    Inventory::read(&stored.config_map.open()).map_err(|problem| {
        let message = format!("the inventory, ConfigMap {}, {problem}", stored.key());
        Fault::new(Severity::Failed, message)
    })
}

fn fault(error: Error) -> Fault {
    let fault = match error.code() {
        Some(404) => Fault::new(Severity::Transient, "was deleted meanwhile"),
        _ => error.into(),
    };
    fault.about("the inventory")
}
