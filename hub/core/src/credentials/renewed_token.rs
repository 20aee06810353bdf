//! Reads the token that the hub has renewed for a cluster, from a Secret of the hub's own.

use cluster_tracker::{Access, Cluster, ClusterId, Error, ObjectKey, Source};

use crate::kubernetes::{
    marks::digest,
    requests,
    secret::{Secret, text},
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

pub async fn read_token(
    management: &Cluster,
    key: &ObjectKey,
    source: &str,
) -> Result<Option<String>, Error> {
    let path = Source::new("v1", "secrets").path(key);
    let secret = requests::find::<Secret>(management, &path).await?;
    let secret = secret.filter(|secret| text(&secret.data, SOURCE_KEY) == source);
    let token = secret.map(|secret| text(&secret.data, TOKEN_KEY));
    Ok(token.filter(|token| TokenClaims::of(token).is_some()))
}

/// The registered access with the token that a hub has renewed, if one has.
pub async fn with_renewed_token(
    management: &Cluster,
    id: &ClusterId,
    registered: Access,
) -> Result<Access, Error> {
    let token = registered.bearer_token().await.ok().flatten();
    let source = source_of(&registered, &token.unwrap_or_default());
    let renewed = read_token(management, &secret_key(id), &source).await?;
    let renewed = renewed.and_then(|token| registered.with_token(&token).ok());
    Ok(renewed.unwrap_or(registered))
}
