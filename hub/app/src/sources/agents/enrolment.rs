//! Who gets a certificate, and whose certificate still counts.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use cluster_tracker::{Cached, ClusterId, ObjectKey};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use rcgen::{CertificateSigningRequestParams, PublicKey, PublicKeyData};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::authority::Authority;
use crate::{
    identity,
    management::Management,
    objects::{
        agent::{ENROLMENT, Enrolment, join_secret},
        marks::digest,
        requests,
        secret::{Data, Secret, text},
        workload_cluster::{CLUSTER_UID, WorkloadCluster, key_of},
    },
    tunnel::{
        identity::{AgentIdentity, ClusterRef, JoinToken},
        messages::Reply,
    },
};

/// How long this replica's cache may take to show a join at another replica.
const CACHE_LAG: Duration = Duration::from_secs(2);
/// Each cluster may ask for so many certificates at once, and then for one a second.
const CERTIFICATE_BURST: NonZeroU32 = NonZeroU32::new(10).expect("it is not zero");
const JOIN_AGAIN: &str = "run `clusterhub join` again, and apply what it prints";

pub struct Enrolments {
    management: Arc<Management>,
    /// Only a caller who knows a cluster's ID counts against that cluster.
    requests: DefaultKeyedRateLimiter<ClusterId>,
}

impl Enrolments {
    pub fn new(management: Arc<Management>) -> Self {
        let quota = Quota::per_second(NonZeroU32::MIN).allow_burst(CERTIFICATE_BURST);
        Self {
            management,
            requests: RateLimiter::keyed(quota),
        }
    }

    /// Gives a certificate to the first key that comes with a token. That key may ask again, also
    /// after the token has expired, since it may have missed the reply.
    pub async fn join(
        &self,
        authority: &Authority,
        token: &str,
        request: &str,
        cluster_uid: Option<&str>,
    ) -> Result<Reply, Reply> {
        let token: JoinToken = token.parse().map_err(|_| unknown())?;
        let agent = token.identity();
        let has_tokens_id = |declared: &Cached<WorkloadCluster>| {
            identity::enrolment::id(&declared.metadata, declared.uid()) == agent.cluster.uid
        };
        let declared = self.declaration(&agent.cluster).filter(has_tokens_id);
        let declared = declared.ok_or_else(unknown)?;
        let key = self.requested_key(&agent, request)?;
        let wanted = Enrolment {
            token_digest: agent.token_digest.clone(),
            key_digest: digest(key.der_bytes(), 32),
        };
        match Enrolment::of(&declared.metadata) {
            Some(enrolled) if enrolled == wanted => {}
            Some(enrolled) if enrolled.token_digest == wanted.token_digest => {
                let message = format!("the join token has been used; {JOIN_AGAIN}");
                return Err(Reply::refused(message));
            }
            _ => {
                self.enrol(&declared, &wanted, cluster_uid).await?;
                tracing::info!(cluster = %agent.cluster.id(), "an agent has joined");
            }
        }
        sign(authority, &agent, &key)
    }

    pub async fn renew(
        &self,
        authority: &Authority,
        agent: &AgentIdentity,
        request: &str,
    ) -> Result<Reply, Reply> {
        self.verify(agent).await?;
        sign(authority, agent, &self.requested_key(agent, request)?)
    }

    /// Fails if the agent's cluster has been deleted, or has been joined again. The token's digest
    /// decides, since a restore keeps it and a new WorkloadCluster of the same name lacks it.
    pub async fn verify(&self, agent: &AgentIdentity) -> Result<(), Reply> {
        let deadline = Instant::now() + CACHE_LAG;
        loop {
            let declared = self.declaration(&agent.cluster).ok_or_else(unknown)?;
            let enrolment = Enrolment::of(&declared.metadata);
            if enrolment.is_some_and(|enrolled| enrolled.token_digest == agent.token_digest) {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let message = format!("this agent's certificate is revoked; {JOIN_AGAIN}");
                return Err(Reply::refused(message));
            }
            sleep(CACHE_LAG / 20).await;
        }
    }

