//! Which of Helm's hooks a delivery applies, by whether it is an install or an upgrade.

use std::sync::Arc;

use clusterhub_manifests::{Manifest, Release};

use crate::inventory::{Entry, Inventory};

impl Entry {
    fn has_succeeded(&self) -> bool {
        !self.digest.is_empty() && !self.failed
    }
}

impl Inventory {
    /// Call this before the wanted objects are listed. An install lasts until it has succeeded, and
    /// the first change after that is an upgrade.
    pub fn note_release(&mut self, wanted: &[Arc<Manifest>], is_new_revision: bool) {
        if self.revision.is_empty() && self.objects.is_empty() {
            self.is_install = wanted.iter().any(|manifest| manifest.only_in.is_some());
        } else if self.is_install {
            let entry = |manifest: &Arc<Manifest>| self.objects.get(&manifest.identity);
            let has_succeeded = wanted.iter().filter_map(entry).all(Entry::has_succeeded);
            let is_changed = |manifest: &Arc<Manifest>| match entry(manifest) {
                Some(entry) => !manifest.has_digest(&entry.digest),
                None => manifest.only_in != Some(Release::Upgrade),
            };
            self.is_install = !has_succeeded || !(is_new_revision || wanted.iter().any(is_changed));
        }
    }

    /// False for a hook of the other kind of release, unless it is applied as it is or still has to
    /// succeed.
    pub fn is_due(&self, manifest: &Manifest) -> bool {
        let release = if self.is_install {
            Release::Install
        } else {
            Release::Upgrade
        };
        let is_owed = |entry: &Entry| !entry.has_succeeded() || manifest.has_digest(&entry.digest);
        manifest.only_in.is_none_or(|only| only == release)
            || self.objects.get(&manifest.identity).is_some_and(is_owed)
    }
}

#[cfg(test)]
mod tests {
    use clusterhub_manifests::Json;
    use serde_json::json;

    use super::*;

    fn chart(version: &str) -> Vec<Arc<Manifest>> {
        let hook = |event: &str| {
            let annotations = json!({"helm.sh/hook": event, "version": version});
            let metadata = json!({"name": event, "annotations": annotations});
            let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata});
            Arc::new(Manifest::new(Json::of(&job), "default", false).unwrap())
        };
        vec![hook("pre-install"), hook("pre-upgrade")]
    }

    /// The hooks that run.
    fn deliver(inventory: &mut Inventory, version: &str, fails: bool) -> Vec<String> {
        let wanted = chart(version);
        inventory.note_release(&wanted, inventory.revision != version);
        inventory.revision = version.into();
        let mut run = Vec::new();
        for manifest in wanted {
            if inventory.is_due(&manifest) {
                let entry = inventory
                    .objects
                    .entry(manifest.identity.clone())
                    .or_default();
                if !manifest.has_digest(&entry.digest) {
                    (entry.digest, entry.failed) = (manifest.digest.as_str().into(), fails);
                    run.push(manifest.identity.name.to_string());
                }
            }
        }
        run
    }

    #[test]
    fn an_install_lasts_until_it_has_succeeded() {
        let inventory = &mut Inventory::default();
        assert_eq!(deliver(inventory, "1", true), ["pre-install"]);
        assert_eq!(deliver(inventory, "2", false), ["pre-install"]);
        assert_eq!(deliver(inventory, "2", false), [""; 0]);
        assert_eq!(deliver(inventory, "3", false), ["pre-upgrade"]);
    }

    #[test]
    fn what_an_earlier_release_of_the_hub_has_delivered_does_not_run_again() {
        let applied = |manifest: &Arc<Manifest>| {
            let entry = Entry {
                digest: manifest.digest.as_str().into(),
                ..Entry::default()
            };
            (manifest.identity.clone(), entry)
        };
        let inventory = &mut Inventory {
            revision: "1".into(),
            objects: chart("1").iter().map(applied).collect(),
            ..Inventory::default()
        };
        assert_eq!(deliver(inventory, "1", false), [""; 0]);
        assert_eq!(deliver(inventory, "2", false), ["pre-upgrade"]);
    }
}
