//! Who is at the other end of a connection, as a join token or a certificate says.

use std::str::FromStr;

use anyhow::Context;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cluster_tracker::ClusterId;
use clusterhub_core::kubernetes::marks::digest;
use serde::{Deserialize, Serialize};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

pub const REPLICA_URI: &str = "clusterhub://replica";
const AGENT_URI_PREFIX: &str = "clusterhub://agent/";

/// A joined WorkloadCluster.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ClusterRef {
    pub namespace: String,
    pub name: String,
    /// The cluster's [`enrolment::id`](clusterhub_core::identity::enrolment::id) when the agent
    /// joined.
    pub uid: String,
}

impl ClusterRef {
    pub fn new(id: &ClusterId, uid: &str) -> Self {
        Self {
            namespace: id.namespace().into(),
            name: id.name().into(),
            uid: uid.into(),
        }
    }

    pub fn id(&self) -> ClusterId {
        ClusterId::new(&self.namespace, &self.name)
    }

    /// Writes `NAMESPACE/NAME/UID/LAST`.
    fn joined_with(&self, last: &str) -> String {
        format!("{}/{}/{}/{last}", self.namespace, self.name, self.uid)
    }

    /// The reverse of [`Self::joined_with`].
    fn split_from(text: &str) -> Option<(Self, &str)> {
        let [namespace, name, uid, last] = Vec::from_iter(text.split('/')).try_into().ok()?;
        Some((Self::new(&ClusterId::new(namespace, name), uid), last))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct AgentIdentity {
    pub cluster: ClusterRef,
    /// The digest of the token with which the agent joined. A later join revokes it.
    pub token_digest: String,
}

impl AgentIdentity {
    pub fn uri(&self) -> String {
        let path = self.cluster.joined_with(&self.token_digest);
        format!("{AGENT_URI_PREFIX}{path}")
    }
}

#[derive(Debug, PartialEq)]
pub enum Peer {
    /// The peer has no certificate, and may only join.
    Unauthenticated,
    Agent(AgentIdentity),
    Replica,
}

impl Peer {
    /// Reads the identity in a certificate, without verifying the certificate.
    pub fn named_by(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(certificate).ok()?;
        let names = certificate.subject_alternative_name().ok()??;
        names
            .value
            .general_names
            .iter()
            .find_map(|name| match name {
                GeneralName::URI(uri) => Self::of_uri(uri),
                _ => None,
            })
    }

    fn of_uri(uri: &str) -> Option<Self> {
        if uri == REPLICA_URI {
            return Some(Self::Replica);
        }
        let (cluster, token_digest) = ClusterRef::split_from(uri.strip_prefix(AGENT_URI_PREFIX)?)?;
        Some(Self::Agent(AgentIdentity {
            cluster,
            token_digest: token_digest.into(),
        }))
    }
}

/// Lets one agent join one cluster. The hub stores only its digest.
#[derive(derive_more::Display)]
#[display("{}", cluster.joined_with(secret))]
pub struct JoinToken {
    cluster: ClusterRef,
    secret: String,
}

impl JoinToken {
    pub fn generate(cluster: ClusterRef) -> Self {
        Self {
            cluster,
            secret: URL_SAFE_NO_PAD.encode(clusterhub_core::kubernetes::secret::random_bytes()),
        }
    }

    /// The identity of the agent that joins with this token.
    pub fn identity(&self) -> AgentIdentity {
        AgentIdentity {
            cluster: self.cluster.clone(),
            token_digest: digest(self.to_string(), 32),
        }
    }
}

impl FromStr for JoinToken {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (cluster, secret) = ClusterRef::split_from(text).context("not a join token")?;
        Ok(Self {
            cluster,
            secret: secret.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        JoinToken::generate(ClusterRef::new(&ClusterId::new("edge", "a.b"), "u"))
    }

    #[test]
    fn a_token_and_the_name_in_a_certificate_give_the_same_identity() {
        let token = token();
        let read_back: JoinToken = token.to_string().parse().unwrap();
        let named = Peer::of_uri(&token.identity().uri());
        assert_eq!(named, Some(Peer::Agent(read_back.identity())));
    }

    #[test]
    fn each_token_of_a_cluster_gives_another_identity() {
        assert_ne!(token().identity(), token().identity());
    }
}
