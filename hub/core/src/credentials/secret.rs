//! Turns a Secret into access to a cluster, with the checks for untrusted kubeconfigs.

use std::sync::{Arc, Weak};

use cluster_tracker::{Access, Kubeconfig, Location, Trust};
use clusterhub_api::{SecretFormat, SecretRef};
use serde_json::json;
use tokio::{
    sync::Mutex,
    task::{JoinError, spawn_blocking},
};

use super::{argocd, cloud::CloudIdentity, kubeconfig};
use crate::kubernetes::secret::Data;

const KEYS: [&str; 4] = ["value", "value.yaml", "kubeconfig", "config"];
/// Several times an ordinary kubeconfig, and still parsed within milliseconds.
const SMALL_BYTES: usize = 32 << 10;

/// What one namespace's Secrets may make the hub do.
#[derive(Clone, Copy)]
pub struct SecretRights {
    pub trust: Trust,
    pub cloud: CloudIdentity,
}

impl SecretRights {
    pub fn none() -> Self {
        Self {
            trust: Trust::untrusted(),
            cloud: CloudIdentity::Refused,
        }
    }
}

pub struct Contents {
    /// Where the cluster is. Other controllers may be able to use credentials that the hub refuses,
    /// such as an exec plugin.
    pub location: Option<Location>,
    /// The error continues the sentence "Secret NAME ...".
    pub access: Result<Access, String>,
}

/// A megabyte of YAML can take a second and hundreds of megabytes to parse. So large Secrets are
/// read one at a time and off the async workers, and those who wait for the same text share a parse.
#[derive(Default)]
pub struct SecretReader {
    /// Lives for as long as anyone reads a large Secret.
    large: parking_lot::Mutex<Weak<Mutex<Parser>>>,
}

/// Remembers the last text that it parsed, and the result.
#[derive(Default)]
struct Parser {
    last: Option<Parsed>,
}

struct Parsed {
    text: Vec<u8>,
    kubeconfig: Result<Kubeconfig, String>,
}

impl SecretReader {
    pub async fn read(
        &self,
        data: Data,
        reference: &SecretRef,
        rights: SecretRights,
    ) -> Result<Contents, JoinError> {
        let bytes: usize = data.values().map(|value| value.0.len()).sum();
        if bytes <= SMALL_BYTES {
            return Ok(contents(&data, reference, rights));
        }
        let mut parser = self.parser_of_large().lock_owned().await;
        let reference = reference.clone();
        spawn_blocking(move || parser.contents(&data, &reference, rights)).await
    }

    fn parser_of_large(&self) -> Arc<Mutex<Parser>> {
        let mut shared = self.large.lock();
        let parser = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&parser);
        parser
    }
}

/// Blocks the thread for as long as the text takes.
pub fn contents(data: &Data, reference: &SecretRef, rights: SecretRights) -> Contents {
    Parser::default().contents(data, reference, rights)
}

impl Parser {
    fn contents(&mut self, data: &Data, reference: &SecretRef, rights: SecretRights) -> Contents {
        let read = if reference.format == Some(SecretFormat::ArgoCD) {
            argocd::Entry::read(data).map(|entry| contents_of_argocd(&entry, rights))
        } else {
            let context = reference.context.as_deref();
            let kubeconfig = text(data, reference).and_then(|text| self.parse(text));
            kubeconfig.map(|kubeconfig| Contents {
                location: kubeconfig.location(context).ok(),
                access: kubeconfig
                    .access_with(context, rights.trust, &rights.cloud)
                    .map_err(unusable),
            })
        };
        read.unwrap_or_else(|problem| Contents {
            location: None,
            access: Err(problem),
        })
    }

    fn parse(&mut self, text: &[u8]) -> Result<&Kubeconfig, String> {
        self.last.take_if(|last| last.text != text);
        let parsed = self.last.get_or_insert_with(|| Parsed {
            text: text.into(),
            kubeconfig: Kubeconfig::parse(text).map_err(unusable),
        });
        parsed.kubeconfig.as_ref().map_err(String::clone)
    }
}

