//! Where several sources name one Secret, only the one with the highest priority registers its
//! cluster.
//!
//! A source checks the objects of the higher-priority sources themselves, since their
//! WorkloadClusters may not exist yet.

use cluster_tracker::{CacheState, Event, ObjectKey, Priority, Queue};
use clusterhub_core::{
    kubernetes::{Key, Versioned},
    origins::{ArgoSecret, CapiCluster, KubeconfigSecret, Origin},
};

/// The sources that have a higher priority than some other one.
#[derive(Clone, Copy, Default)]
pub struct HigherSourceKinds {
    pub capi: bool,
    pub argocd: bool,
    pub secrets: bool,
}

type MayUse = Box<dyn Fn(&ObjectKey) -> bool + Send + Sync>;

pub struct HigherSources(Vec<MayUse>);

impl HigherSources {
    /// Queues every key when a higher-priority source stops naming a Secret.
    pub fn watch(kinds: HigherSourceKinds, namespace: &str, queue: &Queue<Key>) -> Self {
        let higher_sources = [
            kinds.capi.then(|| watch::<CapiCluster>(namespace, queue)),
            kinds.argocd.then(|| watch::<ArgoSecret>(namespace, queue)),
            kinds
                .secrets
                .then(|| watch::<KubeconfigSecret>(namespace, queue)),
        ];
        Self(higher_sources.into_iter().flatten().collect())
    }

    /// Whether a higher-priority source names the Secret. Also true while its objects are being
    /// listed.
    pub fn may_use(&self, secret: &ObjectKey) -> bool {
        self.0.iter().any(|may_use| may_use(secret))
    }

    pub fn share_a_secret_with(&self, origin: &impl Origin) -> bool {
        let namespace = &origin.metadata().namespace;
        let secret = origin.secret_name();
        secret.is_some_and(|name| self.may_use(&ObjectKey::new(namespace, &name)))
    }
}

fn watch<O: Origin>(namespace: &str, queue: &Queue<Key>) -> MayUse {
    let queue = queue.clone();
    let origins = Versioned::new(O::sources(namespace), move |source| {
        queue.watch(source, |queue, event: Event<O>| {
            if let Event::Changed(change) = event {
                let used = change.old.and_then(O::secret_name);
                if used.is_none() || used == change.new.and_then(O::secret_name) {
                    return;
                }
            }
            queue.add(Key::All, Priority::Bulk);
        })
    });
    Box::new(move |secret| {
        let origins = origins.current();
        origins.state() == CacheState::Syncing
            || !origins.find(O::BY_SECRET, &secret.to_string()).is_empty()
    })
}
