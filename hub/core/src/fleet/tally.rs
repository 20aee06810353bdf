//! Sums up the states of a reconciler's keys on one cluster, as a condition with counts.

use std::collections::BTreeMap;

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, ClusterId, Error, Feed, ObjectKey, Projection,
};
use parking_lot::Mutex;

use super::Announced;
use crate::kubernetes::conditions::Condition;

/// What keeps a reconciler from one object, or from a whole cluster.
#[derive(Clone)]
pub struct Obstacle {
    /// The reason of the condition.
    pub reason: &'static str,
    pub message: String,
}

impl Obstacle {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    /// Why a cache cannot be worked from, unless it is only a matter of waiting.
    pub fn in_cache<P: Projection>(cache: &Cache<P>) -> Option<Self> {
        let state = cache.state();
        let reason = match state {
            CacheState::Absent => "CrdNotFound",
            CacheState::Forbidden(_) => "Forbidden",
            _ => "CacheFailed",
        };
        Some(Self::new(
            reason,
            format!("{}: {}", cache.source(), state.problem()?),
        ))
    }
}

/// One key's state after a reconcile that met no error.
pub enum KeyState {
    /// The key no longer concerns us.
    Gone,
    /// With the name under which it is counted.
    Fine(&'static str),
    /// The object is someone else's.
    Conflict(String),
    /// Wrong in a way that no retry would fix.
    Stuck(Obstacle),
}

impl KeyState {
    fn counted_as(&self) -> Option<&'static str> {
        match self {
            Self::Gone => None,
            Self::Fine(name) => Some(name),
            Self::Conflict(_) => Some("conflict"),
            Self::Stuck(_) => Some("failed"),
        }
    }

    fn into_obstacle(self) -> Option<Obstacle> {
        match self {
            Self::Gone | Self::Fine(_) => None,
            Self::Conflict(message) => Some(Obstacle::new("Conflict", message)),
            Self::Stuck(obstacle) => Some(obstacle),
        }
    }
}

pub struct Tally {
    kind: &'static str,
    keys: Mutex<Keys>,
    /// None until the reconciler has looked at the cluster.
    condition: Announced<Option<Condition>>,
}

#[derive(Default)]
struct Keys {
    counted_as: BTreeMap<ObjectKey, &'static str>,
    counts: BTreeMap<&'static str, i64>,
    obstacles: BTreeMap<ObjectKey, Obstacle>,
    /// What keeps the reconciler from all of them.
    blocker: Option<Obstacle>,
}

impl Tally {
    /// `kind` is the type of the condition.
    pub fn new(kind: &'static str, cluster: &Cluster, changes: &Feed<ClusterId>) -> Self {
        Self {
            kind,
            keys: Mutex::default(),
            condition: Announced::new(cluster, changes),
        }
    }

    pub fn condition(&self) -> Condition {
        self.condition
            .get()
            .unwrap_or_else(|| Condition::pending(self.kind))
    }

    /// Notes what keeps the reconciler from the whole cluster, or that nothing does.
    pub fn set_blocker(&self, blocker: Option<Obstacle>) {
        let mut keys = self.keys.lock();
        keys.blocker = blocker;
        self.publish(&keys);
    }

    /// Notes how a reconcile ended, and gives its result for the queue.
    pub fn record(
        &self,
        key: &ObjectKey,
        result: Result<KeyState, Error>,
    ) -> Result<Action, BoxError> {
        let error = match result {
            Ok(state) => {
                self.set_state(key, state);
                return Ok(Action::Done);
            }
            Err(error) => error,
        };
        // These two say nothing about the object.
        if !matches!(error, Error::Unavailable(_) | Error::Fenced) {
            let reason = if error.code() == Some(403) {
                "Forbidden"
            } else {
                "WriteFailed"
            };
            self.set_state(
                key,
                KeyState::Stuck(Obstacle::new(reason, error.to_string())),
            );
        }
        Err(error.into())
    }

    fn set_state(&self, key: &ObjectKey, state: KeyState) {
        let mut keys = self.keys.lock();
        if let Some(old) = keys.counted_as.remove(key) {
            *keys.counts.entry(old).or_default() -= 1;
        }
        if let Some(new) = state.counted_as() {
            keys.counted_as.insert(key.clone(), new);
            *keys.counts.entry(new).or_default() += 1;
        }
        match state.into_obstacle() {
            Some(obstacle) => keys.obstacles.insert(key.clone(), obstacle),
            None => keys.obstacles.remove(key),
        };
        self.publish(&keys);
    }

    fn publish(&self, keys: &Keys) {
        let mut condition = if let Some(blocker) = &keys.blocker {
            Condition::fails(self.kind, blocker.reason, &blocker.message)
        } else if let Some((key, first)) = keys.obstacles.first_key_value() {
            Condition::fails(
                self.kind,
                first.reason,
                &format!("{key}: {}", first.message),
            )
        } else {
            Condition::holds(self.kind, "Reconciled", "")
        };
        condition.counts = keys.counts.clone();
        self.condition.set(Some(condition));
    }
}
