//! The commands that talk to a running hub.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use clusterhub_api::rest;
use http::{HeaderValue, Method, Response, header::AUTHORIZATION};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::core::{Selector, SelectorExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    output::{Table, is_unsafe, plain, print},
    views,
};
use crate::{
    objects::selector,
    replicas::client::{Accept, Client},
};

/// Also the longest silence on the event stream, which has a heartbeat.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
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

struct Remote(Client);

impl Connection {
    fn open(&self) -> anyhow::Result<Remote> {
        let url = if self.server.contains("://") {
            self.server.clone()
        } else {
            format!("http://{}", self.server)
        };
        let read =
            |path: &PathBuf| std::fs::read(path).with_context(|| format!("--token-file {path:?}"));
        let from_file = self
            .token_file
            .as_ref()
            .map(read)
            .transpose()?
            .map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned());
        let bearer = |token: String| {
            HeaderValue::try_from(format!("Bearer {}", token.trim()))
                .context("the token is not one line of text")
        };
        let token = self.token.clone().or(from_file).map(bearer).transpose()?;
        let mut roots = rustls::RootCertStore::empty();
        if let Some(path) = &self.certificate_authority {
            let certificates = CertificateDer::pem_file_iter(path)
                .with_context(|| format!("--certificate-authority {path:?}"))?;
            ensure!(
                roots.add_parsable_certificates(certificates.flatten()).0 > 0,
                "{path:?} holds no PEM certificate"
            );
        } else if url.starts_with("https") {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let accept = if self.insecure_skip_tls_verify {
            Accept::Fingerprint(None)
        } else {
            Accept::SignedBy(Arc::new(roots))
        };
        Ok(Remote(Client {
            url,
            accept,
            headers: token
                .map(|token| (AUTHORIZATION, token))
                .into_iter()
                .collect(),
            timeout: PATIENCE,
        }))
    }
}

async fn read<T: DeserializeOwned>(response: Response<Incoming>) -> anyhow::Result<T> {
    let body = tokio::time::timeout(PATIENCE * 3, response.into_body().collect())
        .await
        .context("the answer stalled")??;
    serde_json::from_slice(&body.to_bytes()).context("the answer is not from a hub; check --server")
}

