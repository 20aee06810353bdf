//! Tokens for AKS, which Entra gives in exchange for the pod's projected token.
//!
//! reqsign's own exchange asks only for Azure Storage.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use cluster_tracker::Token;
use http::{Request, header::CONTENT_TYPE};
use jiff::Timestamp;
use reqsign_core::Context;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::logins::AKS_SERVER_ID;

/// A token is shared until it has this long left, which is before any cluster asks for a new one.
const MARGIN: Duration = Duration::from_mins(2);

pub struct Azure {
    context: Context,
    /// Locked during an exchange, so that a whole fleet causes only one.
    last: Mutex<Option<Token>>,
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    expires_in: u32,
}

impl Azure {
    pub fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            last: Mutex::default(),
        }
    }

    pub async fn token(&self) -> anyhow::Result<Token> {
        let mut last = self.last.lock().await;
        if let Some(token) = last
            .as_ref()
            .filter(|token| token.expires > Timestamp::now() + MARGIN)
        {
            return Ok(token.clone());
        }
        let request = self
            .request()
            .await
            .context("the pod has no Azure workload identity")?;
        let token = self
            .exchange(request)
            .await
            .context("Entra gives the pod no token")?;
        Ok(last.insert(token).clone())
    }

    /// Azure's webhook sets these variables in a pod that has a workload identity.
    async fn request(&self) -> anyhow::Result<Request<String>> {
        let variable = |name| {
            self.context
                .env_var(name)
                .with_context(|| format!("{name} is not set"))
        };
        let assertion = tokio::fs::read_to_string(variable("AZURE_FEDERATED_TOKEN_FILE")?).await?;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &variable("AZURE_CLIENT_ID")?)
            .append_pair("scope", &format!("{AKS_SERVER_ID}/.default"))
            .append_pair(
                "client_assertion_type",
                "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            )
            .append_pair("client_assertion", assertion.trim())
            .finish();
        let authority = variable("AZURE_AUTHORITY_HOST")?;
        let tenant = variable("AZURE_TENANT_ID")?;
        let url = format!(
            "{}/{tenant}/oauth2/v2.0/token",
            authority.trim_end_matches('/')
        );
        Ok(Request::post(url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form)?)
    }

    async fn exchange(&self, request: Request<String>) -> anyhow::Result<Token> {
        let response = self
            .context
            .http_send_as_string(request.map(Into::into))
            .await?;
        let status = response.status();
        ensure!(status.is_success(), "{status}: {:.500}", response.body());
        let granted: Granted = serde_json::from_str(response.body())
            .ok()
            .context("its answer has no token")?;
        Ok(Token {
            value: granted.access_token,
            expires: Timestamp::now() + Duration::from_secs(granted.expires_in.into()),
        })
    }
}
