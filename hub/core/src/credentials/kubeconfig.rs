//! Finds the operator's own kubeconfig.

use std::path::{Path, PathBuf};

use anyhow::Context;
use cluster_tracker::{Access, Kubeconfig, Trust};
use serde_json::{Value, json};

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

/// The files that the flag or `$KUBECONFIG` names.
fn named(flag: Option<&Path>) -> Option<Vec<PathBuf>> {
    if let Some(path) = flag {
        return Some(vec![path.into()]);
    }
    let list = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())?;
    Some(std::env::split_paths(&list).collect())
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
    trust: Trust,
) -> anyhow::Result<(Access, Vec<PathBuf>)> {
    let (kubeconfig, mut files) = of_management(flag)?;
    let access = kubeconfig
        .access(context, trust)
        .context("the management cluster's kubeconfig")?;
    files.extend_from_slice(access.files());
    Ok((access, files))
}

/// The kubeconfig that names the management cluster, and the files that it was read from.
pub fn of_management(flag: Option<&Path>) -> anyhow::Result<(Kubeconfig, Vec<PathBuf>)> {
    of_own_cluster(flag).context("found no management cluster")
}

/// The kubeconfig that was named, else the pod's service account, else kubectl's default. Also gives
/// the files that it was read from.
pub fn of_own_cluster(flag: Option<&Path>) -> anyhow::Result<(Kubeconfig, Vec<PathBuf>)> {
    let service = std::env::var("KUBERNETES_SERVICE_HOST")
        .ok()
        .zip(std::env::var("KUBERNETES_SERVICE_PORT").ok());
    Ok(match service.filter(|_| named(flag).is_none()) {
        Some((host, port)) => (in_cluster(&host, &port), Vec::new()),
        None => (read(&paths(flag))?, paths(flag)),
    })
}

/// The pod's namespace, or `default` outside one.
pub fn own_namespace() -> String {
    std::fs::read_to_string(format!("{SERVICE_ACCOUNT}/namespace"))
        .map_or_else(|_| "default".into(), |name| name.trim().into())
}

/// The PEM of the CA that the pod is given for its own cluster; none outside a pod.
pub fn own_authority() -> Option<Vec<u8>> {
    std::fs::read(format!("{SERVICE_ACCOUNT}/ca.crt")).ok()
}

fn in_cluster(host: &str, port: &str) -> Kubeconfig {
    let server = if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    let cluster =
        json!({"server": server, "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt")});
    let user = json!({"tokenFile": format!("{SERVICE_ACCOUNT}/token")});
    Kubeconfig::single(cluster, user)
}

/// A kubeconfig of one cluster and one user, as it is stored.
pub fn document(cluster: &Value, user: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": user}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
    })
}
