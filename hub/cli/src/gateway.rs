//! The connection from a command to a hub's gateway, and `clusterhub kubeconfig`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::{Bytes, BytesMut};
use clap::Args;
use cluster_tracker::{ClusterId, Trust};
use clusterhub_core::{
    credentials::kubeconfig,
    kubernetes::selector,
    net::client::{Call, Client},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::core::Selector;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    output::{Format, print, print_data},
    remote::{self, with_query},
};

/// For an answer to begin, and for each further piece of it.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
pub const MAX_ANSWER_BYTES: usize = 64 << 20;
/// As many retries as client-go makes after a 429.
const MAX_RETRIES: usize = 10;
const NO_TOKEN: &str = "you sign in to the management cluster with a client certificate or a password, and the gateway \
    needs a bearer token, since it cannot pass those on. Choose a context with a token or an exec plugin. \
    `kubectl create token ACCOUNT` makes a token for a service account";

/// Accepts only HTTPS, since each request carries the caller's token.
pub fn gateway_url(text: &str) -> Result<String, &'static str> {
    let url: Uri = text.trim().parse().map_err(|_| "is not a URL")?;
    if url.scheme_str() != Some("https") || url.query().is_some() {
        return Err("must start with https://, and have no query");
    }
    Ok(text.trim().trim_end_matches('/').into())
}

pub struct GatewayClient {
    client: Client,
    url: String,
    token: HeaderValue,
    /// How the token was got, as the `user` of a kubeconfig.
    login: Value,
}

#[derive(Debug, thiserror::Error)]
#[error("the answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20)]
pub struct TooLarge;

pub struct Answer {
    pub code: StatusCode,
    pub body: Bytes,
}

#[derive(Deserialize)]
struct Listed {
    items: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    namespace: String,
    name: String,
}

impl Answer {
    /// What a `Status` says. For an unavailable cluster that is the cause, without its name.
    pub fn message(&self) -> String {
        let status: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let cause = status["details"]["causes"][0]["message"].as_str();
        cause
            .filter(|_| self.code == 503)
            .or(status["message"].as_str())
            .map_or_else(|| format!("HTTP {}", self.code), String::from)
    }
}

