//! Finding the operator's own kubeconfig, and noticing when files change.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use cluster_tracker::{Access, Kubeconfig, Trust};
use serde_json::json;

const POLL: Duration = Duration::from_millis(500);
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The files that kubectl would read.
pub fn paths(flag: Option<&Path>) -> Vec<PathBuf> {
    named(flag).unwrap_or_else(|| {
        vec![
            std::env::home_dir()
                .unwrap_or_default()
                .join(".kube/config"),
        ]
    })
}

fn named(flag: Option<&Path>) -> Option<Vec<PathBuf>> {
    let listed = || std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    flag.map(|path| vec![path.into()])
        .or_else(|| Some(std::env::split_paths(&listed()?).collect()))
}

/// Reads the files. As with kubectl, some of a list may be missing.
pub fn read(paths: &[PathBuf]) -> anyhow::Result<Kubeconfig> {
    let present: Vec<PathBuf> = paths.iter().filter(|path| path.exists()).cloned().collect();
    Ok(Kubeconfig::read(if present.is_empty() {
        paths
    } else {
        &present
    })?)
}

/// Access to the management cluster, and the files that it depends on.
pub fn management(
    flag: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<(Access, Vec<PathBuf>)> {
    let service = std::env::var("KUBERNETES_SERVICE_HOST")
        .ok()
        .zip(std::env::var("KUBERNETES_SERVICE_PORT").ok());
    let (kubeconfig, mut files) = match service.filter(|_| named(flag).is_none()) {
        Some((host, port)) => (in_cluster(&host, &port)?, Vec::new()),
        None => (
            read(&paths(flag)).context("found no management cluster")?,
            paths(flag),
        ),
    };
    let access = kubeconfig
        .access(context, Trust::operator())
        .context("the management cluster's kubeconfig")?;
    files.extend_from_slice(access.files());
    Ok((access, files))
}

/// The pod's namespace, or `default` outside one.
pub fn own_namespace() -> String {
    std::fs::read_to_string(format!("{SERVICE_ACCOUNT}/namespace"))
        .map_or_else(|_| "default".into(), |name| name.trim().into())
}

fn in_cluster(host: &str, port: &str) -> anyhow::Result<Kubeconfig> {
    let server = if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    let cluster =
        json!({"server": server, "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt")});
    Ok(single(
        &cluster,
        &json!({"tokenFile": format!("{SERVICE_ACCOUNT}/token")}),
    )?)
}

/// A kubeconfig of one cluster and one user.
pub fn single(
    cluster: &serde_json::Value,
    user: &serde_json::Value,
) -> Result<Kubeconfig, cluster_tracker::AccessError> {
    let document = json!({
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": user}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
    });
    Kubeconfig::parse(document.to_string().as_bytes())
}

type Fingerprint = Vec<Option<(u64, u64, Option<SystemTime>)>>;

/// Some files as they were at one moment.
pub struct Files {
    paths: Vec<PathBuf>,
    seen: Fingerprint,
}

impl Files {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            seen: fingerprint(&paths),
            paths,
        }
    }

    pub fn extend(&mut self, paths: Vec<PathBuf>) {
        self.seen.extend(fingerprint(&paths));
        self.paths.extend(paths);
    }

    /// Waits until a file differs and has then stayed the same for a moment, so that none is read half written.
    pub async fn changed(&mut self) {
        let mut last = self.seen.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let now = tokio::task::block_in_place(|| fingerprint(&self.paths));
            if now == last && now != self.seen {
                self.seen = now;
                return;
            }
            last = now;
        }
    }
}

fn fingerprint(paths: &[PathBuf]) -> Fingerprint {
    paths
        .iter()
        .map(|path| {
            path.metadata()
                .ok()
                .map(|file| (file.ino(), file.len(), file.modified().ok()))
        })
        .collect()
}
