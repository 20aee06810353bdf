//! Keeps the tracker in step with the WorkloadClusters and their Secrets.

mod secret;

use std::sync::Arc;

use cluster_tracker::{
    Access, Action, BoxError, Cache, CacheState, Cached, Cluster, ClusterId, Event, ObjectKey,
    Priority, Queue, Reason, Reconciler, Registration,
};
use clusterhub_api::{SecretRef, rest};
use dashmap::DashMap;
use tokio::time::Instant;

use crate::{
    fleet::{Describe, condition},
    management::Management,
    objects::{
        secret::{Secret, VersionOnly},
        workload_cluster::{Registered, id_of},
    },
};

/// What is known of each tracked cluster's registration.
pub type Entries = Arc<DashMap<ClusterId, Arc<Entry>>>;

#[derive(Clone, Default)]
pub struct Entry {
    pub uid: String,
    /// The generation that the tracker has been given.
    pub generation: i64,
    /// The reference and the Secret's version when it was last read.
    read: Option<(SecretRef, Option<String>)>,
    /// The last good credentials.
    access: Option<Access>,
    trouble: Option<Trouble>,
    /// Another hub that keeps its status.
    rival: Option<String>,
}

#[derive(Clone)]
struct Trouble {
    reason: Reason,
    message: String,
    since: Instant,
}

impl Describe for Entry {
    fn describe(&self, view: &mut rest::Cluster) {
        const KIND: &str = "CredentialsValid";
        let conflict = |rival| {
            condition(
                "StatusWritten",
                Some(false),
                "Conflict",
                &format!("the hub {rival} keeps its status"),
            )
        };
        view.conditions.extend(self.rival.as_ref().map(conflict));
        view.conditions.push(match &self.trouble {
            None => condition(KIND, self.access.as_ref().map(|_| true), "Valid", ""),
            Some(Trouble {
                reason, message, ..
            }) => {
                let kept = if self.access.is_some() {
                    "; using the last good credentials for now"
                } else {
                    ""
                };
                condition(
                    KIND,
                    Some(false),
                    &reason.to_string(),
                    &format!("{message}{kept}"),
                )
            }
        });
    }
}

pub fn start(management: &Arc<Management>) -> Entries {
    let entries = Entries::default();
    let shown = entries.clone();
    management
        .fleet
        .show(move |id| Some(shown.get(id)?.clone() as _));
    management.keep(Box::new(management.run(Registry {
        management: management.clone(),
        entries: entries.clone(),
    })));
    entries
}

struct Registry {
    management: Arc<Management>,
    entries: Entries,
}

struct Caches {
    _registered: Cache<Registered>,
    secrets: Cache<VersionOnly>,
}

