//! Charges the manifests that the hub holds to their namespace.

use std::sync::{Arc, Weak};

use cluster_tracker::{Charge, Growth, MemoryBudget};
use clusterhub_manifests::{Bundle, Manifest};
use parking_lot::Mutex;

/// For a manifest's identity, digests and bookkeeping.
const MANIFEST_BYTES: usize = 512;

/// A namespace has no room for so many bytes.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "its manifests take {} KiB, and the namespace {namespace} has used its share of the hub's \
     --memory-limit; delete sets there, or raise that limit",
    bytes.div_ceil(1 << 10)
)]
pub struct NoRoom {
    namespace: String,
    bytes: usize,
    growth: Growth,
}

pub struct MemoryUse {
    budget: MemoryBudget,
    /// A cluster may hold on to a bundle for longer than its set does.
    bundles: Mutex<Vec<(Weak<Bundle>, Charge)>>,
}

impl MemoryUse {
    pub fn new(budget: &MemoryBudget) -> Self {
        Self {
            budget: budget.clone(),
            bundles: Mutex::default(),
        }
    }

    /// The bundle is charged for as long as anyone has it.
    pub fn hold(
        &self,
        namespace: &str,
        bundle: Bundle,
        growth: Growth,
    ) -> Result<Arc<Bundle>, NoRoom> {
        self.release_unused();
        let charge = self.charge(namespace, bundle.manifests.iter(), growth)?;
        let bundle = Arc::new(bundle);
        self.bundles.lock().push((Arc::downgrade(&bundle), charge));
        Ok(bundle)
    }

    pub fn charge<'a>(
        &self,
        namespace: &str,
        manifests: impl Iterator<Item = &'a Arc<Manifest>>,
        growth: Growth,
    ) -> Result<Charge, NoRoom> {
        let bytes = manifests
            .map(|manifest| MANIFEST_BYTES + manifest.json.capacity())
            .sum();
        let charge = self.budget.charge(namespace);
        if bytes > 0 && charge.has_room_for(bytes, growth).is_err() {
            return Err(NoRoom {
                namespace: namespace.into(),
                bytes,
                growth,
            });
        }
        charge.set(bytes);
        Ok(charge)
    }

    /// Whether what was refused would be refused again.
    pub fn still_lacks(&self, refusal: &NoRoom) -> bool {
        self.release_unused();
        let charge = self.budget.charge(&refusal.namespace);
        charge.has_room_for(refusal.bytes, refusal.growth).is_err()
    }

    pub fn release_unused(&self) {
        self.bundles
            .lock()
            .retain(|(bundle, _)| bundle.strong_count() > 0);
    }
}
