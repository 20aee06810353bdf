//! Reads one of Argo CD's cluster Secrets as Argo CD does.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::kubernetes::secret::{Data, text};

/// The server by which Argo CD means the cluster that it runs in.
const IN_CLUSTER: &str = "https://kubernetes.default.svc";
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

pub struct Entry {
    server: String,
    config: Value,
}

impl Entry {
    /// The error continues the sentence "Secret NAME ...".
    pub fn read(data: &Data) -> Result<Self, String> {
        let config = match text(data, "config").as_str() {
            "" => Value::Null,
            config => serde_json::from_str(config).map_err(|error| {
                let (line, column) = (error.line(), error.column());
                format!("has a config that is not JSON (line {line}, column {column})")
            })?,
        };
        Ok(Self {
            server: text(data, "server").trim_end_matches('/').into(),
            config,
        })
    }

    pub fn is_in_cluster(&self) -> bool {
        self.server == IN_CLUSTER
    }

    /// Whether Argo CD signs in there with its own service account, which is no use to the hub.
    pub fn uses_argos_identity(&self) -> bool {
        self.is_in_cluster() && is_blank(&self.login())
    }

    /// A kubeconfig's `cluster` section. `own_authority` is the PEM of the CA that the hub's pod is
    /// given, which Argo CD trusts for its own cluster whatever the entry says.
    pub fn cluster(&self, own_authority: Option<&[u8]>) -> Value {
        if self.is_in_cluster()
            && let Some(pem) = own_authority
        {
            return json!({
                "server": self.server,
                "certificate-authority-data": STANDARD.encode(pem),
            });
        }
        let authority = (self.tls("insecure") != true).then(|| self.tls("caData"));
        let plugin_config = member(self.get("execProviderConfig"), "config");
        json!({
            "server": self.server,
            "certificate-authority-data": authority,
            "insecure-skip-tls-verify": self.tls("insecure"),
            "tls-server-name": self.tls("serverName"),
            "proxy-url": self.get("proxyUrl"),
            "disable-compression": self.get("disableCompression"),
            "extensions": [{"name": EXEC_EXTENSION, "extension": plugin_config}],
        })
    }

    /// A kubeconfig's `user` section; none if the entry has no credentials. A plugin is preferred
    /// to a token.
    pub fn user(&self) -> Option<Value> {
        let mut user = self.login();
        if !self.is_in_cluster() {
            if let Some(plugin) = self.aws_plugin().or_else(|| self.exec_plugin()) {
                user = json!({"exec": plugin});
            }
            user["client-certificate-data"] = self.tls("certData").clone();
            user["client-key-data"] = self.tls("keyData").clone();
        }
        (!is_blank(&user)).then_some(user)
    }

    fn login(&self) -> Value {
        json!({
            "token": self.get("bearerToken"),
            "username": self.get("username"),
            "password": self.get("password"),
        })
    }

    fn aws_plugin(&self) -> Option<Value> {
        let aws = Some(self.get("awsAuthConfig")).filter(|aws| aws.is_object())?;
        let mut args = vec!["aws"];
        for (flag, name) in [
            ("--cluster-name", "clusterName"),
            ("--role-arn", "roleARN"),
            ("--profile", "profile"),
        ] {
            if let Some(value) = member(aws, name).as_str().filter(|value| !value.is_empty()) {
                args.extend([flag, value]);
            }
        }
        Some(json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "argocd-k8s-auth",
            "args": args,
        }))
    }

    fn exec_plugin(&self) -> Option<Value> {
        let exec = Some(self.get("execProviderConfig")).filter(|exec| exec.is_object())?;
        let variables = member(exec, "env").as_object().into_iter().flatten();
        let env: Value = variables
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        // A plugin gets its `config` only as part of the cluster's description.
        let describes_cluster =
            member(exec, "provideClusterInfo") == true || !member(exec, "config").is_null();
        Some(json!({
            "apiVersion": member(exec, "apiVersion"),
            "command": member(exec, "command"),
            "args": member(exec, "args"),
            "installHint": member(exec, "installHint"),
            "env": env,
            "provideClusterInfo": describes_cluster,
        }))
    }

    fn get(&self, name: &str) -> &Value {
        member(&self.config, name)
    }

    fn tls(&self, name: &str) -> &Value {
        member(self.get("tlsClientConfig"), name)
    }
}

/// A member whatever its letter case, as Go's JSON decoder finds it.
fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut members = object.as_object().into_iter().flatten();
    let found = members.find(|(key, _)| key.eq_ignore_ascii_case(name));
    found.map_or(&Value::Null, |(_, value)| value)
}

fn is_blank(section: &Value) -> bool {
    let mut members = section.as_object().into_iter().flatten();
    members.all(|(_, value)| value.is_null() || value == "")
}

/// Whether an annotation is true, as Go's `ParseBool` reads it.
pub fn is_set(annotation: &str) -> bool {
    matches!(annotation, "1" | "t" | "T" | "true" | "True" | "TRUE")
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn entry(server: &str, config: Value) -> Entry {
        let data = [("server", server.into()), ("config", config.to_string())];
        let data = data.map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes())));
        Entry::read(&data.into()).unwrap()
    }

    #[test]
    fn a_plugin_is_preferred_to_a_token_and_gets_its_config() {
        let exec = json!({"Command": "login", "config": {"tenant": "a"}});
        let config = json!({"bearerToken": "t", "execProviderConfig": exec});
        let entry = entry("https://shop.test", config);
        let user = entry.user().unwrap();
        assert_eq!(user["token"], Value::Null);
        assert_eq!(user["exec"]["command"], "login");
        assert_eq!(user["exec"]["provideClusterInfo"], true);
        let extension = &entry.cluster(None)["extensions"][0]["extension"];
        assert_eq!(extension["tenant"], "a");
    }

    #[test]
    fn the_pods_own_authority_is_trusted_only_for_its_own_cluster() {
        let authority = |server: &str| {
            let cluster = entry(server, json!({"bearerToken": "t"})).cluster(Some(b"own"));
            cluster["certificate-authority-data"].clone()
        };
        assert_eq!(authority("https://kubernetes.default.svc/"), "b3du");
        assert_eq!(authority("https://shop.test"), Value::Null);
    }
}
