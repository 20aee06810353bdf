//! The task that renews one cluster's token. The task waits on that cluster alone.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use cluster_tracker::{Backoff, Cluster, ClusterId, Feed, ObjectKey, State};
use clusterhub_core::{
    credentials::renewed_token::{SOURCE_KEY, TOKEN_KEY, secret_key},
    kubernetes::{
        marks, requests,
        secret::{Secret, owned_by},
        token::{self, TokenClaims},
    },
    management::Management,
};
use futures::FutureExt;
use http::Method;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::timing;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_mins(5);
/// A link that flaps causes no more renewals than one in this time.
const RECOVERY_PAUSE: Duration = Duration::from_mins(10);

pub struct Job {
    pub management: Arc<Management>,
    pub changes: Feed<ClusterId>,
    pub cluster: Cluster,
    pub source: String,
    pub account: ObjectKey,
    pub failure: Arc<Mutex<Option<String>>>,
}

impl Job {
    /// Ends when the cluster is no longer tracked. A panic shows as a failed renewal.
    pub async fn run(self, first_wait: Duration) {
        let report = || {
            self.report(Some(
                "the renewal has panicked; the hub's log has the cause".into(),
            ))
        };
        restart_after_panics(first_wait, |wait| self.keep_renewing(wait), report).await;
    }

    async fn keep_renewing(&self, first_wait: Duration) {
        let mut wait = first_wait;
        let mut failures = 0;
        let mut recoveries_count_from = Instant::now();
        loop {
            tokio::select! {
                () = sleep(wait) => {}
                () = next_recovery(&self.cluster, recoveries_count_from) => {
                    recoveries_count_from = Instant::now() + RECOVERY_PAUSE;
                }
            }
            if self.cluster.available().await.is_err() {
                return;
            }
            match self.renew().await {
                Ok(claims) => {
                    wait = timing::period(&claims).max(FIRST_RETRY);
                    failures = 0;
                    self.report(None);
                }
                Err(error) => {
                    wait = Backoff::new(FIRST_RETRY, LONGEST_RETRY).delay(failures);
                    failures += 1;
                    // An outage is reported by the cluster's state, and not as a failed renewal.
                    if self.cluster.health().state.is_available() {
                        self.report(Some(format!("{error:#}")));
                    }
                }
            }
        }
    }

    async fn renew(&self) -> anyhow::Result<TokenClaims> {
        let management = &self.management;
        let id = self.cluster.id();
        let key = secret_key(id);
        let secrets = management.secrets.source();
        let connection = &management.connections.main;
        let existing = requests::find::<Secret>(connection, &secrets.path(&key)).await;
        let existing = existing.with_context(|| format!("cannot read the Secret {key}"))?;
        let owner = marks::owner(&management.hub_name, id);
        ensure!(
            existing
                .as_ref()
                .is_none_or(|secret| secret.metadata.owner() == Some(&owner)),
            "the Secret {key} exists and is not the hub's; delete it"
        );

        let token = token::request(&self.cluster, &self.account, token::REGISTERED_LIFE).await;
        let token =
            token.with_context(|| format!("cannot get a token of the account {}", self.account))?;
        let claims =
            TokenClaims::of(&token).context("the cluster has given a token that cannot be read")?;

        let mut secret = owned_by(&management.hub_name, id, key.name());
        secret["stringData"] = json!({TOKEN_KEY: token, SOURCE_KEY: self.source});
        // Not an upsert, which could overwrite a Secret that someone else has just created.
        let (method, target) = match existing {
            Some(_) => (Method::PATCH, key.clone()),
            None => (Method::POST, ObjectKey::new(key.namespace(), "")),
        };
        let path = secrets.path(&target);
        let written = requests::send::<Secret>(connection, method, &path, &secret).await;
        written.with_context(|| format!("cannot write the Secret {key}"))?;
        Ok(claims)
    }

    fn report(&self, failure: Option<String>) {
        let earlier = std::mem::replace(&mut *self.failure.lock(), failure.clone());
        if earlier != failure {
            self.changes.announce(self.cluster.id());
        }
    }
}

/// `work` is given how long to wait before it starts.
async fn restart_after_panics<Work: Future<Output = ()>>(
    first_wait: Duration,
    work: impl Fn(Duration) -> Work,
    report: impl Fn(),
) {
    let mut wait = first_wait;
    while AssertUnwindSafe(work(wait)).catch_unwind().await.is_err() {
        report();
        wait = LONGEST_RETRY;
    }
}

/// Waits until the cluster has returned from an outage, or is no longer tracked.
async fn next_recovery(cluster: &Cluster, from: Instant) {
    sleep_until(from).await;
    loop {
        cluster.unavailable().await;
        let is_removed = cluster.available().await.is_err();
        let mut states = cluster.transitions().into_iter().map(|change| change.state);
        let cause = states.rfind(|state| !state.is_available() && *state != State::Connecting);
        if is_removed || cause == Some(State::Unreachable) {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::poll_fn, pin::pin};

    use cluster_tracker::{Reason, Registration, Tracker, TrackerOptions};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_suspended_cluster_wakes_its_renewal_for_nothing() {
        let tracker = Tracker::new(TrackerOptions::default());
        let suspended = Registration::unusable(Reason::Pending, "").with_suspended(true);
        let cluster = tracker.upsert(ClusterId::new("n", "a"), suspended);
        let mut waiting = pin!(next_recovery(&cluster, Instant::now()));
        let mut wakes = 0;
        let counted = poll_fn(|context| {
            wakes += 1;
            waiting.as_mut().poll(context)
        });
        assert!(
            tokio::time::timeout(Duration::from_mins(1), counted)
                .await
                .is_err()
        );
        assert!(wakes < 10, "{wakes}");
    }

    #[tokio::test]
    async fn a_panic_is_reported_and_the_work_starts_again() {
        let reports = Cell::new(0);
        let work = async |wait: Duration| assert_eq!(wait, LONGEST_RETRY);
        restart_after_panics(Duration::ZERO, work, || reports.set(reports.get() + 1)).await;
        assert_eq!(reports.get(), 1);
    }
}
