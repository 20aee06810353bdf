//! The connection from a command to a running hub.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use clap::Args;
use cluster_tracker::Authority;
use clusterhub_api::rest;
use clusterhub_core::net::client::{Call, Client};
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode,
    header::{AUTHORIZATION, WARNING},
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::output::plain;

/// Also the longest silence on the event stream, which has a heartbeat.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct HubFlags {
    /// The hub's URL
    #[arg(
        long,
        short,
        value_name = "URL",
        default_value = "http://127.0.0.1:8080"
    )]
    server: String,
    /// A bearer token of the management cluster
    #[arg(long, value_name = "TOKEN")]
    token: Option<String>,
    /// A file with that token
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// The CA that signed the hub's certificate; by default the system's
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// Accept any certificate, such as a self-signed one behind kubectl port-forward
    #[arg(long, conflicts_with = "certificate_authority")]
    insecure_skip_tls_verify: bool,
}

pub struct Remote {
    client: Client,
    url: String,
    headers: HeaderMap,
}

impl HubFlags {
    pub fn open(&self) -> anyhow::Result<Remote> {
        let url = if self.server.contains("://") {
            self.server.clone()
        } else {
            format!("http://{}", self.server)
        };
        let mut headers = HeaderMap::new();
        if let Some(token) = self.token()? {
            let bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            headers.insert(
                AUTHORIZATION,
                bearer.context("the token is not one line of text")?,
            );
        }
        Ok(Remote {
            client: Client::new(&self.authority()?),
            url,
            headers,
        })
    }

    fn token(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.token_file else {
            return Ok(self.token.clone());
        };
        let bytes = std::fs::read(path).with_context(|| format!("--token-file {path:?}"))?;
        let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
        Ok(Some(text.into_owned()))
    }

    fn authority(&self) -> anyhow::Result<Authority> {
        if self.insecure_skip_tls_verify {
            return Ok(Authority::Unverified);
        }
        authority(self.certificate_authority.as_deref())
    }
}

/// The CAs of the file that `--certificate-authority` names, else the system's.
pub fn authority(file: Option<&Path>) -> anyhow::Result<Authority> {
    let Some(path) = file else {
        return Ok(Authority::System);
    };
    let pem = std::fs::read(path).with_context(|| format!("--certificate-authority {path:?}"))?;
    Authority::from_pem(&pem).map_err(|_| anyhow!("{path:?} holds no PEM certificate"))
}

impl Remote {
    /// Gives the response only if it is a success.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> anyhow::Result<Response<Incoming>> {
        let call = Call {
            method,
            path,
            headers: self.headers.clone(),
            body,
            time_limit: REQUEST_TIMEOUT,
        };
        let advice = || {
            let hint = if self.url.starts_with("http://") {
                "see --server; a hub with TLS needs https://"
            } else {
                "see --server and --certificate-authority"
            };
            format!("cannot reach the hub at {} ({hint})", self.url)
        };
        let response = self
            .client
            .send(&self.url, call)
            .await
            .with_context(advice)?;
        for warning in response.headers().get_all(WARNING) {
            let text = String::from_utf8_lossy(warning.as_bytes());
            eprintln!(
                "warning: {}",
                plain(text.trim_start_matches("299 - ").trim_matches('"'))
            );
        }
        let status = response.status();
        if !status.is_success() {
            let problem: rest::Problem = read(response).await.unwrap_or_default();
            let hint = if status == StatusCode::UNAUTHORIZED {
                " (see --token)"
            } else {
                ""
            };
            bail!("{status}: {}{hint}", problem.detail);
        }
        Ok(response)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        read(self.send(Method::GET, path, Bytes::new()).await?).await
    }

    /// Asks for a change to a cluster.
    pub async fn act(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> anyhow::Result<rest::Cluster> {
        read(self.send(method, path, body.to_string().into()).await?).await
    }
}

/// A path with a query. Parameters without a value are left out.
pub fn with_query(path: &str, parameters: &[(&str, Option<String>)]) -> String {
    let given = parameters
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish();
    format!("{path}?{query}")
}

async fn read<T: DeserializeOwned>(response: Response<Incoming>) -> anyhow::Result<T> {
    let body = tokio::time::timeout(REQUEST_TIMEOUT * 3, response.into_body().collect())
        .await
        .context("the answer stalled")??;
    serde_json::from_slice(&body.to_bytes()).context("the answer is not from a hub; check --server")
}
