//! What a delivery would do in one cluster, found with reads and dry runs alone.

use std::{collections::HashSet, sync::Arc};

use cluster_tracker::{Cluster, ClusterId, Source};
use clusterhub_api::Adoption;
use clusterhub_core::{
    identity::{confirmation::is_large_prune, set::has_written},
    kubernetes::{discovery::Kinds, requests},
};
use clusterhub_manifests::{Identity, Manifest};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    apply::loss,
    fault::{Fault, Severity},
    inventory::{self, Inventory, InventoryConfigMap},
    live::{LiveObject, Owner},
};

const OBJECTS_AT_ONCE: usize = 16;

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Effect {
    pub added: usize,
    pub changed: usize,
    /// Each is an object, and what it would lose if anything.
    pub adopted: Vec<String>,
    /// Each is an object, and why it would not be written.
    pub conflicts: Vec<String>,
    pub deleted: Vec<String>,
    pub is_large_prune: bool,
}

/// One set as it would be, on one cluster.
pub struct Proposal<'a> {
    pub hub: &'a str,
    pub cluster: &'a ClusterId,
    pub system_namespace: &'a str,
    pub set: &'a str,
    /// None for a new set.
    pub set_id: Option<&'a str>,
    /// Empty if the set would be withdrawn.
    pub wanted: &'a [Arc<Manifest>],
    pub prunes: bool,
    pub adoption: Adoption,
}

/// What would become of an object that the inventory lacks.
enum Arrival {
    Added,
    Changed,
    Adopted(String),
    Conflict(String),
}

impl Proposal<'_> {
    pub async fn effect(&self, cluster: &Cluster) -> Result<Effect, String> {
        self.find_effect(cluster)
            .await
            .map_err(|fault| match fault {
                Fault::Problem(problem) => problem.message,
                Fault::Interrupted(error) => error.to_string(),
            })
    }

    async fn find_effect(&self, cluster: &Cluster) -> Result<Effect, Fault> {
        let owner = Owner::new(self.hub, self.cluster, self.system_namespace, self.set);
        let mut inventory = read_inventory(cluster, &owner).await?;
        inventory.note_release(self.wanted, false);
        let mut effect = Effect::default();
        let mut arriving = Vec::new();
        for manifest in self.wanted.iter().filter(|one| inventory.is_due(one)) {
            let entry = inventory.objects.get(&manifest.identity);
            match entry.filter(|entry| !entry.uid.is_empty()) {
                Some(entry) => effect.changed += usize::from(!manifest.has_digest(&entry.digest)),
                None => arriving.push(manifest),
            }
        }
        let kinds = Kinds::default();
        let arrivals: Vec<Arrival> = stream::iter(arriving)
            .map(|manifest| self.arrival(cluster, &kinds, &owner, manifest))
            .buffered(OBJECTS_AT_ONCE)
            .try_collect()
            .await?;
        for arrival in arrivals {
            match arrival {
                Arrival::Added => effect.added += 1,
                Arrival::Changed => effect.changed += 1,
                Arrival::Adopted(line) => effect.adopted.push(line),
                Arrival::Conflict(line) => effect.conflicts.push(line),
            }
        }
        let writer = inventory.set_id.as_deref();
        if self.prunes && self.set_id.is_some_and(|id| has_written(id, writer)) {
            let wanted: HashSet<&Identity> = self.wanted.iter().map(|one| &one.identity).collect();
            let pruned = inventory.pruned_unless_in(&wanted);
            effect.is_large_prune = is_large_prune(pruned.len(), inventory.applied().count());
            effect.deleted = pruned.iter().map(ToString::to_string).collect();
        }
        Ok(effect)
    }

    async fn arrival(
        &self,
        cluster: &Cluster,
        kinds: &Kinds,
        owner: &Owner,
        manifest: &Manifest,
    ) -> Result<Arrival, Fault> {
        let identity = &manifest.identity;
        let Some(kind) = kinds
            .find(cluster, &manifest.api_version, &identity.kind)
            .await?
        else {
            return Ok(Arrival::Added);
        };
        let key = kind.key(&identity.namespace, &identity.name);
        let path = Source::new(&kind.api_version, &kind.plural).path(&key);
        let live = match requests::get_metadata::<LiveObject>(cluster, &path, "").await {
            Err(error) if error.code() == Some(404) => return Ok(Arrival::Added),
            found => found?,
        };
        if let Some(mark) = &live.owner {
            return Ok(if owner.owns(&live) {
                Arrival::Changed
            } else {
                Arrival::Conflict(format!("{identity}, unless {mark} has let it go"))
            });
        }
        let lost = loss::ask(cluster, &path, owner, manifest).await;
        Ok(
            match (lost.map_err(|fault| fault.about(identity))?, self.adoption) {
                (None, _) => Arrival::Adopted(identity.to_string()),
                (Some(fields), Adoption::Always) => {
                    Arrival::Adopted(format!("{identity}, which loses {fields}"))
                }
                (Some(fields), Adoption::IfLossless) => Arrival::Conflict(format!(
                    "{identity}, which would lose {fields}; --adopt allows that"
                )),
            },
        )
    }
}

async fn read_inventory(cluster: &Cluster, owner: &Owner) -> Result<Inventory, Fault> {
    let path = Source::new("v1", "configmaps").path(&inventory::key(owner));
    let stored = requests::find::<InventoryConfigMap>(cluster, &path).await?;
    let inventory = stored.as_ref().map(Inventory::read).transpose();
    let inventory = inventory
        .map_err(|problem| Fault::new(Severity::Failed, format!("its inventory {problem}")))?;
    Ok(inventory.unwrap_or_default())
}
