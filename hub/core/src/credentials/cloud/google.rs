//! Tokens for GKE: the pod's own OAuth access token.

use anyhow::Context as _;
use cluster_tracker::Token;
use jiff::Timestamp;
use reqsign_core::{Context, Signer};
use reqsign_google::{
    Credential, DefaultCredentialProvider, EnvCredentialProvider, RequestSigner,
    VmMetadataCredentialProvider,
};

/// With the second, the cluster knows the caller by its address and not by a number.
const SCOPES: [&str; 2] = [
    "https://www.googleapis.com/auth/cloud-platform",
    "https://www.googleapis.com/auth/userinfo.email",
];

pub struct Google(Signer<Credential>);

impl Google {
    pub fn new(context: &Context) -> Self {
        let provider = DefaultCredentialProvider::builder()
            .env(EnvCredentialProvider::new().with_scope(SCOPES.join(" ")))
            .no_well_known()
            .vm_metadata(VmMetadataCredentialProvider::new().with_scope(SCOPES.join(",")))
            .build();
        Self(Signer::new(
            context.clone(),
            provider,
            RequestSigner::new("container"),
        ))
    }

    pub async fn token(&self) -> anyhow::Result<Token> {
        let credential = self.0.credential_for(None).await;
        let token = credential.context("the pod has no Google identity")?.token;
        let token = token.context("a Google key file is not supported; use workload identity")?;
        let expires = token.expires_at.context("Google's token has no expiry")?;
        Ok(Token {
            value: token.access_token,
            expires: Timestamp::from_second(expires.as_second())?,
        })
    }
}
