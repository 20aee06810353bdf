//! Applies what is new, changed or has drifted, and nothing else.

use std::{collections::HashSet, time::Duration};

use cluster_tracker::{Cached, Error, ObjectKey};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    kinds::Kind,
    live::{Health, Live, has_health, manager},
    parse::{Bundle, Manifest},
    pass::{Fault, Pass, SET_LABEL},
    record::Applied,
};
use crate::objects::marks;

/// Repairs of one object that are made at once. After that, each waits twice as long as the one before.
const FREE_REPAIRS: u32 = 3;
const FIRST_DRIFT_WAIT: Duration = Duration::from_secs(60);
const LONGEST_DRIFT_WAIT: Duration = Duration::from_hours(1);
/// How long an object must stay as applied for its repairs to be forgotten.
const PEACE: Duration = Duration::from_mins(10);
const FOREIGN_RECHECK: Duration = Duration::from_mins(5);

/// How often an object has had to be repaired.
#[derive(Default)]
pub struct Drift {
    repairs: u32,
    repaired_at: Option<Instant>,
    seen_at: Option<Instant>,
}

impl Drift {
    /// Notes that the object has drifted, and says how long its repair must wait.
    fn wait(&mut self, now: Instant) -> Duration {
        let Some(repaired) = self.repaired_at else {
            return Duration::ZERO;
        };
        if *self.seen_at.get_or_insert(now) - repaired >= PEACE {
            self.repairs = 0;
        }
        let Some(excess) = self.repairs.checked_sub(FREE_REPAIRS) else {
            return Duration::ZERO;
        };
        (FIRST_DRIFT_WAIT * (1 << excess.min(10)))
            .min(LONGEST_DRIFT_WAIT)
            .saturating_sub(now - repaired)
    }

    fn repaired(&mut self, now: Instant) {
        *self = Self {
            repairs: self.repairs + 1,
            repaired_at: Some(now),
            seen_at: None,
        };
    }
}

/// What a pass over a bundle found.
#[derive(Default)]
pub struct Findings {
    pub failure: Option<String>,
    pub conflict: Option<String>,
    /// A workload that failed, or else one that is not healthy yet.
    pub unhealthy: Option<(bool, String)>,
}

