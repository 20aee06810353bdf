//! Takes the planner's steps against a cluster. It reads, writes and waits; the planner decides.

use std::time::Duration;

use cluster_tracker::{Cache, Cached, Cluster, Error, ObjectKey, Source};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    catalog::Catalog,
    inventory::{self, Inventory},
    live::{LiveObject, SET_LABEL, manager},
    parse::{Identity, Manifest},
    planner::{Drifts, Fault, Leaving, Outcome, Planner, Prune, Step},
    watches::{Detail, Watches},
};
use crate::objects::{
    converge::converge,
    kinds::{Kind, Kinds},
    manifest_set::ManifestSet,
    marks, requests,
};

/// A CRD that was applied a moment ago is not served at once. Its kind is asked for this often,
/// this far apart.
const NEW_KIND_ATTEMPTS: u32 = 25;
const NEW_KIND_PAUSE: Duration = Duration::from_millis(200);

/// What all sets share in one cluster.
#[derive(Default)]
pub struct SharedBySets {
    kinds: Kinds,
    /// Held from the look at an object's owner until the write to it, so that two sets cannot both
    /// find it free.
    claiming: tokio::sync::Mutex<()>,
}

pub struct Executor<'a> {
    pub cluster: &'a Cluster,
    pub catalog: &'a Catalog,
    pub set: &'a Cached<ManifestSet>,
    pub shared: &'a SharedBySets,
    pub watches: &'a mut Watches,
}

