//! Renews the service account tokens of registered clusters, into Secrets of the hub's own.
//!
//! The registered Secret is never written, since it may belong to someone else. A renewed token
//! counts only while that Secret still has the server and the token that it goes back to.

mod job;
mod timing;

use std::{sync::Arc, time::Duration};

use cluster_tracker::{Access, BoxError, Cached, ClusterId};
use clusterhub_core::{
    credentials::renewed_token::{secret_key, source_of, token_in},
    fleet::{Fleet, view::ClusterView},
    kubernetes::{conditions::Condition, token::TokenClaims},
    management::Management,
    workload_cluster::{WorkloadCluster, id_of},
};
use dashmap::DashMap;
use jiff::Timestamp;
use job::Job;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::secret_fetcher::SecretFetcher;

/// This condition is present, and false, only while the token may run out.
const TOKEN_RENEWED: &str = "TokenRenewed";

pub struct Renewals {
    management: Arc<Management>,
    fleet: Arc<Fleet>,
    clusters: Arc<DashMap<ClusterId, Renewal>>,
}

/// The token that is in force for one cluster, and the task that replaces it.
#[derive(Default)]
struct Renewal {
    /// A digest of the registered server and token.
    source: String,
    /// The resourceVersion of the hub's Secret; none while there is no such Secret.
    secret_version: Option<String>,
    renewed_token: Option<String>,
    /// Whether that Secret holds the token.
    is_stored: bool,
    /// None if the credentials are not a token that can be renewed.
    claims: Option<TokenClaims>,
    /// Why the last renewal has failed.
    failure: Arc<Mutex<Option<String>>>,
    task: Option<AbortOnDropHandle<()>>,
}

impl Renewals {
    pub fn new(management: &Arc<Management>, fleet: &Arc<Fleet>) -> Arc<Self> {
        let clusters: Arc<DashMap<ClusterId, Renewal>> = Arc::default();
        let shown = clusters.clone();
        let planned = Arc::downgrade(fleet);
        fleet.describe_with(move |view| {
            if let Some(renewal) = shown.get(&view.id)
                && let Some(fleet) = planned.upgrade()
            {
                let warning = renewal.warning(view, &fleet);
                view.conditions.extend(warning);
            }
        });
        Arc::new(Self {
            management: management.clone(),
            fleet: fleet.clone(),
            clusters,
        })
    }

    /// Returns the registered access with the renewed token, if there is one for it.
    pub async fn apply(
        &self,
        declared: &Cached<WorkloadCluster>,
        registered: Access,
        fetcher: &SecretFetcher,
    ) -> Result<Access, BoxError> {
        let id = id_of(declared.key());
        let token = registered.bearer_token().await.ok().flatten();
        let token = token.unwrap_or_default();
        let source = source_of(&registered, &token);
        let key = secret_key(&id);
        let secrets = &self.management.secrets;
        let secret_version = secrets.get(&key).map(|secret| secret.resource_version());
        let is_known = self
            .clusters
            .get(&id)
            .is_some_and(|known| known.source == source && known.secret_version == secret_version);
        let mut stored = None;
        if !is_known && secret_version.is_some() {
            stored = match fetcher.fetch(&key).await {
                Err(error) if error.code() == Some(404) => None,
                fetched => token_in(&fetched?, &source),
            };
        }

        let mut renewal = self.clusters.entry(id).or_default();
        if renewal.source != source {
            *renewal = Renewal {
                source,
                claims: TokenClaims::of(&token),
                ..Renewal::default()
            };
        }
        if !is_known {
            renewal.note_secret(secret_version, stored);
        }
        let renewed = renewal.renewed_token.as_ref();
        let renewed = renewed.and_then(|token| registered.with_token(token).ok());
        Ok(renewed.unwrap_or(registered))
    }

    /// Starts renewing for a cluster that is tracked here, unless that is under way.
    pub fn start(&self, id: &ClusterId) {
        if let Some(cluster) = self.fleet.directory.tracked(id)
            && let Some(mut renewal) = self.clusters.get_mut(id)
            && renewal.task.is_none()
            && let Some(claims) = renewal.claims.clone()
        {
            // The first renewal comes at once, so that a missing right shows while someone is looking.
            let first_wait = if renewal.is_stored {
                timing::time_to_renewal(&claims, Timestamp::now())
            } else {
                Duration::ZERO
            };
            let job = Job {
                management: self.management.clone(),
                changes: self.fleet.changes.clone(),
                cluster,
                source: renewal.source.clone(),
                account: claims.account,
                failure: renewal.failure.clone(),
            };
            renewal.task = Some(AbortOnDropHandle::new(tokio::spawn(job.run(first_wait))));
        }
    }

    pub fn forget(&self, id: &ClusterId) {
        self.clusters.remove(id);
    }
}

impl Renewal {
    fn note_secret(&mut self, version: Option<String>, stored: Option<String>) {
        if self.is_stored && stored.is_none() {
            // The token stays in force, and a new task stores another at once.
            self.task = None;
        }
        self.secret_version = version;
        self.is_stored = stored.is_some();
        if let Some(token) = stored {
            self.claims = TokenClaims::of(&token);
            self.renewed_token = Some(token);
        }
    }

    fn warning(&self, view: &ClusterView, fleet: &Fleet) -> Option<Condition> {
        let Some(claims) = &self.claims else {
            let message = "its credentials are no service account token that expires; run \
                           `clusterhub register`, or remove spec.renewToken";
            return Some(Condition::fails(TOKEN_RENEWED, "NotRenewable", message));
        };
        if let Some(failure) = &*self.failure.lock() {
            return Some(Condition::fails(TOKEN_RENEWED, "RenewalFailed", failure));
        }
        let now = Timestamp::now();
        let planned = fleet.directory.downtime.upcoming(&view.id, now);
        let end = timing::outlasting(claims, &planned, view.state.is_available(), now)?;
        let message = format!(
            "planned downtime until {end:.0} outlasts its token, which lasts {}; join the cluster \
             with an agent, or run `clusterhub register` again when it is back",
            humantime::format_duration(claims.life().unsigned_abs())
        );
        Some(Condition::fails(
            TOKEN_RENEWED,
            "DowntimeOutlastsToken",
            &message,
        ))
    }
}
