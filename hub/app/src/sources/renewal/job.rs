//! The task that renews one cluster's token. It waits on that cluster alone.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use cluster_tracker::{Cluster, ClusterId, ObjectKey, State};
use futures::FutureExt;
use http::Method;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::{SOURCE_KEY, TOKEN_KEY, secret_key, timing};
use crate::{
    fleet::feed::Feed,
    management::Management,
    objects::{
        marks, requests,
        secret::{Secret, owned_by},
        token::{self, Claims},
    },
};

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
        let mut wait = first_wait;
        while AssertUnwindSafe(self.keep_renewing(wait))
            .catch_unwind()
            .await
            .is_err()
        {
            self.report(Some(
                "the renewal has panicked; the hub's log has the cause".into(),
            ));
            wait = LONGEST_RETRY;
        }
    }

    async fn keep_renewing(&self, first_wait: Duration) {
        let mut wait = first_wait;
        let mut retry = FIRST_RETRY;
        let mut recoveries_count_from = Instant::now();
        loop {
            tokio::select! {
                () = sleep(wait) => {}
                () = self.next_recovery(recoveries_count_from) => {
                    recoveries_count_from = Instant::now() + RECOVERY_PAUSE;
                }
            }
            if self.cluster.available().await.is_err() {
                return;
            }
            match self.renew().await {
                Ok(claims) => {
                    wait = timing::period(&claims).max(FIRST_RETRY);
                    retry = FIRST_RETRY;
                    self.report(None);
                }
                Err(error) => {
                    wait = retry;
                    retry = LONGEST_RETRY.min(retry * 2);
                    // An outage has a verdict of its own.
                    if self.cluster.health().state.is_available() {
                        self.report(Some(format!("{error:#}")));
                    }
                }
            }
        }
    }

    /// Waits until the cluster has returned from an outage, or is no longer tracked.
    async fn next_recovery(&self, from: Instant) {
        sleep_until(from).await;
        loop {
            self.cluster.unavailable().await;
            let is_removed = self.cluster.available().await.is_err();
            let mut states = self
                .cluster
                .transitions()
                .into_iter()
                .map(|change| change.state);
            let cause = states.rfind(|state| !state.is_available() && *state != State::Connecting);
            if is_removed || cause == Some(State::Unreachable) {
                return;
            }
        }
    }

    async fn renew(&self) -> anyhow::Result<Claims> {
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
            Claims::of(&token).context("the cluster has given a token that cannot be read")?;

        let mut secret = owned_by(&management.hub_name, id, key.name());
        secret["stringData"] = json!({TOKEN_KEY: token, SOURCE_KEY: self.source});
        let (method, path) = match existing {
            Some(_) => (Method::PATCH, secrets.path(&key)),
            None => (
                Method::POST,
                secrets.path(&ObjectKey::new(key.namespace(), "")),
            ),
        };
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
