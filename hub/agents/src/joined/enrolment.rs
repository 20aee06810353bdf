//! Decides who gets a certificate, and whose certificate is still accepted.
//!
//! An agent's certificate names its WorkloadCluster and the digest of its join token. The Secret
//! `NAME-join` says which token and key were last used, and that is all that revocation needs. The
//! agent stores its key before it sends the token, and the same key may use a token again, so a
//! crash during a join loses nothing.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use cluster_tracker::{Cached, ClusterId, Feed};
use clusterhub_core::{
    identity,
    kubernetes::{marks::digest, secret::text},
    management::Management,
    workload_cluster::{CLUSTER_UID, WorkloadCluster, agent::Enrolment, key_of},
};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use rcgen::{CertificateSigningRequestParams, PublicKey, PublicKeyData};
use serde_json::json;
use tokio::time::timeout;

use super::{
    authority::Authority,
    join_secrets::{JoinSecret, JoinSecrets, id_of},
};
use crate::{
    protocol::{
        identity::{AgentIdentity, ClusterRef, JoinToken},
        messages::Reply,
    },
    stored::join_secret,
};

/// How long this replica's cache may take to show a join at another replica.
const CACHE_LAG: Duration = Duration::from_secs(2);
/// Each token and each certificate may ask for so many certificates at once, and then for one a second.
const CERTIFICATE_BURST: NonZeroU32 = NonZeroU32::new(10).expect("it is not zero");
const JOIN_AGAIN: &str = "run `clusterhub join` again, and apply what it prints";

/// How a caller has authenticated. Each proof has a rate limit of its own, so that whoever has
/// stolen a key or a used token cannot block the join that revokes them.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Proof {
    Token { digest: String },
    Certificate { token_digest: String },
}

pub struct Enrolments {
    management: Arc<Management>,
    join_secrets: Arc<JoinSecrets>,
    /// The fleet's feed, which announces each change of a WorkloadCluster.
    changes: Feed<ClusterId>,
    requests: DefaultKeyedRateLimiter<Proof>,
}

impl Enrolments {
    pub(super) fn new(
        management: Arc<Management>,
        join_secrets: Arc<JoinSecrets>,
        changes: Feed<ClusterId>,
    ) -> Self {
        let quota = Quota::per_second(NonZeroU32::MIN).allow_burst(CERTIFICATE_BURST);
        Self {
            management,
            join_secrets,
            changes,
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
        let declared = self.declaration(&agent.cluster);
        let declared = declared.filter(|declared| id_of(declared) == agent.cluster.uid);
        let declared = declared.ok_or_else(unknown)?;
        let secret = self.offer(&declared, &agent.token_digest).await?;
        let digest_of_token = agent.token_digest.clone();
        let key = self.requested_key(
            &Proof::Token {
                digest: digest_of_token,
            },
            request,
        )?;
        let wanted = Enrolment {
            token_digest: agent.token_digest.clone(),
            key_digest: digest(key.der_bytes(), 32),
        };
        match secret.enrolment(&declared) {
            Some(enrolled) if enrolled == wanted => {}
            Some(enrolled) if enrolled.token_digest == wanted.token_digest => {
                let message = format!("the join token has been used; {JOIN_AGAIN}");
                return Err(Reply::refused(message));
            }
            _ => {
                self.enrol(&declared, &secret, &wanted, cluster_uid).await?;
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
        let token_digest = agent.token_digest.clone();
        let key = self.requested_key(&Proof::Certificate { token_digest }, request)?;
        sign(authority, agent, &key)
    }

    /// Fails if the agent's cluster has been deleted, revoked or joined again. The token's digest
    /// decides, since a restore keeps it and a new WorkloadCluster of the same name lacks it.
    pub async fn verify(&self, agent: &AgentIdentity) -> Result<(), Reply> {
        let is_enrolled = || {
            let Some(declared) = self.declaration(&agent.cluster) else {
                return Some(Err(unknown()));
            };
            (declared.enrolment()?.token_digest == agent.token_digest).then_some(Ok(()))
        };
        let id = agent.cluster.id();
        if let Ok(verdict) = timeout(CACHE_LAG, self.changes.wait_for(&id, is_enrolled)).await {
            return verdict;
        }
        let declared = self.declaration(&agent.cluster).ok_or_else(unknown)?;
        if self.join_secrets.is_ahead_of(&declared) && id_of(&declared) == agent.cluster.uid {
            return Err(Reply::unavailable(
                "the hub has yet to read the cluster's join Secret",
            ));
        }
        let message = format!("this agent's certificate is revoked; {JOIN_AGAIN}");
        Err(Reply::refused(message))
    }

    /// The join Secret, if it holds this token.
    async fn offer(
        &self,
        declared: &Cached<WorkloadCluster>,
        token_digest: &str,
    ) -> Result<Arc<JoinSecret>, Reply> {
        let secret = self.join_secrets.of(declared).await;
        let secret = secret.map_err(|error| unrecorded(declared, &error))?;
        let current =
            secret.filter(|secret| text(&secret.data, join_secret::TOKEN_DIGEST) == token_digest);
        current.ok_or_else(|| {
            Reply::refused(format!(
                "the join token is not the cluster's current one; {JOIN_AGAIN}"
            ))
        })
    }

    fn declaration(&self, cluster: &ClusterRef) -> Option<Cached<WorkloadCluster>> {
        let clusters = &self.management.workload_clusters;
        let declared = clusters.get(&key_of(&cluster.id()))?;
        declared.spec.agent.is_some().then_some(declared)
    }

    fn requested_key(&self, proof: &Proof, request: &str) -> Result<PublicKey, Reply> {
        self.requests.retain_recent();
        if self.requests.check_key(proof).is_err() {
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
        secret: &JoinSecret,
        enrolment: &Enrolment,
        cluster_uid: Option<&str>,
    ) -> Result<(), Reply> {
        let offer = &secret.data;
        let expires = text(offer, join_secret::EXPIRES).parse::<Timestamp>();
        if !expires.is_ok_and(|expires| Timestamp::now() < expires) {
            return Err(Reply::refused(format!(
                "the join token has expired; {JOIN_AGAIN}"
            )));
        }
        let is_replacement = text(offer, join_secret::REPLACE) == "true";
        if !identity::enrolment::may_take_name(declared.cluster_uid(), cluster_uid, is_replacement)
        {
            return Err(Reply::refused(format!(
                "{} is the name of another cluster; join this one under a name of its own, or \
                 run `clusterhub join` with --replace",
                declared.key()
            )));
        }
        if let Some(uid) =
            cluster_uid.filter(|uid| declared.metadata.annotation(CLUSTER_UID) != Some(uid))
        {
            let patch =
                json!({"metadata": {"uid": declared.uid(), "annotations": {CLUSTER_UID: uid}}});
            let patched = self
                .management
                .workload_clusters
                .patch(declared.key(), &patch)
                .await;
            patched.map_err(|error| unrecorded(declared, &error))?;
        }
        match self
            .join_secrets
            .record(declared, secret, Some(enrolment))
            .await
        {
            Err(error) if error.code() == Some(409) => Err(Reply::unavailable(
                "the cluster's join Secret has just changed",
            )),
            Err(error) => Err(unrecorded(declared, &error)),
            Ok(_) => Ok(()),
        }
    }
}

fn unrecorded(declared: &Cached<WorkloadCluster>, error: &cluster_tracker::Error) -> Reply {
    tracing::warn!(cluster = %declared.key(), %error, "cannot enrol an agent yet");
    Reply::unavailable("the hub cannot record the join yet; its log has the cause")
}

/// The reply does not say whether a cluster of that name exists.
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
