//! Adds up how a reconciler's keys stand on one cluster, into a condition with counts.

use std::collections::BTreeMap;

use cluster_tracker::{Action, BoxError, Cache, CacheState, Cluster, Error, ObjectKey, Projection};
use clusterhub_api::rest;
use parking_lot::Mutex;

use crate::fleet::{Changes, Report, condition};

/// A reason and a message.
pub type Problem = (&'static str, String);

pub enum Standing {
    /// The key no longer concerns us.
    Gone,
    Fine(&'static str),
    /// Wrong in a way that no retry would mend.
    Stuck(Problem),
}

/// Why a cache cannot be worked from.
pub fn unusable<P: Projection>(cache: &Cache<P>) -> Option<Problem> {
    let state = cache.state();
    let reason = match state {
        CacheState::Absent => "CrdNotFound",
        CacheState::Forbidden(_) => "Forbidden",
        _ => "CacheFailed",
    };
    Some((reason, format!("{}: {}", cache.source(), state.problem()?)))
}

pub struct Ledger {
    kind: &'static str,
    books: Mutex<Books>,
    /// None until the reconciler has looked at the cluster.
    verdict: Report<Option<rest::Condition>>,
}

#[derive(Default)]
struct Books {
    states: BTreeMap<ObjectKey, &'static str>,
    counts: BTreeMap<String, i64>,
    problems: BTreeMap<ObjectKey, Problem>,
    blocker: Option<Problem>,
}

impl Ledger {
    pub fn new(kind: &'static str, changes: &Changes, cluster: &Cluster) -> Self {
        Self {
            kind,
            books: Mutex::default(),
            verdict: changes.report(cluster),
        }
    }

    /// Notes what keeps the reconciler from the whole cluster, and says whether anything does.
    pub fn block(&self, blocker: Option<Problem>) -> bool {
        let mut books = self.books.lock();
        books.blocker = blocker;
        self.publish(&books);
        books.blocker.is_some()
    }

    /// Notes how a reconcile ended, and gives its result for the queue.
    pub fn record(
        &self,
        key: &ObjectKey,
        result: Result<Standing, Error>,
    ) -> Result<Action, BoxError> {
        let (state, problem) = match &result {
            // Neither says anything about the object.
            Err(Error::Unavailable(_) | Error::Fenced) => {
                return result.map(|_| Action::Done).map_err(Into::into);
            }
            Err(error) if error.code() == Some(403) => {
                (Some("failed"), Some(("Forbidden", error.to_string())))
            }
            Err(error) => (Some("failed"), Some(("WriteFailed", error.to_string()))),
            Ok(Standing::Gone) => (None, None),
            Ok(Standing::Fine(state)) => (Some(*state), None),
            Ok(Standing::Stuck(problem)) => (
                Some(if problem.0 == "Conflict" {
                    "conflict"
                } else {
                    "failed"
                }),
                Some(problem.clone()),
            ),
        };
        let books = &mut *self.books.lock();
        let old = match state {
            Some(state) => books.states.insert(key.clone(), state),
            None => books.states.remove(key),
        };
        for (state, step) in [(old, -1), (state, 1)] {
            if let Some(state) = state {
                *books.counts.entry(state.into()).or_default() += step;
            }
        }
        books.problems.remove(key);
        books
            .problems
            .extend(problem.map(|problem| (key.clone(), problem)));
        self.publish(books);
        result.map(|_| Action::Done).map_err(Into::into)
    }

    fn publish(&self, books: &Books) {
        let first = books
            .problems
            .first_key_value()
            .map(|(key, (reason, message))| (*reason, format!("{key}: {message}")));
        let mut verdict = match books.blocker.clone().or(first) {
            Some((reason, message)) => condition(self.kind, Some(false), reason, &message),
            None => condition(self.kind, Some(true), "Reconciled", ""),
        };
        verdict.counts = books.counts.clone();
        self.verdict.set(Some(verdict));
    }

    pub fn describe(&self, view: &mut rest::Cluster) {
        view.conditions.push(
            self.verdict
                .get()
                .unwrap_or_else(|| condition(self.kind, None, "Pending", "")),
        );
    }
}
