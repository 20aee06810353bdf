//! Turns a Secret into access to a cluster, through the untrusted gate.

use cluster_tracker::{Access, Kubeconfig, Location, Trust};
use clusterhub_api::{SecretFormat, SecretRef};

use serde_json::json;

use crate::{
    config::kubeconfig,
    objects::{argocd, secret::Data},
};

const KEYS: [&str; 4] = ["value", "value.yaml", "kubeconfig", "config"];

/// The error continues the sentence "Secret NAME ...".
pub fn access(data: &Data, reference: &SecretRef, trust: Trust) -> Result<Access, String> {
    if reference.format == Some(SecretFormat::ArgoCD) {
        let entry = argocd::Entry::read(data)?;
        let user = entry.user().ok_or(
            "has no credentials: Argo CD uses its own identity there, and the hub never lends its \
             own",
        )?;
        let own_authority = entry.is_in_cluster().then(kubeconfig::own_authority);
        let cluster = entry.cluster(own_authority.flatten().as_deref());
        return kubeconfig::single(&cluster, &user)
            .and_then(|config| config.access(None, trust))
            .map_err(unusable);
    }
    parse(data, reference)?
        .access(reference.context.as_deref(), trust)
        .map_err(unusable)
}

/// Where the cluster is. Other controllers may be able to use credentials that the hub refuses, such
/// as an exec plugin.
pub fn location(data: &Data, reference: &SecretRef) -> Option<Location> {
    if reference.format == Some(SecretFormat::ArgoCD) {
        let cluster = argocd::Entry::read(data).ok()?.cluster(None);
        return kubeconfig::single(&cluster, &json!({}))
            .ok()?
            .location(None)
            .ok();
    }
    parse(data, reference)
        .ok()?
        .location(reference.context.as_deref())
        .ok()
}

fn unusable(error: cluster_tracker::AccessError) -> String {
    format!("is unusable: {error}")
}

fn parse(data: &Data, reference: &SecretRef) -> Result<Kubeconfig, String> {
    let wanted = reference
        .key
        .as_deref()
        .map_or(KEYS.to_vec(), |key| vec![key]);
    let bytes = wanted
        .iter()
        .find_map(|key| data.get(*key))
        .ok_or_else(|| {
            let present = data
                .keys()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(", ");
            format!(
                "has no key {:?} (it has: {present}); set spec.secretRef.key",
                wanted[0]
            )
        })?;
    Kubeconfig::parse(&bytes.0).map_err(unusable)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn argocd(config: &str, trust: Trust) -> Result<Access, String> {
        let data = [("server", "https://shop.test/\n"), ("config", config)];
        let data = data
            .map(|(key, value)| (key.to_owned(), ByteString(value.into())))
            .into();
        access(
            &data,
            &build!(SecretRef {
                format: Some(SecretFormat::ArgoCD)
            }),
            trust,
        )
    }

    #[test]
    fn argo_secrets_pass_the_same_gate_as_kubeconfigs() {
        let token = argocd("\u{feff}{\"BearerToken\": \"t\"}\r\n", Trust::untrusted());
        assert_eq!(token.unwrap().server(), "https://shop.test");
        for (config, refusal) in [
            (r#"{"tlsClientConfig": {"insecure": false}}"#, "never lends"),
            ("", "never lends"),
            (
                r#"{"bearerToken": "t", "tlsClientConfig": {"insecure": true}}"#,
                "insecure-skip-tls-verify",
            ),
            (r#"{"awsAuthConfig": {"clusterName": "a"}}"#, "exec"),
            (r#"{"bearerToken": "hunter2" oops"#, "not JSON (line 1"),
        ] {
            let error = argocd(config, Trust::untrusted()).unwrap_err();
            assert!(
                error.contains(refusal) && !error.contains("hunter2"),
                "{error}"
            );
        }
        let exec =
            r#"{"execProviderConfig": {"command": "x", "apiVersion": "v", "env": {"A": "b"}}}"#;
        assert!(
            argocd(exec, Trust::untrusted()).is_err() && argocd(exec, Trust::operator()).is_ok()
        );
    }
}
