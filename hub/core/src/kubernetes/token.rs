//! Service account tokens: asking for one, and reading what it says of itself.

use std::time::Duration;

use cluster_tracker::{Cluster, Error, ObjectKey, jwt_claims};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{marks::is_object_name, requests};

/// What is asked for the token of a registered cluster. A server may grant less.
pub const REGISTERED_LIFE: Duration = Duration::from_hours(90 * 24);

/// The Secret in which the hub keeps the token that it has renewed for a cluster.
pub fn renewed_name(cluster: &str) -> String {
    super::secret::name_for(cluster, "renewed-token")
}

pub async fn request(
    cluster: &Cluster,
    account: &ObjectKey,
    life: Duration,
) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Answer {
        status: Granted,
    }
    #[derive(Deserialize)]
    struct Granted {
        token: String,
    }
    let path = format!(
        "/api/v1/namespaces/{}/serviceaccounts/{}/token",
        account.namespace(),
        account.name()
    );
    let body = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": {"expirationSeconds": life.as_secs()},
    });
    let answer: Answer = requests::send(cluster, Method::POST, &path, &body).await?;
    Ok(answer.status.token)
}

/// What a token says. Its signature is not checked.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenClaims {
    pub account: ObjectKey,
    /// A different UID means that the account was created again, which revokes its earlier tokens.
    pub account_uid: String,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl TokenClaims {
    /// None unless it is a service account token that expires.
    pub fn of(token: &str) -> Option<Self> {
        let claims = jwt_claims(token)?;
        let time = |claim: &str| Timestamp::from_second(claims[claim].as_i64()?).ok();
        let name = |value: &'_ Value| {
            Some(
                value
                    .as_str()
                    .filter(|name| is_object_name(name))?
                    .to_owned(),
            )
        };
        let scope = &claims["kubernetes.io"];
        let account = &scope["serviceaccount"];
        Some(Self {
            account: ObjectKey::new(&name(&scope["namespace"])?, &name(&account["name"])?),
            account_uid: name(&account["uid"])?,
            issued: time("iat")?,
            expires: time("exp")?,
        })
    }

    /// As the server granted it.
    pub fn life(&self) -> SignedDuration {
        self.expires.duration_since(self.issued)
    }

    /// The time at which 1/`parts` of the token's life has passed.
    pub fn after_one_part_in(&self, parts: i32) -> Timestamp {
        self.issued + self.life() / parts
    }
}
