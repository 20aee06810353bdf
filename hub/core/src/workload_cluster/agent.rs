//! What a joined WorkloadCluster's status and spec say of its agent.

use clusterhub_api::SecretFormat;

use crate::kubernetes::secret::name_for;

/// Label on a Secret: the name of the hub that publishes it.
pub const PUBLISHED_BY: &str = "clusterhub.dev/published-by";

/// Which key has used which join token.
#[derive(Clone, PartialEq)]
pub struct Enrolment {
    pub token_digest: String,
    pub key_digest: String,
}

impl Enrolment {
    /// None for an empty text, which means that there is no agent.
    pub fn parse(text: &str) -> Option<Self> {
        let (token_digest, key_digest) = text.split_once('/')?;
        Some(Self {
            token_digest: token_digest.into(),
            key_digest: key_digest.into(),
        })
    }

    pub fn to_text(&self) -> String {
        format!("{}/{}", self.token_digest, self.key_digest)
    }
}

/// The Secret in which the hub publishes a cluster's credentials for other controllers.
pub fn published_name(cluster: &str, format: SecretFormat) -> String {
    match format {
        SecretFormat::ArgoCD => name_for(cluster, "argocd"),
        _ => name_for(cluster, "kubeconfig"),
    }
}
