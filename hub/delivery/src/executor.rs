//! Makes one pass over one set in one cluster. The executor reads, writes and waits; the planner
//! decides.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use cluster_tracker::{Cache, Cached, Cluster, Error};
use clusterhub_core::{
    identity::cluster::Destination,
    kubernetes::discovery::{Kind, Kinds},
};
use clusterhub_manifests::{Identity, Manifest};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    apply::{ApplyError, Target, UploadWindow, release},
    fault::Fault,
    inventory_store::InventoryStore,
    live::LiveObject,
    other_sets::{Askers, OtherSets},
    planner::{Leaving, PassResult, Planner, Prune, Write},
    watches::Watches,
};

/// A manifest up to this size is sent before the server is asked whether the object exists.
const CHEAP_TO_SEND_TWICE: usize = 16 << 10;

/// What all sets share in one cluster.
#[derive(Default)]
pub struct SharedBySets {
    kinds: Kinds,
    upload_window: UploadWindow,
    pub askers: Askers,
}

pub struct Executor<'a> {
    cluster: &'a Cluster,
    shared: &'a SharedBySets,
    watches: &'a Watches,
    other_sets: OtherSets<'a>,
    planner: Mutex<Planner<'a>>,
    store: tokio::sync::Mutex<InventoryStore>,
    /// An object that was assumed to be new existed, so others probably do.
    is_adopting: AtomicBool,
}

/// A kind that the cluster serves, with the watch on its applied objects.
struct Watched {
    kind: Kind,
    objects: Cache<LiveObject>,
}

/// By API version and kind.
type WatchedKinds<'a> = HashMap<(&'a str, &'a str), Watched>;

impl<'a> Executor<'a> {
    pub fn new(
        shared: &'a SharedBySets,
        other_sets: OtherSets<'a>,
        watches: &'a Watches,
        store: InventoryStore,
        planner: Planner<'a>,
    ) -> Self {
        Self {
            cluster: other_sets.cluster,
            shared,
            watches,
            other_sets,
            planner: Mutex::new(planner),
            store: store.into(),
            is_adopting: AtomicBool::new(false),
        }
    }

    /// `wanted` is what the planner was given.
    pub async fn run(self, wanted: &[Arc<Manifest>]) -> PassResult {
        if let Err(fault) = self.take_all_steps(wanted).await {
            self.planner.lock().failed_in_general(fault);
        }
        self.planner.into_inner().finish(Instant::now())
    }

    async fn take_all_steps(&self, wanted: &[Arc<Manifest>]) -> Result<(), Fault> {
        for stage in wanted.chunk_by(|one, next| one.stage == next.stage) {
            if self.planner.lock().goes_on() {
                self.apply_stage(stage).await?;
                self.planner.lock().stage_ended(stage[0].stage);
            }
        }
        let leaving = self.planner.lock().leaving();
        for stage in leaving.chunk_by(|one, next| one.identity.stage() == next.identity.stage()) {
            if self.planner.lock().goes_on() {
                self.prune_stage(stage).await;
            }
        }
        if self.planner.lock().goes_on() {
            self.watches.close_unused();
        }
        self.save_inventory().await
    }

    /// Leaves a quarter of the cluster's requests in flight to other work.
    /// An item's task takes kilobytes, so it is made only when its turn comes.
    async fn side_by_side<I, F: Future>(
        &self,
        items: Vec<I>,
        start: impl Fn(I) -> F,
    ) -> Vec<F::Output> {
        let limit = self.cluster.settings().concurrency as usize * 3 / 4;
        let mut running = FuturesUnordered::new();
        let mut results = Vec::new();
        for item in items {
            if running.len() >= limit.max(1) {
                results.extend(running.next().await);
            }
            running.push(start(item));
        }
        while let Some(result) = running.next().await {
            results.push(result);
        }
        results
    }

    async fn save_inventory(&self) -> Result<(), Fault> {
        let mut store = self.store.lock().await;
        let inventory = self.planner.lock().inventory().clone();
        store.save(&inventory).await?;
        self.planner.lock().saved(inventory);
        Ok(())
    }