impl Reconciler for Registry {
    const NAME: &'static str = "registry";
    type Key = ObjectKey;
    type State = Caches;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Caches {
        self.management.registry.get_or_init(|| queue.clone());
        let registered = self.management.registered.clone();
        let own = queue.watch(
            registered.source().clone(),
            |queue, event: Event<Registered>| {
                let Event::Changed(change) = event else {
                    return;
                };
                // A new UID with equal contents is a change too; only an update of the status alone is not.
                let status_only = change.old.zip(change.new).is_some_and(|(old, new)| {
                    old.metadata == new.metadata
                        && old.status != new.status
                        && old.status.hub == new.status.hub
                });
                if !status_only {
                    queue.add(change.key.clone(), change.priority);
                }
            },
        );
        let source = self.management.source("v1", "secrets").metadata_only();
        let secrets = queue.watch(source, move |queue, event| {
            let (users, priority) = match event {
                Event::Changed(change) => (
                    registered.by_index("secret", &change.key.to_string()),
                    change.priority,
                ),
                _ => (registered.all(), Priority::Bulk),
            };
            users
                .iter()
                .for_each(|user| queue.add(user.key().clone(), priority));
        });
        Caches {
            _registered: own,
            secrets,
        }
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        caches: &Caches,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let id = id_of(key);
        let fleet = &self.management.fleet;
        let Some(registered) = self.management.registered.get(key) else {
            self.entries.remove(&id);
            fleet.remove(&id);
            return Ok(Action::Done);
        };
        if !self.management.standing.owns(&id) {
            self.entries.remove(&id);
            return Ok(Action::Done);
        }
        let known = self
            .entries
            .get(&id)
            .map(|entry| Entry::clone(&entry))
            .filter(|entry| entry.uid == registered.uid());
        let mut entry = known.unwrap_or_else(|| {
            fleet.tracker.remove(&id);
            Entry {
                uid: registered.uid().into(),
                ..Entry::default()
            }
        });
        let read = self
            .read_secret(cluster, &caches.secrets, &registered, &mut entry)
            .await;

        let grace = self.management.flags.credentials_grace;
        let left = entry
            .trouble
            .as_ref()
            .map(|trouble| grace.saturating_sub(trouble.since.elapsed()));
        entry
            .access
            .take_if(|_| left.is_some_and(|left| left.is_zero()));
        let mut registration = match (&entry.access, &entry.trouble) {
            (Some(access), _) => Registration::new(access.clone()),
            (None, Some(trouble)) => Registration::unusable(trouble.reason, &trouble.message),
            (None, None) => Registration::unusable(Reason::Pending, "reading its Secret"),
        };
        // Read again, so that a suspension through REST while the Secret was being fetched is not undone.
        let registered = self
            .management
            .registered
            .get(key)
            .filter(|now| now.uid() == entry.uid)
            .unwrap_or(registered);
        registration.settings = registered.settings(&self.management.defaults);
        registration.suspended = registered.spec.suspend;
        registration.labels = registered.metadata.labels.clone();
        entry.rival = registered
            .status
            .hub
            .clone()
            .filter(|hub| self.management.is_foreign(Some(hub)));
        entry.generation = registered.metadata.generation;
        let expiring = left.filter(|_| entry.access.is_some());
        fleet.list(&id);
        self.management
            .standing
            .if_owned(&id, || fleet.tracker.upsert(id.clone(), registration));
        self.entries.insert(id.clone(), Arc::new(entry));
        fleet.changes.announce(&id);
        read?;
        Ok(expiring.map_or(Action::Done, Action::RequeueAfter))
    }
}

impl Registry {
    /// Fetches the Secret if the watch says that it is another than last time.
    async fn read_secret(
        &self,
        management: &Cluster,
        secrets: &Cache<VersionOnly>,
        registered: &Cached<Registered>,
        entry: &mut Entry,
    ) -> Result<(), BoxError> {
        let reference = &registered.spec.secret_ref;
        let key = ObjectKey::new(registered.key().namespace(), &reference.name);
        let current = (
            reference.clone(),
            secrets.get(&key).map(|secret| secret.resource_version()),
        );
        let state = secrets.state();
        if entry.read.as_ref() == Some(&current) && state.problem().is_none() {
            return Ok(());
        }
        if entry.read.as_ref().is_some_and(|(old, _)| old != reference) {
            // Someone pointed it elsewhere, so the old credentials may be for another cluster.
            entry.access = None;
        }
        let missing = || {
            Err((
                Reason::SecretNotFound,
                "does not exist; create it, or correct spec.secretRef".into(),
            ))
        };
        let found = match (&state, &current.1) {
            (CacheState::Forbidden(problem), _) => Err((
                Reason::InvalidCredentials,
                format!("cannot be read: {problem}"),
            )),
            (CacheState::Synced, None) => missing(),
            (_, None) => return Err("the Secrets are not known yet".into()),
            (_, Some(_)) => {
                match management
                    .call::<Secret>(http::Request::get(secrets.source().path(&key)).body(vec![])?)
                    .await
                {
                    Ok(secret) => {
                        secret::access(&secret.data, reference, self.management.flags.trust())
                            .map_err(|problem| (Reason::InvalidCredentials, problem))
                    }
                    Err(error) if error.code() == Some(404) => missing(),
                    Err(error) if error.code() == Some(403) => {
                        entry.fail(
                            Reason::InvalidCredentials,
                            format!("Secret {key} cannot be read: {error}"),
                        );
                        return Err(error.into());
                    }
                    Err(error) => return Err(error.into()),
                }
            }
        };
        entry.read = Some(current).filter(|_| state.problem().is_none());
        match found {
            Ok(access) => (entry.access, entry.trouble) = (Some(access), None),
            Err((reason, problem)) => entry.fail(reason, format!("Secret {key} {problem}")),
        }
        Ok(())
    }
}

impl Entry {
    fn fail(&mut self, reason: Reason, message: String) {
        let since = self
            .trouble
            .as_ref()
            .map_or_else(Instant::now, |trouble| trouble.since);
        self.trouble = Some(Trouble {
            reason,
            message,
            since,
        });
    }
}
