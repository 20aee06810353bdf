//! The Leases in the management cluster.

use std::time::Duration;

use cluster_tracker::{Cache, Cluster, Error, Event, ObjectKey, Projection, Source};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::core::Expression;
use serde::{Deserialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, json};

use super::protocol::{Claim, Record};
use crate::objects::{Labels, marks, or_default};

const CLAIM: &str = "clusterhub.dev/replicas";
const URL: &str = "clusterhub.dev/url";
const FINGERPRINT: &str = "clusterhub.dev/certificate-sha256";

/// How to reach a replica.
#[derive(Clone, Default, PartialEq)]
pub struct Contact {
    pub replica: String,
    pub url: String,
    /// Of its serving certificate; empty without TLS.
    pub fingerprint: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Lease {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    annotations: Labels,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    lease_duration_seconds: u32,
}

impl Projection for Lease {}

impl Lease {
    fn annotation(&self, key: &str) -> String {
        self.metadata
            .annotations
            .get(key)
            .cloned()
            .unwrap_or_default()
    }

    pub fn record(&self) -> Record {
        Record {
            name: self.metadata.name.clone(),
            version: self.metadata.resource_version.clone(),
            claim: self
                .annotation(CLAIM)
                .split(',')
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect(),
            duration: Duration::from_secs(self.spec.lease_duration_seconds.into()),
        }
    }

    pub fn contact(&self) -> Contact {
        Contact {
            replica: self.spec.holder_identity.clone(),
            url: self.annotation(URL),
            fingerprint: self.annotation(FINGERPRINT),
        }
    }
}

#[derive(Deserialize)]
struct List {
    #[serde(default, deserialize_with = "or_default")]
    items: Vec<Lease>,
}

pub struct Leases {
    /// Of our own Lease. It is new with each process, so none inherits a claim.
    pub name: String,
    pub line: Cluster,
    pub namespace: String,
    pub hub: String,
    pub duration: Duration,
    /// Asked at each renewal, since the certificate can change.
    pub contact: Box<dyn Fn() -> Contact + Send + Sync>,
}

impl Leases {
    pub fn unique_name(hub: &str, replica: &str) -> String {
        let unique = format!(
            "{replica} {} {}",
            std::process::id(),
            jiff::Timestamp::now()
        );
        format!(
            "{hub}-{}-{}",
            marks::slug(replica, 63),
            marks::digest(unique, 8)
        )
    }

    fn source(&self) -> Source {
        let ours = Expression::Equal(marks::HUB.into(), self.hub.clone());
        Source::new("coordination.k8s.io/v1", "leases")
            .within(&self.namespace)
            .labelled(ours)
    }

    pub fn watch(&self, handler: impl Fn(Event<Lease>) + Send + Sync + 'static) -> Cache<Lease> {
        self.line.watch(self.source(), handler)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        name: &str,
        query: &str,
        body: Option<Value>,
    ) -> Result<T, Error> {
        let format = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let uri = self.source().path(&ObjectKey::new(&self.namespace, name)) + query;
        let body = body
            .map(|body| body.to_string().into_bytes())
            .unwrap_or_default();
        self.line
            .call(
                Request::builder()
                    .method(method)
                    .uri(uri)
                    .header(CONTENT_TYPE, format)
                    .body(body)?,
            )
            .await
    }

    fn body(&self, claim: &Claim) -> Value {
        let Contact {
            replica,
            url,
            fingerprint,
        } = (self.contact)();
        json!({
            "metadata": {
                "name": self.name,
                "labels": {marks::HUB: self.hub},
                "annotations": {CLAIM: claim.join(","), URL: url, FINGERPRINT: fingerprint},
            },
            "spec": {
                "holderIdentity": replica,
                "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as u32,
                "renewTime": format!("{:.6}", jiff::Timestamp::now()),
            },
        })
    }

    pub async fn create(&self) -> Result<(), Error> {
        self.send::<IgnoredAny>(Method::POST, "", "", Some(self.body(&Claim::new())))
            .await
            .map(drop)
    }

    /// Gives the new version. It is a patch because an update would create a Lease that someone has deleted.
    pub async fn renew(&self, version: &str, claim: &Claim) -> Result<String, Error> {
        let mut patch = self.body(claim);
        patch["metadata"]["resourceVersion"] = json!(version);
        Ok(self
            .send::<Lease>(Method::PATCH, &self.name, "", Some(patch))
            .await?
            .metadata
            .resource_version)
    }

    pub async fn list(&self) -> Result<Vec<Record>, Error> {
        let list: List = self
            .send(
                Method::GET,
                "",
                &format!("?labelSelector={}%3D{}", marks::HUB, self.hub),
                None,
            )
            .await?;
        let mut records: Vec<Record> = list.items.iter().map(Lease::record).collect();
        records.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(records)
    }

    pub async fn delete(&self, name: &str, version: Option<&str>) -> Result<(), Error> {
        match self
            .send::<IgnoredAny>(
                Method::DELETE,
                name,
                "",
                Some(json!({"preconditions": {"resourceVersion": version}})),
            )
            .await
        {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}