impl Remote {
    async fn open(&self, method: Method, path: &str) -> anyhow::Result<Response<Incoming>> {
        let advice = || {
            format!(
                "cannot reach the hub at {} (see --server and --certificate-authority)",
                self.0.url
            )
        };
        let response = self.0.send(method, path).await.with_context(advice)?;
        let status = response.status();
        if !status.is_success() {
            let detail = read::<rest::Problem>(response)
                .await
                .map(|problem| problem.detail)
                .unwrap_or_default();
            bail!(
                "{status}: {detail}{}",
                if status == 401 { " (see --token)" } else { "" }
            );
        }
        Ok(response)
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        read(self.open(Method::GET, path).await?).await
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

fn print_data(value: &impl Serialize, format: Format) -> anyhow::Result<()> {
    // JSON leaves some control characters unescaped, and a terminal would act on them.
    let escape = |c: char| {
        if is_unsafe(c) && c != '\n' {
            format!("\\u{:04x}", c as u32)
        } else {
            c.into()
        }
    };
    let text = if format == Format::Json {
        serde_json::to_string_pretty(value)? + "\n"
    } else {
        serde_saphyr::to_string(value)?
    };
    print(&text.chars().map(escape).collect::<String>())
}

#[derive(Args)]
pub struct Status {
    /// Only this namespace
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// Only clusters with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = selector::parse)]
    selector: Option<Selector>,
    /// Only these states, separated by commas
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<String>,
    /// The form of the output
    #[arg(
        long,
        short,
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    output: Format,
    /// Then print each cluster again when it changes
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub async fn run(&self) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        let mut table = views::cluster_table(self.output == Format::Wide);
        // Opened first, so that no change falls between the list and the stream.
        let events = if self.watch {
            Some(remote.open(Method::GET, "/api/v1/events").await?)
        } else {
            None
        };
        let mut query = form_urlencoded::Serializer::new(String::new());
        query
            .append_pair("namespace", self.namespace.as_deref().unwrap_or_default())
            .append_pair("state", &self.state.join(","));
        let query = query
            .append_pair(
                "labelSelector",
                &self.selector.clone().unwrap_or_default().to_string(),
            )
            .finish();
        let path = format!("/api/v1/clusters?{query}");
        let list: rest::ClusterList = remote.get(&path).await?;
        let mut shown = Shown::new();
        if matches!(self.output, Format::Json | Format::Yaml) && !self.watch {
            return print_data(&list, self.output);
        } else if list.items.is_empty() {
            eprintln!("No clusters found.");
        }
        self.show(&mut table, &mut shown, list.items)?;
        let Some(mut body) = events.map(Response::into_body) else {
            return Ok(());
        };
        let mut pending = Vec::new();
        let mut event = String::new();
        while let Ok(Some(Ok(frame))) = tokio::time::timeout(PATIENCE, body.frame()).await {
            pending.extend(frame.into_data().unwrap_or_default());
            let whole: Vec<u8> = pending
                .drain(
                    ..pending
                        .iter()
                        .rposition(|byte| *byte == b'\n')
                        .map_or(0, |end| end + 1),
                )
                .collect();
            for (field, value) in String::from_utf8_lossy(&whole)
                .lines()
                .filter_map(|line| line.split_once(": "))
            {
                let changed = match (field, event.as_str()) {
                    ("event", _) => {
                        event = value.into();
                        continue;
                    }
                    ("data", "resync") => remote.get::<rest::ClusterList>(&path).await?.items,
                    ("data", "cluster") => vec![serde_json::from_str(value)?],
                    ("data", "removed") => {
                        let mut gone: rest::Cluster = serde_json::from_str(value)?;
                        gone.state = "Removed".into();
                        gone.since = jiff::Timestamp::now();
                        vec![gone]
                    }
                    _ => continue,
                };
                self.show(&mut table, &mut shown, changed)?;
            }
        }
        Err(anyhow!("lost the connection to the hub"))
    }

    /// Prints the clusters that match or once did, unless they read as they did before.
    fn show(
        &self,
        table: &mut Table,
        shown: &mut Shown,
        mut clusters: Vec<rest::Cluster>,
    ) -> anyhow::Result<()> {
        clusters.retain(|cluster| {
            let matches = self
                .namespace
                .as_ref()
                .is_none_or(|only| *only == cluster.namespace)
                && self
                    .selector
                    .as_ref()
                    .is_none_or(|labels| labels.matches(&cluster.labels))
                && (self.state.is_empty()
                    || self
                        .state
                        .iter()
                        .any(|state| state.trim().eq_ignore_ascii_case(&cluster.state)));
            let key = (cluster.namespace.clone(), cluster.name.clone());
            let gist = format!(
                "{} {} {:?} {}",
                cluster.state, cluster.reason, cluster.nodes, cluster.stale
            );
            (matches || shown.contains_key(&key)) && shown.insert(key, gist.clone()) != Some(gist)
        });
        match self.output {
            Format::Json => clusters
                .iter()
                .try_for_each(|cluster| print_data(cluster, Format::Json)),
            Format::Yaml => clusters.iter().try_for_each(|cluster| {
                print("---\n").and_then(|()| print_data(cluster, Format::Yaml))
            }),
            _ => print(&table.render(clusters.iter().map(views::cluster_row).collect())),
        }
    }
}

type Shown = std::collections::HashMap<(String, String), String>;

#[derive(Args)]
pub struct Target {
    /// The cluster, as NAME or NAMESPACE/NAME
    cluster: String,
    /// Its namespace, needed only if several have a cluster of that name
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    /// A context's name may itself contain a slash, so the list decides what was meant.
    async fn path(&self, remote: &Remote) -> anyhow::Result<String> {
        let encode = |part: &str| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
        let path = |namespace: &str, name: &str| {
            format!("/api/v1/clusters/{}/{}", encode(namespace), encode(name))
        };
        if let Some(namespace) = &self.namespace {
            return Ok(path(namespace, &self.cluster));
        }
        let mut found = remote
            .get::<rest::ClusterList>("/api/v1/clusters")
            .await?
            .items;
        found.retain(|cluster| {
            cluster.name == self.cluster
                || format!("{}/{}", cluster.namespace, cluster.name) == self.cluster
        });
        match found.as_slice() {
            [only] => Ok(path(&only.namespace, &only.name)),
            [] => bail!(
                "there is no cluster {}; `clusterhub status` lists them",
                self.cluster
            ),
            [first, second, ..] => {
                bail!(
                    "{} is in {} and {}; add --namespace",
                    self.cluster,
                    first.namespace,
                    second.namespace
                )
            }
        }
    }

    pub async fn describe(&self, format: Format) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        let cluster: rest::Cluster = remote.get(&self.path(&remote).await?).await?;
        if matches!(format, Format::Json | Format::Yaml) {
            print_data(&cluster, format)
        } else {
            print(&views::description(&cluster))
        }
    }

    pub async fn act(&self, action: &str, done: &str) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        let cluster: rest::Cluster = read(
            remote
                .open(
                    Method::POST,
                    &format!("{}/{action}", self.path(&remote).await?),
                )
                .await?,
        )
        .await?;
        print(&format!(
            "{}/{} {done}\n",
            plain(&cluster.namespace),
            plain(&cluster.name)
        ))
    }

    /// Waits for the probe's outcome, and says whether it passed.
    pub async fn probe(&self) -> anyhow::Result<bool> {
        let remote = self.connection.open()?;
        let path = self.path(&remote).await?;
        let before: rest::Cluster =
            read(remote.open(Method::POST, &format!("{path}/probe")).await?).await?;
        let outcome = |cluster: &rest::Cluster| {
            (
                cluster.probe.last_success,
                cluster.probe.consecutive_failures,
            )
        };
        let mut now = before.clone();
        let asked = tokio::time::Instant::now();
        while outcome(&now) == outcome(&before) {
            ensure!(
                asked.elapsed() < PATIENCE,
                "the probe has no result after {PATIENCE:?}; see `clusterhub describe`"
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
            now = remote.get(&path).await?;
        }
        let verdict = format!(
            "{}/{} is {} ({}): {}",
            now.namespace, now.name, now.state, now.reason, now.message
        );
        print(&(plain(&verdict) + "\n"))?;
        Ok(now.probe.consecutive_failures == 0)
    }
}