fn contents_of_argocd(entry: &argocd::Entry, rights: SecretRights) -> Contents {
    let location = Kubeconfig::single(entry.cluster(None), json!({})).location(None);
    Contents {
        location: location.ok(),
        access: access_of_argocd(entry, rights),
    }
}

fn access_of_argocd(entry: &argocd::Entry, rights: SecretRights) -> Result<Access, String> {
    let user = entry.user().ok_or(
        "has no credentials: Argo CD uses its own identity there, and the hub never lends its own",
    )?;
    let own_authority = entry.is_in_cluster().then(kubeconfig::own_authority);
    let cluster = entry.cluster(own_authority.flatten().as_deref());
    Kubeconfig::single(cluster, user)
        .access_with(None, rights.trust, &rights.cloud)
        .map_err(unusable)
}

fn unusable(error: cluster_tracker::AccessError) -> String {
    let problem = error.to_string();
    let flag = match problem.split_once(" not allowed in an untrusted kubeconfig") {
        Some((subject, "")) if subject.contains("plugins") => {
            "; --insecure-kubeconfig-exec allows them"
        }
        Some((_, "")) => "; --insecure-kubeconfig-tls allows it",
        _ => "",
    };
    format!("is unusable: {problem}{flag}")
}

fn text<'a>(data: &'a Data, reference: &SecretRef) -> Result<&'a [u8], String> {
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
    Ok(&bytes.0)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use k8s_openapi::ByteString;

    use super::*;

    fn argocd(config: &str, trust: Trust) -> Result<Access, String> {
        let data = [("server", "https://shop.test/\n"), ("config", config)];
        let data = data
            .map(|(key, value)| (key.to_owned(), ByteString(value.into())))
            .into();
        contents(
            &data,
            &SecretRef {
                format: Some(SecretFormat::ArgoCD),
                ..Default::default()
            },
            SecretRights {
                trust,
                ..SecretRights::none()
            },
        )
        .access
    }

    fn padded(padding: usize) -> Data {
        let kubeconfig = kubeconfig::document(&json!({"server": "https://shop.test"}), &json!({}));
        let text = format!("{kubeconfig}{}", " ".repeat(padding));
        [("value".to_owned(), ByteString(text.into()))].into()
    }

    async fn server(reader: &SecretReader, data: Data) -> Result<String, String> {
        let reference = SecretRef::default();
        let contents = reader.read(data, &reference, SecretRights::none()).await;
        Ok(contents.unwrap().access?.server().to_string())
    }

    #[tokio::test]
    async fn a_large_secret_waits_for_its_turn_and_a_small_one_does_not() {
        let reader = SecretReader::default();
        let turn = reader.parser_of_large().lock_owned().await;
        let mut large = Box::pin(server(&reader, padded(SMALL_BYTES)));
        assert!((&mut large).now_or_never().is_none());
        assert_eq!(
            server(&reader, padded(0)).await.unwrap(),
            "https://shop.test"
        );
        drop(turn);
        assert_eq!(large.await.unwrap(), "https://shop.test");
        assert_eq!(reader.large.lock().strong_count(), 0, "the parse is let go");
    }

    #[tokio::test]
    async fn readers_of_one_large_text_share_its_parse() {
        let reader = SecretReader::default();
        let parser = reader.parser_of_large();
        parser.lock().await.last = Some(Parsed {
            text: padded(SMALL_BYTES)["value"].0.clone(),
            kubeconfig: Err("the first reader's result".into()),
        });
        let same = server(&reader, padded(SMALL_BYTES)).await;
        assert_eq!(same.unwrap_err(), "the first reader's result");
        assert!(server(&reader, padded(SMALL_BYTES + 1)).await.is_ok());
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
