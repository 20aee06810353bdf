//! Turns a Secret into access to a cluster, through the untrusted gate.

use cluster_tracker::{Access, Kubeconfig, Trust};
use clusterhub_api::{SecretFormat, SecretRef};
use serde_json::{Value, json};

use crate::{
    config::kubeconfig,
    objects::secret::{Data, text},
};

const KEYS: [&str; 4] = ["value", "value.yaml", "kubeconfig", "config"];

/// The error continues the sentence "Secret NAME ...".
pub fn access(data: &Data, reference: &SecretRef, trust: Trust) -> Result<Access, String> {
    let unusable = |error: cluster_tracker::AccessError| format!("is unusable: {error}");
    if reference.format == Some(SecretFormat::ArgoCD) {
        let (cluster, user) = from_argocd(data)?;
        return kubeconfig::single(&cluster, &user)
            .and_then(|config| config.access(None, trust))
            .map_err(unusable);
    }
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
    Kubeconfig::parse(&bytes.0)
        .and_then(|config| config.access(reference.context.as_deref(), trust))
        .map_err(unusable)
}

/// A member whatever its letter case, as Go's JSON decoder finds it.
fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let found = object.as_object().and_then(|object| {
        object
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
    });
    found.map_or(&Value::Null, |(_, value)| value)
}

/// The kubeconfig sections that say what one of Argo CD's cluster Secrets says.
fn from_argocd(data: &Data) -> Result<(Value, Value), String> {
    let config = match text(data, "config").as_str() {
        "" => Value::Null,
        config => serde_json::from_str(config).map_err(|error| {
            format!(
                "has a config that is not JSON (line {}, column {})",
                error.line(),
                error.column()
            )
        })?,
    };
    let get = |name| member(&config, name);
    let tls = |name| member(member(&config, "tlsClientConfig"), name);
    let cluster = json!({
        "server": text(data, "server"),
        "certificate-authority-data": (tls("insecure") != true).then(|| tls("caData")),
        "insecure-skip-tls-verify": tls("insecure"),
        "tls-server-name": tls("serverName"),
        "proxy-url": get("proxyUrl"),
        "disable-compression": get("disableCompression"),
    });
    let user = json!({
        "token": get("bearerToken"),
        "username": get("username"),
        "password": get("password"),
        "client-certificate-data": tls("certData"),
        "client-key-data": tls("keyData"),
        "exec": plugin(get("execProviderConfig"), get("awsAuthConfig")),
    });
    if user
        .as_object()
        .is_some_and(|user| user.values().all(|value| value.is_null() || value == ""))
    {
        return Err(
            "has no credentials: Argo CD uses its own identity there, and the hub never lends its \
             own"
            .into(),
        );
    }
    Ok((cluster, user))
}

fn plugin(exec: &Value, aws: &Value) -> Value {
    if aws.is_object() {
        let flags = [
            ("--cluster-name", "clusterName"),
            ("--role-arn", "roleARN"),
            ("--profile", "profile"),
        ];
        let given = |(flag, name)| {
            member(aws, name)
                .as_str()
                .filter(|value| !value.is_empty())
                .map(|value| [flag, value])
        };
        let args: Vec<&str> = ["aws"]
            .into_iter()
            .chain(flags.into_iter().filter_map(given).flatten())
            .collect();
        let version = "client.authentication.k8s.io/v1beta1";
        return json!({"apiVersion": version, "command": "argocd-k8s-auth", "args": args});
    }
    let mut exec = exec.clone();
    if let Some(env) = exec.get_mut("env") {
        let pairs = env.as_object().into_iter().flatten();
        *env = pairs
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
    }
    exec
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn argocd(config: &str, trust: Trust) -> Result<Access, String> {
        let data = [
            ("server", "https://kubernetes.default.svc/\n"),
            ("config", config),
        ];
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
        assert_eq!(token.unwrap().server(), "https://kubernetes.default.svc");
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