    fn declaration(&self, cluster: &ClusterRef) -> Option<Cached<WorkloadCluster>> {
        let clusters = &self.management.workload_clusters;
        let declared = clusters.get(&key_of(&cluster.id()))?;
        declared.spec.agent.is_some().then_some(declared)
    }

    fn requested_key(&self, agent: &AgentIdentity, request: &str) -> Result<PublicKey, Reply> {
        self.requests.retain_recent();
        if self.requests.check_key(&agent.cluster.id()).is_err() {
            return Err(Reply::unavailable("too many requests for a certificate"));
        }
        match CertificateSigningRequestParams::from_pem(request) {
            Ok(request) => Ok(request.public_key),
            Err(error) => Err(Reply::refused(format!("bad signing request: {error}"))),
        }
    }

    async fn enrol(
        &self,
        declared: &Cached<WorkloadCluster>,
        enrolment: &Enrolment,
        cluster_uid: Option<&str>,
    ) -> Result<(), Reply> {
        let management = &self.management;
        let failed = |error: cluster_tracker::Error| {
            tracing::warn!(cluster = %declared.key(), %error, "cannot enrol an agent yet");
            Reply::unavailable("the hub cannot record the join yet; its log has the cause")
        };
        let key = ObjectKey::new(declared.key().namespace(), &declared.spec.secret_ref.name);
        let path = management.secrets.source().path(&key);
        let secret = requests::find::<Secret>(&management.connections.main, &path).await;
        let offer = secret
            .map_err(failed)?
            .map(|secret| secret.data)
            .unwrap_or_default();
        check_offer(&offer, &enrolment.token_digest, Timestamp::now())?;
        let is_replacement = text(&offer, join_secret::REPLACE) == "true";
        if !identity::enrolment::may_take_name(declared.cluster_uid(), cluster_uid, is_replacement)
        {
            return Err(Reply::refused(format!(
                "{} is the name of another cluster; join this one under a name of its own, or \
                 run `clusterhub join` with --replace",
                declared.key()
            )));
        }
        // The version makes it fail if another key has used the token meanwhile.
        let mut patch = json!({"metadata": {
            "resourceVersion": declared.resource_version(),
            "annotations": {ENROLMENT: enrolment.to_annotation()},
        }});
        if let Some(uid) = cluster_uid {
            patch["metadata"]["annotations"][CLUSTER_UID] = json!(uid);
        }
        match management
            .workload_clusters
            .patch(declared.key(), &patch)
            .await
        {
            Err(error) if error.code() == Some(409) => {
                Err(Reply::unavailable("the WorkloadCluster has just changed"))
            }
            Err(error) => Err(failed(error)),
            Ok(_) => Ok(()),
        }
    }
}

fn check_offer(offer: &Data, token_digest: &str, now: Timestamp) -> Result<(), Reply> {
    if text(offer, join_secret::TOKEN_DIGEST) != token_digest {
        let message = format!("the join token is not the cluster's current one; {JOIN_AGAIN}");
        return Err(Reply::refused(message));
    }
    match text(offer, join_secret::EXPIRES).parse::<Timestamp>() {
        Ok(expires) if now < expires => Ok(()),
        _ => Err(Reply::refused(format!(
            "the join token has expired; {JOIN_AGAIN}"
        ))),
    }
}

/// It does not say whether a cluster of that name exists.
fn unknown() -> Reply {
    Reply::refused(format!(
        "the hub has no such WorkloadCluster, or it was deleted; {JOIN_AGAIN}"
    ))
}

fn sign(authority: &Authority, agent: &AgentIdentity, key: &PublicKey) -> Result<Reply, Reply> {
    match authority.sign(agent, key) {
        Ok(pem) => Ok(Reply::Certificate { pem }),
        Err(error) => Err(Reply::refused(format!("cannot sign the key: {error}"))),
    }
}
