//! Deletes what a set no longer has, on positive evidence only.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use cluster_tracker::Source;

use super::{
    parse::{Bundle, Identity},
    pass::{Fault, Pass},
    record::{self, Applied, Stored},
};

/// How long an object outlives its place in a source, so that one moved to another set in the same `kubectl apply`
/// is handed over and not deleted.
const HANDOVER: Duration = Duration::from_secs(2);

impl Pass<'_> {
    /// Prunes what left the sources. Call it only after a pass in which nothing failed.
    pub async fn prune(&mut self, bundle: &Bundle, age: Duration) -> Result<(), Fault> {
        let wanted: BTreeSet<&Identity> = bundle
            .manifests
            .iter()
            .map(|manifest| &manifest.identity)
            .collect();
        if self.set.spec.prune == Some(false) {
            self.record
                .objects
                .retain(|identity, _| wanted.contains(identity));
        } else if age >= HANDOVER {
            self.delete_all_but(&wanted).await?;
        } else if self.record.objects.len() > wanted.len() {
            self.revisit_in(HANDOVER - age);
        }
        Ok(())
    }

    /// Takes the whole set out of the cluster, and says whether that is done. `known` says that it was ever there.
    pub async fn withdraw(&mut self, known: bool) -> Result<bool, Fault> {
        if self.memory.clean {
            return Ok(true);
        }
        // Asked directly, since most clusters that a set does not select have no inventory and need no watch.
        let path = Source::new("v1", "configmaps").path(&record::key(&self.owner));
        let request = http::Request::get(path)
            .body(Vec::new())
            .map_err(cluster_tracker::Error::from)?;
        let done = match self.cluster.call::<Stored>(request).await {
            Err(error) if error.code() == Some(404) || (error.code() == Some(403) && !known) => {
                true
            }
            Err(error) => return Err(Fault::from(error).about("the inventory")),
            Ok(_) => {
                self.load().await?;
                let listed = !self.record.objects.is_empty();
                let deleted = self.delete_all_but(&BTreeSet::new()).await;
                self.save().await.and(deleted)?;
                // An inventory that the watch has yet to show is not an empty one.
                listed && self.record.objects.is_empty()
            }
        };
        if done {
            *self.memory = super::pass::Memory {
                clean: true,
                ..Default::default()
            };
        }
        Ok(done)
    }

    async fn delete_all_but(&mut self, wanted: &BTreeSet<&Identity>) -> Result<(), Fault> {
        let (kept, mut leaving): (Vec<_>, Vec<_>) = self
            .record
            .objects
            .clone()
            .into_iter()
            .partition(|(identity, _)| wanted.contains(identity));
        // The same object may be listed again under another group or namespace.
        let kept: HashSet<String> = kept.into_iter().map(|(_, applied)| applied.uid).collect();
        leaving.sort_by_key(|(identity, _)| std::cmp::Reverse(identity.rank()));
        let mut outcome = Ok(());
        for (identity, applied) in leaving {
            match self.delete(&identity, &applied, &kept).await {
                Ok(true) => drop(self.record.objects.remove(&identity)),
                Ok(false) => {}
                Err(fault) => {
                    outcome = outcome.and(Err(fault.about(format!("pruning {identity}"))))
                }
            }
        }
        outcome
    }

    /// Says whether the object can leave the inventory.
    async fn delete(
        &mut self,
        identity: &Identity,
        applied: &Applied,
        kept: &HashSet<String>,
    ) -> Result<bool, Fault> {
        let Some(kind) = self
            .state
            .kinds
            .find_any(self.cluster, &applied.api_version, identity)
            .await?
        else {
            return Ok(true);
        };
        let objects = self.objects(&kind, false).await?;
        let _turn = self.state.turn.lock().await;
        let Some(live) = objects.get_live(&kind.key(identity)).await? else {
            return Ok(true);
        };
        let ours = live.owner.as_ref() == Some(&self.owner)
            && (applied.uid.is_empty() || applied.uid == live.uid());
        if !ours || kept.contains(live.uid()) || live.deleting || !live.may_be_pruned(identity) {
            return Ok(true);
        }
        // It stays listed until the set that wants it has taken it, which brings this one back.
        let others = self
            .deliverer
            .0
            .sets
            .by_index("namespace", self.set.key().namespace());
        if others.iter().any(|other| {
            other.key() != self.set.key() && self.claims(other, identity, &kind) != Some(false)
        }) {
            return Ok(false);
        }
        objects.delete(&live).await?;
        Ok(true)
    }
}