impl GatewayClient {
    /// Signs in as the caller does to the management cluster, which is the kubeconfig's `context`.
    pub async fn open(
        url: &str,
        authority: Option<&Path>,
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> anyhow::Result<Self> {
        let (kubeconfig, _files) = kubeconfig::of_management(kubeconfig)?;
        let access = kubeconfig.access(context, Trust::person())?;
        let token = access.bearer_token().await?.context(NO_TOKEN)?;
        let mut token = HeaderValue::try_from(format!("Bearer {token}"))?;
        token.set_sensitive(true);
        Ok(Self {
            client: Client::new(&remote::authority(authority)?),
            url: url.into(),
            token,
            login: kubeconfig.token_login(context)?,
        })
    }

    /// The clusters that the caller may read. Fails if there is none.
    pub async fn clusters(&self, selector: Option<&Selector>) -> anyhow::Result<Vec<ClusterId>> {
        let path = with_query(
            "/clusters",
            &[("labelSelector", selector.map(Selector::to_string))],
        );
        let answer = self.get(&path, "application/json").await.map_err(|error| {
            let cause = error.root_cause().to_string();
            let advice = if cause.contains("certificate") {
                "; check --certificate-authority"
            } else {
                ""
            };
            anyhow!("cannot reach the gateway at {}: {cause}{advice}", self.url)
        })?;
        ensure!(
            answer.code.is_success(),
            "the gateway at {} says: {}",
            self.url,
            answer.message()
        );
        let Listed { items } = serde_json::from_slice(&answer.body)
            .with_context(|| format!("{} is not a hub's gateway", self.url))?;
        ensure!(
            !items.is_empty(),
            "no cluster matches on which you may get workloadclusters/proxy"
        );
        Ok(items
            .iter()
            .map(|item| ClusterId::new(&item.namespace, &item.name))
            .collect())
    }

    pub async fn get(&self, path: &str, accept: &str) -> anyhow::Result<Answer> {
        let mut headers = HeaderMap::new();
        headers.insert(header::AUTHORIZATION, self.token.clone());
        headers.insert(header::ACCEPT, accept.try_into()?);
        headers.insert(
            header::USER_AGENT,
            HeaderValue::from_static(concat!("clusterhub/", env!("CARGO_PKG_VERSION"))),
        );
        // Only a 429 is passed to `retry` as an error, so nothing else is repeated.
        let attempt = || async {
            let call = Call {
                method: Method::GET,
                path,
                headers: headers.clone(),
                body: Bytes::new(),
                time_limit: REQUEST_TIMEOUT,
            };
            match self.client.send(&self.url, call).await {
                Ok(busy) if busy.status() == StatusCode::TOO_MANY_REQUESTS => Err(busy),
                sent => Ok(sent),
            }
        };
        let each_second = ConstantBuilder::new().with_max_times(MAX_RETRIES);
        let response = attempt.retry(each_second).await.unwrap_or_else(Ok)?;
        Ok(Answer {
            code: response.status(),
            body: read(response.into_body()).await?,
        })
    }
}

async fn read(mut body: Incoming) -> anyhow::Result<Bytes> {
    let mut bytes = BytesMut::new();
    while let Some(frame) = tokio::time::timeout(REQUEST_TIMEOUT, body.frame())
        .await
        .ok()
        .context("the answer stalled")?
    {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if bytes.len() > MAX_ANSWER_BYTES {
            bail!(TooLarge);
        }
    }
    Ok(bytes.freeze())
}

pub fn path_of(cluster: &ClusterId) -> String {
    format!("/clusters/{}/{}", cluster.namespace(), cluster.name())
}

#[derive(Args)]
pub struct PrintKubeconfig {
    /// The gateway's URL
    #[arg(long, value_name = "URL", value_parser = gateway_url)]
    gateway: String,
    /// The CA that signed the gateway's certificate; by default the system's
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// Only the clusters with these labels
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    clusters: Option<Selector>,
    /// The management cluster's kubeconfig
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The management cluster's context, whose login is reused
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl PrintKubeconfig {
    pub async fn run(&self) -> anyhow::Result<()> {
        const USER: &str = "clusterhub-gateway";
        let authority = self.certificate_authority.as_deref();
        let gateway = GatewayClient::open(
            &self.gateway,
            authority,
            self.kubeconfig.as_deref(),
            self.context.as_deref(),
        )
        .await?;
        let authority = authority.map(certificates_of).transpose()?;
        let mut clusters = Vec::new();
        let mut contexts = Vec::new();
        for id in gateway.clusters(self.clusters.as_ref()).await? {
            let mut cluster = json!({"server": self.gateway.clone() + &path_of(&id)});
            if let Some(authority) = &authority {
                cluster["certificate-authority-data"] = json!(authority);
            }
            let name = id.to_string();
            clusters.push(json!({"name": name, "cluster": cluster}));
            contexts.push(json!({"name": name, "context": {"cluster": name, "user": USER}}));
        }
        // Of several clusters none is chosen, so that no command reaches one by accident.
        let only = <&[Value; 1]>::try_from(&contexts[..])
            .ok()
            .map(|[only]| only["name"].clone());
        let mut config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": clusters,
            "contexts": contexts,
            "users": [{"name": USER, "user": gateway.login}],
        });
        match only {
            Some(name) => config["current-context"] = name,
            None => {
                print("# Choose a cluster with --context, or with `kubectl config use-context`.\n")?
            }
        }
        print_data(&config, Format::Yaml)
    }
}

/// A file's certificates, encoded for a kubeconfig. Any private key in the file is left out.
fn certificates_of(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    for certificate in CertificateDer::pem_file_iter(path)?.flatten() {
        text += &pem::encode(&pem::Pem::new("CERTIFICATE", certificate.to_vec()));
    }
    Ok(STANDARD.encode(text))
}