impl Pass<'_> {
    pub async fn apply(&mut self, bundle: &Bundle) -> Result<Findings, Fault> {
        self.record.revision.clone_from(&bundle.revision);
        let listed = self.record.objects.len();
        for Manifest {
            identity,
            api_version,
            ..
        } in &bundle.manifests
        {
            self.record
                .objects
                .entry(identity.clone())
                .or_insert_with(|| Applied {
                    api_version: api_version.clone(),
                    ..Applied::default()
                });
        }
        if self.record.objects.len() > listed {
            self.save().await?;
        }
        let mut findings = Findings::default();
        let mut used = HashSet::new();
        let mut unserved = HashSet::new();
        let mut new_kinds = false;
        for manifest in &bundle.manifests {
            let Manifest {
                identity,
                api_version,
                ..
            } = manifest;
            if unserved.contains(&(api_version, &identity.kind)) {
                continue;
            }
            let before = self.record.objects.get(identity).cloned();
            let result = match self.resolve(manifest, new_kinds).await {
                Ok(kind) => {
                    let whole = self.set.spec.rollout.is_some() && has_health(identity);
                    used.insert((kind.api_version.clone(), kind.plural.clone(), whole));
                    self.keep(manifest, &kind, whole)
                        .await
                        .map(|health| if whole { health } else { Health::Current })
                }
                Err(fault) => {
                    unserved.insert((api_version, &identity.kind));
                    Err(fault)
                }
            };
            new_kinds |= identity.kind == "CustomResourceDefinition"
                && self.record.objects.get(identity) != before.as_ref();
            match result.map_err(|fault| fault.about(identity)) {
                Ok(Health::Current) => {}
                Ok(Health::InProgress(why)) => {
                    _ = findings
                        .unhealthy
                        .get_or_insert((false, format!("{identity}: {why}")))
                }
                Ok(Health::Failed(why)) => {
                    findings.unhealthy = Some((true, format!("{identity}: {why}")))
                }
                Err(Fault::Failed(problem)) => _ = findings.failure.get_or_insert(problem),
                Err(Fault::Conflict(problem)) => _ = findings.conflict.get_or_insert(problem),
                Err(interrupted) => return Err(interrupted),
            }
        }
        self.memory.watches.retain(|watch, _| used.contains(watch));
        self.memory
            .drifts
            .retain(|identity, _| self.record.objects.contains_key(identity));
        Ok(findings)
    }

    /// `patient` waits a little, for a CRD that was applied a moment ago.
    async fn resolve(&self, manifest: &Manifest, patient: bool) -> Result<Kind, Fault> {
        for _ in 0..if patient { 25 } else { 1 } {
            if let Some(kind) = self
                .state
                .kinds
                .find(self.cluster, &manifest.api_version, &manifest.identity.kind)
                .await?
            {
                return Ok(kind);
            }
            sleep(Duration::from_millis(if patient { 200 } else { 0 })).await;
        }
        Err(Fault::Failed(format!(
            "the cluster does not serve this kind in {}",
            manifest.api_version
        )))
    }

    async fn keep(
        &mut self,
        manifest: &Manifest,
        kind: &Kind,
        whole: bool,
    ) -> Result<Health, Fault> {
        let identity = &manifest.identity;
        let key = kind.key(&manifest.identity);
        let objects = self.objects(kind, whole).await?;
        let applied = self
            .record
            .objects
            .get(identity)
            .cloned()
            .unwrap_or_default();
        let owner = self.owner.clone();
        let intact = |live: &Cached<Live>| {
            live.owner.as_ref() == Some(&owner)
                && (live.uid(), &live.fields, &manifest.digest)
                    == (&applied.uid, &applied.fields, &applied.digest)
        };
        if let Some(live) = objects.get(&key).filter(intact) {
            return Ok(live.health.clone());
        }
        let drifted = applied.digest == manifest.digest;
        let wait = if drifted {
            self.memory
                .drifts
                .entry(identity.clone())
                .or_default()
                .wait(Instant::now())
        } else {
            Duration::ZERO
        };
        if !wait.is_zero() {
            self.revisit_in(wait);
            return Err(Fault::Conflict(
                "something keeps changing fields that the manifest sets; leave those out of it"
                    .into(),
            ));
        }
        // Two sets must not both find an object free.
        let _turn = self.state.turn.lock().await;
        let live = match objects.get(&key) {
            // The watch shows neither another hub's objects nor unmarked ones.
            None => objects.get_live(&key).await?,
            cached => cached,
        };
        let previous = live
            .as_ref()
            .and_then(|live| live.owner.clone())
            .filter(|other| *other != owner);
        if let Some(other) = previous
            .as_ref()
            .filter(|other| !self.may_take_from(other, manifest, kind))
        {
            self.revisit_in(FOREIGN_RECHECK);
            return Err(Fault::Conflict(format!("belongs to {other}")));
        }
        if !applied.uid.is_empty() && live.as_ref().is_none_or(|live| live.uid() != applied.uid) {
            // Were the old UID still listed after a crash, the new object would never be pruned.
            self.record.objects.insert(
                identity.clone(),
                Applied {
                    uid: String::new(),
                    ..applied.clone()
                },
            );
            self.save().await?;
        }
        let mut body = manifest.body.clone();
        body["metadata"]["labels"][marks::HUB] = json!(self.hub());
        body["metadata"]["labels"][SET_LABEL] = json!(marks::label_value(self.set.key().name()));
        body["metadata"]["annotations"][marks::OWNER] = json!(owner);
        let mut live = objects
            .apply(&key, &manager(&owner), &body)
            .await
            .map_err(|error| refusal(error, manifest))?;
        if let Some(other) = previous {
            // Otherwise the fields that both sets gave could never be removed.
            let nothing = json!({"apiVersion": manifest.api_version, "kind": identity.kind, "metadata": {"name": identity.name}});
            live = objects.apply(&key, &manager(&other), &nothing).await?;
        }
        match self.memory.drifts.get_mut(identity).filter(|_| drifted) {
            Some(drift) => drift.repaired(Instant::now()),
            None => drop(self.memory.drifts.remove(identity)),
        }
        let api_version = manifest.api_version.clone();
        let digest = manifest.digest.clone();
        self.record.objects.insert(
            identity.clone(),
            Applied {
                api_version,
                uid: live.uid().into(),
                digest,
                fields: live.fields.clone(),
            },
        );
        Ok(live.health.clone())
    }

    /// Only from a set of the same hub and registration, and only once that set has let go.
    fn may_take_from(&self, other: &str, manifest: &Manifest, kind: &Kind) -> bool {
        let library = &self.deliverer.0;
        let Some(name) =
            other.strip_prefix(&format!("{}/", marks::owner(self.hub(), self.cluster.id())))
        else {
            return false;
        };
        library
            .sets
            .get(&ObjectKey::new(self.set.key().namespace(), name))
            .is_none_or(|set| {
                let readable = set.metadata.is_deleting()
                    || library
                        .current(&set)
                        .is_some_and(|loaded| loaded.bundle.is_ok());
                readable && self.claims(&set, &manifest.identity, kind) == Some(false)
            })
    }
}

/// The server quotes the values that it dislikes, so for a secret object only its fields are named.
fn refusal(error: Error, manifest: &Manifest) -> Fault {
    match error {
        Error::Api(status) if manifest.secret => {
            let fields: Vec<&str> = status
                .details
                .iter()
                .flat_map(|details| &details.causes)
                .map(|cause| cause.field.as_str())
                .collect();
            Fault::Failed(
                format!(
                    "HTTP {} {} {}",
                    status.code,
                    status.reason,
                    fields.join(", ")
                )
                .trim()
                .into(),
            )
        }
        error => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_that_keeps_coming_back_is_backed_off_until_there_is_peace() {
        let mut drift = Drift::default();
        let mut now = Instant::now();
        let mut round = |quiet: Duration| {
            now += quiet;
            let wait = drift.wait(now);
            now += wait;
            assert!(drift.wait(now).is_zero());
            drift.repaired(now);
            wait.as_secs()
        };
        assert_eq!(
            [(); 11].map(|()| round(Duration::ZERO)),
            [0, 0, 0, 60, 120, 240, 480, 960, 1920, 3600, 3600]
        );
        assert_eq!([PEACE, Duration::ZERO].map(round), [0, 0]);
    }
}