    async fn apply_stage(&self, stage: &[Arc<Manifest>]) -> Result<(), Fault> {
        let mut examples = BTreeMap::new();
        for manifest in stage {
            let kind = (
                manifest.api_version.as_str(),
                manifest.identity.kind.as_str(),
            );
            examples.entry(kind).or_insert(&**manifest);
        }
        let look_up =
            |(kind, example)| async move { Some((kind, self.watch_wanted_kind(example).await?)) };
        let kinds: WatchedKinds = self
            .side_by_side(Vec::from_iter(examples), look_up)
            .await
            .into_iter()
            .flatten()
            .collect();

        let mut writes = Vec::new();
        for manifest in stage {
            let identity = &manifest.identity;
            let Some(watched) = kinds.get(&(&manifest.api_version, &identity.kind)) else {
                continue;
            };
            let target = Target {
                cluster: self.cluster,
                upload_window: &self.shared.upload_window,
                owner: &self.watches.owner,
                manifest,
                objects: &watched.objects,
                key: watched.kind.key(&identity.namespace, &identity.name),
            };
            let live = watched.objects.get(&target.key);
            let mut planner = self.planner.lock();
            if let Some(uid) = self.watches.failed_job(&target.key) {
                planner.job_failed(identity, &uid);
            }
            if planner.needs_write(manifest, live.as_deref(), Instant::now()) {
                writes.push((target, &watched.kind, live));
            }
        }
        if !writes.is_empty() && self.planner.lock().must_save_before_writing() {
            self.save_inventory().await?;
        }
        self.side_by_side(writes, |(target, kind, live)| {
            self.apply(target, kind, live)
        })
        .await;
        Ok(())
    }

    /// None, with the problem noted, if the kind cannot be watched.
    async fn watch_wanted_kind(&self, example: &Manifest) -> Option<Watched> {
        let Manifest {
            identity,
            api_version,
            ..
        } = example;
        let watched = match self
            .shared
            .kinds
            .find(self.cluster, api_version, &identity.kind)
            .await
        {
            Ok(Some(kind)) => self.watch(kind, identity).await,
            Ok(None) => Err(self.planner.lock().unknown_kind(example, Instant::now())),
            Err(error) => Err(Fault::of_api(error, api_version)),
        };
        let note = |fault: Fault| self.planner.lock().failed_in_general(fault.about(identity));
        watched.map_err(note).ok()
    }

    async fn watch(&self, kind: Kind, example: &Identity) -> Result<Watched, Fault> {
        let objects = self
            .watches
            .objects(&kind, example, &self.shared.kinds)
            .await?;
        Ok(Watched { kind, objects })
    }

    async fn apply(&self, target: Target<'_>, kind: &Kind, watched: Option<Cached<LiveObject>>) {
        let identity = &target.manifest.identity;
        if !self.planner.lock().may_start(identity, Instant::now()) {
            return;
        }
        if let Err(fault) = self.write_and_release(&target, kind, watched).await {
            self.planner
                .lock()
                .failed(identity, fault.about(identity), Instant::now());
        }
    }

    /// Writes an object. A Job that was created suspended is then recorded, and resumed.
    async fn write_and_release(
        &self,
        target: &Target<'_>,
        kind: &Kind,
        watched: Option<Cached<LiveObject>>,
    ) -> Result<(), Fault> {
        let manifest = target.manifest;
        let mut written = self.write(target, kind, watched).await?;
        if written.is_held_at(&manifest.digest) {
            self.planner
                .lock()
                .applied(manifest, &written, Instant::now());
            self.save_inventory().await?;
            written = target.update(&written, &Default::default()).await?;
        }
        self.planner
            .lock()
            .applied(manifest, &written, Instant::now());
        Ok(())
    }

    async fn write(
        &self,
        target: &Target<'_>,
        kind: &Kind,
        mut live: Option<Cached<LiveObject>>,
    ) -> Result<Cached<LiveObject>, Fault> {
        let manifest = target.manifest;
        let looks_first = manifest.json.len() > CHEAP_TO_SEND_TWICE
            || self.is_adopting.load(Relaxed)
            || self.planner.lock().has_failed_before(&manifest.identity);
        if live.is_none() && looks_first {
            live = target.look().await?;
        }
        if live.is_none() {
            if let Some(created) = target.create().await? {
                return Ok(created);
            }
            self.is_adopting.store(true, Relaxed);
            live = target.look().await?;
        }
        let Some(live) = live else {
            return target.create_unconditionally().await;
        };

        let holder_of = |other: &str| self.other_sets.holder(other, &manifest.identity, kind);
        let destination = self.other_sets.destination();
        let write = self
            .planner
            .lock()
            .plan_write(manifest, &live, destination, holder_of)?;
        let takeover = match write {
            Write::Update(takeover) => takeover,
            Write::Replace => return self.replace(target, &live).await,
            Write::UpdateIfLossless(takeover) => {
                return match target.lost_fields().await? {
                    Some(fields) => Err(Fault::would_lose(&fields)),
                    None => Ok(target.update(&live, &takeover).await?),
                };
            }
        };
        if live.is_held_at(&manifest.digest) && self.watches.owner.owns(&live) {
            return Ok(live);
        }
        match target.update(&live, &takeover).await {
            Err(ApplyError::Immutable(_))
                if self.planner.lock().is_changed_job(manifest) || target.may_be_recreated() =>
            {
                // The attempt may have changed its version.
                let live = target
                    .look()
                    .await?
                    .filter(|now| now.uid == live.uid)
                    .unwrap_or(live);
                self.replace(target, &live).await
            }
            updated => Ok(updated?),
        }
    }

