//! The contents of a published Secret, and when they are replaced. No I/O.
//!
//! Each connection of an agent brings a new token. Writing every one would make Argo CD drop its
//! caches of the cluster each time.

use cluster_tracker::ClusterId;
use clusterhub_api::SecretFormat;
use clusterhub_core::{
    credentials::kubeconfig,
    kubernetes::{Meta, marks::digest, token::TokenClaims},
    origins::ARGOCD_LABEL,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::protocol::messages::ClusterCredentials;

/// Annotation: a digest of all that the Secret's contents depend on, other than the token.
const CONTENTS: &str = "clusterhub.dev/contents-sha256";
/// Annotation: the time from which a newer token replaces this one.
const RENEW_AFTER: &str = "clusterhub.dev/renew-after";

pub struct Publication<'a> {
    credentials: &'a ClusterCredentials,
    token: &'a str,
    claims: TokenClaims,
    server: String,
}

impl<'a> Publication<'a> {
    /// None unless the agent has supplied a token for other controllers.
    pub fn of(credentials: &'a ClusterCredentials, server: String) -> Option<Self> {
        let token = credentials.controllers_token.as_deref()?;
        Some(Self {
            credentials,
            token,
            claims: TokenClaims::of(token)?,
            server,
        })
    }

    pub fn replaces(&self, stored: &Meta, now: Timestamp) -> bool {
        let renew_after = stored.annotation(RENEW_AFTER);
        let Some(due) = renew_after.and_then(|time| time.parse::<Timestamp>().ok()) else {
            return true;
        };
        stored.annotation(CONTENTS) != Some(&self.digest())
            || (due <= now && due < self.renew_after())
    }

    pub fn write_into(&self, secret: &mut Value, id: &ClusterId, format: SecretFormat) {
        let annotations = &mut secret["metadata"]["annotations"];
        annotations[CONTENTS] = self.digest().into();
        annotations[RENEW_AFTER] = self.renew_after().to_string().into();
        if format == SecretFormat::ArgoCD {
            let (label, value) = ARGOCD_LABEL;
            secret["metadata"]["labels"][label] = value.into();
            secret["stringData"] = self.for_argocd(id);
        } else {
            secret["stringData"] = json!({"value": self.kubeconfig().to_string()});
        }
    }

    fn renew_after(&self) -> Timestamp {
        self.claims.after_one_part_in(4)
    }

    fn digest(&self) -> String {
        // The header names the key that has signed the token.
        let header = self.token.split('.').next();
        let lasting = json!([self.cluster(), header, self.claims.account_uid]);
        digest(lasting.to_string(), 32)
    }

    fn cluster(&self) -> Value {
        json!({
            "server": self.server,
            "certificate-authority-data": self.credentials.authority,
            "tls-server-name": self.credentials.server_name,
        })
    }

    fn kubeconfig(&self) -> Value {
        kubeconfig::document(&self.cluster(), &json!({"token": self.token}))
    }

    fn for_argocd(&self, id: &ClusterId) -> Value {
        let config = json!({
            "bearerToken": self.token,
            "tlsClientConfig": {
                "caData": self.credentials.authority,
                "serverName": self.credentials.server_name,
            },
        });
        json!({"name": id.name(), "server": self.server, "config": config.to_string()})
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

    use super::*;

    /// With a token that lasts 400 s.
    fn supplied(issued: i64, account_uid: &str) -> ClusterCredentials {
        let account = json!({"name": "a", "uid": account_uid});
        let claims = json!({
            "iat": issued,
            "exp": issued + 400,
            "kubernetes.io": {"namespace": "n", "serviceaccount": account},
        });
        let payload = URL_SAFE_NO_PAD.encode(claims.to_string());
        ClusterCredentials {
            authority: None,
            server_name: "kubernetes".into(),
            token: String::new(),
            controllers_token: Some(format!("header.{payload}.signature")),
        }
    }

    fn replaces_the_first(later: &ClusterCredentials, now: i64) -> bool {
        let mut secret = json!({});
        let id = ClusterId::new("n", "a");
        let first = supplied(0, "one");
        let first = Publication::of(&first, String::new()).unwrap();
        first.write_into(&mut secret, &id, SecretFormat::Kubeconfig);
        let stored = serde_json::from_value(secret["metadata"].take()).unwrap();
        let later = Publication::of(later, String::new()).unwrap();
        later.replaces(&stored, Timestamp::from_second(now).unwrap())
    }

    #[test]
    fn a_newer_token_is_published_only_after_a_quarter_of_the_old_ones_life() {
        assert!(!replaces_the_first(&supplied(50, "one"), 99));
        assert!(replaces_the_first(&supplied(50, "one"), 100));
        assert!(!replaces_the_first(&supplied(0, "one"), 100));
    }

    #[test]
    fn the_token_of_an_account_that_was_created_again_is_published_at_once() {
        assert!(replaces_the_first(&supplied(1, "two"), 1));
    }
}
