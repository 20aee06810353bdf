//! Reads the token that the hub has renewed for a cluster, from a Secret of the hub's own.

use cluster_tracker::{Access, Cluster, ClusterId, Error, ObjectKey, Source};

use crate::kubernetes::{
    marks::digest,
    requests,
    secret::{Data, Secret, text},
    token::{TokenClaims, renewed_name},
};

/// The keys of the hub's Secret.
pub const TOKEN_KEY: &str = "token";
pub const SOURCE_KEY: &str = "source-sha256";

pub fn secret_key(id: &ClusterId) -> ObjectKey {
    ObjectKey::new(id.namespace(), &renewed_name(id.name()))
}

/// Ties a renewed token to the credentials that it goes back to.
pub fn source_of(registered: &Access, token: &str) -> String {
    digest(format!("{} {token}", registered.server()), 32)
}

/// The token in the hub's Secret, if it goes back to `source`.
pub fn token_in(data: &Data, source: &str) -> Option<String> {
    let token = text(data, TOKEN_KEY);
    (text(data, SOURCE_KEY) == source && TokenClaims::of(&token).is_some()).then_some(token)
}

/// The registered access with the token that a hub has renewed, if one has.
pub async fn with_renewed_token(
    management: &Cluster,
    id: &ClusterId,
    registered: Access,
) -> Result<Access, Error> {
    let token = registered.bearer_token().await.ok().flatten();
    let source = source_of(&registered, &token.unwrap_or_default());
    let path = Source::new("v1", "secrets").path(&secret_key(id));
    let secret = requests::find::<Secret>(management, &path).await?;
    let renewed = secret.and_then(|secret| token_in(&secret.data, &source));
    let renewed = renewed.and_then(|token| registered.with_token(&token).ok());
    Ok(renewed.unwrap_or(registered))
}