    async fn replace(
        &self,
        target: &Target<'_>,
        old: &Cached<LiveObject>,
    ) -> Result<Cached<LiveObject>, Fault> {
        if self.other_sets.destination() == Destination::Another {
            return Err(Fault::another_cluster());
        }
        self.planner.lock().replacing(target.manifest);
        self.save_inventory().await?;
        target.delete(old).await?;
        target
            .create()
            .await?
            .ok_or_else(Fault::still_being_deleted)
    }

    async fn prune_stage(&self, stage: &[Leaving]) {
        let same_kind = |one: &Leaving, next: &Leaving| {
            one.identity.is(&next.identity.group, &next.identity.kind)
        };
        let look_up = |of_one_kind| async move {
            Some((of_one_kind, self.watch_leaving_kind(of_one_kind).await?))
        };
        let kinds = self
            .side_by_side(stage.chunk_by(same_kind).collect(), look_up)
            .await;
        let mut prunes = Vec::new();
        for (of_one_kind, watched) in kinds.iter().flatten() {
            for leaving in *of_one_kind {
                prunes.push((&leaving.identity, watched));
            }
        }
        self.side_by_side(prunes, |(identity, watched)| self.prune(identity, watched))
            .await;
    }

    /// None if the kind cannot be watched, or is gone and took its objects with it.
    async fn watch_leaving_kind(&self, of_one_kind: &[Leaving]) -> Option<Watched> {
        let Leaving {
            identity,
            api_version,
        } = of_one_kind.first()?;
        let kinds = &self.shared.kinds;
        let watched = match kinds
            .find_in_group(self.cluster, api_version, &identity.kind)
            .await
        {
            Ok(Some(kind)) => self.watch(kind, identity).await,
            Ok(None) => {
                for leaving in of_one_kind {
                    self.planner.lock().forget(&leaving.identity);
                }
                return None;
            }
            Err(error) => Err(Fault::of_api(error, api_version)),
        };
        let note = |fault: Fault| {
            self.planner
                .lock()
                .failed_in_general(fault.about(format!("pruning {identity}")))
        };
        watched.map_err(note).ok()
    }

    async fn prune(&self, identity: &Identity, watched: &Watched) {
        if let Err(fault) = self.try_to_prune(identity, watched).await {
            let fault = fault.about(format!("pruning {identity}"));
            self.planner.lock().failed(identity, fault, Instant::now());
        }
    }

    async fn try_to_prune(&self, identity: &Identity, watched: &Watched) -> Result<(), Fault> {
        let Watched { kind, objects } = watched;
        let fault = |error: Error| Fault::of_api(error, &kind.api_version);
        let key = kind.key(&identity.namespace, &identity.name);
        let mut live = objects.get(&key);
        if !self
            .planner
            .lock()
            .needs_prune(identity, live.is_some(), Instant::now())
        {
            return Ok(());
        }
        if live.is_none() {
            live = objects.get_live(&key).await.map_err(fault)?;
        }
        let Some(live) = live else {
            self.planner.lock().note_gone(identity, Instant::now());
            return Ok(());
        };
        let may_be_claimed = || self.other_sets.may_be_claimed(identity, kind);
        let prune = self
            .planner
            .lock()
            .plan_prune(identity, &live, may_be_claimed);
        match prune {
            Prune::Wait => {}
            Prune::Forget => self.planner.lock().forget(identity),
            _ if self.other_sets.destination() == Destination::Another => {
                return Err(Fault::another_cluster());
            }
            Prune::Release => {
                release(objects, &live).await.map_err(fault)?;
                self.planner.lock().forget(identity);
            }
            Prune::Delete => {
                objects.delete(&live).await.map_err(fault)?;
                self.planner.lock().note_gone(identity, Instant::now());
            }
        }
        Ok(())
    }
}