impl Executor<'_> {
    pub async fn run(&mut self, mut planner: Planner<'_>) -> Outcome {
        while let Some(step) = planner.next() {
            let result = match &step {
                Step::SaveInventory => self.save_inventory(planner.inventory()).await,
                Step::Apply(manifest) => self.apply(&mut planner, manifest).await,
                Step::Prune(leaving) => self.prune(&mut planner, leaving).await,
            };
            if let Err(fault) = result {
                planner.failed(&step, fault);
            }
        }
        let outcome = planner.finish();
        if outcome.ran_to_the_end {
            self.watches.close_unused();
        }
        outcome
    }

    /// Takes the whole set out of the cluster, and says whether that is done.
    pub async fn withdraw(&mut self, may_be_there: bool) -> Result<bool, Fault> {
        // Asked directly, since most clusters that a set does not select have no inventory and need
        // no watch.
        let owner = self.watches.owner.clone();
        let path = Source::new("v1", "configmaps").path(&inventory::key(&owner));
        match requests::get::<IgnoredAny>(self.cluster, &path).await {
            Ok(_) => {}
            Err(error) if error.code() == Some(404) => return Ok(true),
            Err(error) if error.code() == Some(403) && !may_be_there => return Ok(true),
            Err(error) => return Err(Fault::from(error).about("the inventory")),
        }
        let inventory = self.load_inventory().await?;
        // An inventory that the watch has yet to show is not an empty one.
        let has_seen_inventory = !inventory.objects.is_empty();
        let outcome = self
            .run(Planner::withdraw(&owner, inventory, &mut Drifts::new()))
            .await;
        outcome.result?;
        Ok(has_seen_inventory && outcome.inventory_is_empty)
    }

    pub async fn load_inventory(&mut self) -> Result<Inventory, Fault> {
        let key = inventory::key(&self.watches.owner);
        let Some(stored) = self.watches.inventory().await?.get(&key) else {
            return Ok(Inventory::default());
        };
        Inventory::read(&stored)
            .map_err(|problem| Fault::Failed(format!("the inventory, ConfigMap {key}, {problem}")))
    }

    /// Writes the inventory if it changed, and deletes it once it lists nothing.
    async fn save_inventory(&mut self, inventory: &Inventory) -> Result<(), Fault> {
        let config_maps = self.watches.inventory().await?;
        let Watches { hub, owner, .. } = &*self.watches;
        let key = inventory::key(owner);
        let existing = config_maps.get(&key);
        let wanted = if inventory.objects.is_empty() {
            None
        } else {
            Some(inventory.to_config_map(hub, owner, existing.as_deref()))
        };
        let saved = converge(&config_maps, &key, existing.as_ref(), wanted.as_ref()).await;
        saved.map_err(|error| Fault::from(error).about("the inventory"))
    }

    async fn apply(&mut self, planner: &mut Planner<'_>, manifest: &Manifest) -> Result<(), Fault> {
        let kind = match self.discover(manifest, planner.has_applied_crd()).await {
            Ok(kind) => kind,
            Err(fault) => {
                planner.skip_kind_of(manifest);
                return Err(fault);
            }
        };
        let detail = if planner.waits_for_health_of(manifest) {
            Detail::Whole
        } else {
            Detail::Metadata
        };
        let objects = self
            .watches
            .objects(&kind, detail, &self.shared.kinds)
            .await?;
        let key = key_of(&kind, &manifest.identity);
        if !planner.needs_write(manifest, objects.get(&key).as_deref(), Instant::now())? {
            return Ok(());
        }

        let shared = self.shared;
        let _claiming = shared.claiming.lock().await;
        let live = match objects.get(&key) {
            // The watch shows neither another hub's objects nor unmarked ones.
            None => objects.get_live(&key).await?,
            cached => cached,
        };
        let has_let_go = |other: &str| self.has_let_go(other, &manifest.identity, &kind);
        let write = planner.plan_write(manifest, live.as_deref(), has_let_go)?;
        if write.save_inventory_first {
            self.save_inventory(planner.inventory()).await?;
        }
        let written = self
            .write(&objects, &key, manifest, write.take_from.as_deref())
            .await?;
        planner.applied(manifest, &written, Instant::now());
        Ok(())
    }

    async fn discover(&self, manifest: &Manifest, may_be_new: bool) -> Result<Kind, Fault> {
        let attempts = if may_be_new { NEW_KIND_ATTEMPTS } else { 1 };
        for attempt in 1..=attempts {
            let found = self
                .shared
                .kinds
                .find(self.cluster, &manifest.api_version, &manifest.identity.kind)
                .await?;
            if let Some(kind) = found {
                return Ok(kind);
            }
            if attempt < attempts {
                sleep(NEW_KIND_PAUSE).await;
            }
        }
        Err(Fault::Failed(format!(
            "the cluster does not serve this kind in {}",
            manifest.api_version
        )))
    }

    async fn write(
        &self,
        objects: &Cache<LiveObject>,
        key: &ObjectKey,
        manifest: &Manifest,
        take_from: Option<&str>,
    ) -> Result<Cached<LiveObject>, Fault> {
        let Watches { hub, owner, .. } = &*self.watches;
        let mut body = manifest.body.clone();
        body["metadata"]["labels"][marks::HUB] = json!(hub);
        body["metadata"]["labels"][SET_LABEL] = json!(marks::label_value(self.set.key().name()));
        body["metadata"]["annotations"][marks::OWNER] = json!(owner);
        let written = objects
            .apply(key, &manager(owner), &body)
            .await
            .map_err(|error| refusal(error, manifest))?;
        let Some(previous_owner) = take_from else {
            return Ok(written);
        };

        // Otherwise the fields that both sets gave could never be removed.
        let nothing = json!({
            "apiVersion": manifest.api_version,
            "kind": manifest.identity.kind,
            "metadata": {"name": manifest.identity.name},
        });
        Ok(objects
            .apply(key, &manager(previous_owner), &nothing)
            .await?)
    }

    async fn prune(&mut self, planner: &mut Planner<'_>, leaving: &Leaving) -> Result<(), Fault> {
        let shared = self.shared;
        let identity = &leaving.identity;
        let kind = shared
            .kinds
            .find_in_group(self.cluster, &leaving.api_version, &identity.kind)
            .await?;
        let Some(kind) = kind else {
            // Its objects went with the kind.
            planner.forget(identity);
            return Ok(());
        };
        let objects = self
            .watches
            .objects(&kind, Detail::Metadata, &shared.kinds)
            .await?;
        let _claiming = shared.claiming.lock().await;
        let Some(live) = objects.get_live(&key_of(&kind, identity)).await? else {
            planner.forget(identity);
            return Ok(());
        };
        match planner.plan_prune(identity, &live, || self.may_be_claimed(identity, &kind)) {
            Prune::Wait => return Ok(()),
            Prune::Delete => objects.delete(&live).await?,
            Prune::Forget => {}
        }
        planner.forget(identity);
        Ok(())
    }

    /// Only a set of the same hub and registration can let go, and only while its sources can be
    /// read.
    fn has_let_go(&self, other_owner: &str, identity: &Identity, kind: &Kind) -> bool {
        let our_prefix = format!("{}/", marks::owner(&self.watches.hub, self.cluster.id()));
        let Some(name) = other_owner.strip_prefix(&our_prefix) else {
            return false;
        };
        let Some(other) = self
            .catalog
            .sets
            .get(&ObjectKey::new(self.set.key().namespace(), name))
        else {
            return true;
        };
        let is_readable = self
            .catalog
            .current(&other)
            .is_some_and(|loaded| loaded.bundle.is_ok());
        (is_readable || other.metadata.is_deleting())
            && self.claims(&other, identity, kind) == Some(false)
    }

    fn may_be_claimed(&self, identity: &Identity, kind: &Kind) -> bool {
        let sets = self
            .catalog
            .sets
            .find(ManifestSet::BY_NAMESPACE, self.set.key().namespace());
        let mut others = sets.iter().filter(|other| other.key() != self.set.key());
        others.any(|other| self.claims(other, identity, kind) != Some(false))
    }

    /// Whether another set lays claim to an object on this cluster. None until its sources are
    /// read.
    fn claims(
        &self,
        other: &Cached<ManifestSet>,
        identity: &Identity,
        kind: &Kind,
    ) -> Option<bool> {
        if other.metadata.is_deleting() || other.selects(&self.cluster.labels()) == Some(false) {
            return Some(false);
        }
        let is_same_object = |theirs: &Identity| {
            theirs.group == identity.group
                && theirs.kind == identity.kind
                && key_of(kind, theirs) == key_of(kind, identity)
        };
        let loaded = self.catalog.current(other)?;
        let Some(bundle) = &loaded.last_good else {
            return Some(false);
        };
        Some(
            bundle
                .manifests
                .iter()
                .any(|manifest| is_same_object(&manifest.identity)),
        )
    }
}

fn key_of(kind: &Kind, identity: &Identity) -> ObjectKey {
    kind.key(&identity.namespace, &identity.name)
}

/// The server quotes the values that it dislikes, so for a secret object only its fields are named.
fn refusal(error: Error, manifest: &Manifest) -> Fault {
    match error {
        Error::Api(status) if manifest.secret => {
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let fields: Vec<&str> = causes.map(|cause| cause.field.as_str()).collect();
            let problem = format!(
                "HTTP {} {} {}",
                status.code,
                status.reason,
                fields.join(", ")
            );
            Fault::Failed(problem.trim().into())
        }
        error => error.into(),
    }
}
