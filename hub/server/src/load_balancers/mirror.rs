//! The Service and EndpointSlices that stand for a workload Service in the management cluster. No
//! I/O.

use std::{collections::BTreeMap, net::IpAddr};

use cluster_tracker::{ClusterId, Index, IndexEntry, ObjectKey, Projection};
use clusterhub_core::kubernetes::{Marks, converge::Managed, marks, or_default};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::workload::{Readiness, Request, SERVICE_NAME, ServiceStatus};

/// Annotation: `NAMESPACE/NAME` of the workload Service.
const SERVICE: &str = "clusterhub.dev/service";
/// Annotation: the annotations that came from the workload Service, so that a provider's own are
/// left alone.
const COPIED: &str = "clusterhub.dev/copied-annotations";
const SLICE_SIZE: usize = 100;

/// One workload Service of one cluster.
pub struct Subject<'a> {
    pub hub: &'a str,
    pub cluster: &'a ClusterId,
    pub service: &'a ObjectKey,
}

impl Subject<'_> {
    pub fn owner(&self) -> String {
        marks::owner(self.hub, self.cluster)
    }

    /// The value under which [`Mirrored::BY_SUBJECT`] finds its objects.
    pub fn index(&self) -> String {
        format!("{}/{}", self.owner(), self.service)
    }

    pub fn key(&self) -> ObjectKey {
        let cluster = marks::slug(self.cluster.name(), 20);
        let service = marks::slug(self.service.name(), 22);
        ObjectKey::new(
            self.cluster.namespace(),
            &format!("lb-{cluster}-{service}-{}", marks::digest(self.index(), 16)),
        )
    }

    fn mark(&self, existing: Option<&Marks>) -> Marks {
        let mut marked = existing.cloned().unwrap_or_default();
        marked.labels.insert(marks::HUB.into(), self.hub.into());
        marked.labels.insert(
            marks::CLUSTER.into(),
            marks::label_value(self.cluster.name()),
        );
        marked.annotations.insert(marks::OWNER.into(), self.owner());
        marked
            .annotations
            .insert(SERVICE.into(), self.service.to_string());
        marked
    }
}

/// The cluster and workload Service that an object was made for.
pub fn subject_of(metadata: &Marks) -> Option<(ClusterId, ObjectKey)> {
    let (_hub, cluster) = metadata.owner()?.split_once('/')?;
    let (cluster_namespace, cluster_name) = cluster.split_once('/')?;
    let (namespace, name) = metadata.annotations.get(SERVICE)?.split_once('/')?;
    Some((
        ClusterId::new(cluster_namespace, cluster_name),
        ObjectKey::new(namespace, name),
    ))
}

/// An object in the management cluster that mirrors a workload Service.
pub trait Mirrored: Sized {
    const BY_OWNER: Index<Self> = Index::new("owner");
    const BY_SUBJECT: Index<Self> = Index::new("subject");

    fn marks(&self) -> &Marks;
}

fn indexes<M: Mirrored>(mirror: &M) -> Vec<IndexEntry<M>> {
    let marks = mirror.marks();
    let (Some(owner), Some(service)) = (marks.owner(), marks.annotations.get(SERVICE)) else {
        return Vec::new();
    };
    vec![
        M::BY_OWNER.entry(owner),
        M::BY_SUBJECT.entry(format!("{owner}/{service}")),
    ]
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Balancer {
    pub metadata: Marks,
    spec: BalancerSpec,
    pub status: ServiceStatus,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct BalancerSpec {
    r#type: String,
    selector: Option<Value>,
    ports: Vec<BalancerPort>,
    ip_family_policy: String,
    ip_families: Vec<String>,
    load_balancer_source_ranges: Vec<String>,
    session_affinity: String,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct BalancerPort {
    name: String,
    protocol: String,
    app_protocol: Option<String>,
    port: u16,
    target_port: Value,
}

impl Projection for Balancer {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        indexes(self)
    }
}

impl Mirrored for Balancer {
    fn marks(&self) -> &Marks {
        &self.metadata
    }
}

impl Managed for Balancer {
    const KIND: &'static str = "Service";
}

pub fn balancer(
    subject: &Subject,
    request: &Request,
    allowed: &[WildMatch],
    existing: Option<&Balancer>,
) -> Balancer {
    let mut metadata = subject.mark(existing.map(|existing| &existing.metadata));
    let listed = metadata.annotations.remove(COPIED).unwrap_or_default();
    for key in listed.split(',') {
        metadata.annotations.remove(key);
    }
    let mut copied = request.annotations.clone();
    copied.retain(|key, _| {
        !key.starts_with("clusterhub.dev/") && allowed.iter().any(|pattern| pattern.matches(key))
    });
    if !copied.is_empty() {
        metadata.annotations.insert(
            COPIED.into(),
            copied
                .keys()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(","),
        );
    }
    metadata.annotations.extend(copied);
    let asked = &request.spec;
    let dual = request.spec.ip_families.len() > 1;
    let ports = asked.ports.iter().map(|port| BalancerPort {
        name: port.name.clone(),
        protocol: port.protocol.clone(),
        app_protocol: port.app_protocol.clone(),
        port: port.port,
        target_port: json!(port.node_port),
    });
    let first_families = || {
        if dual {
            Vec::new()
        } else {
            asked.ip_families.clone()
        }
    };
    // The traffic policy stays Cluster: under Local, no backend would count as local to a
    // management node.
    let spec = BalancerSpec {
        r#type: "LoadBalancer".into(),
        selector: None,
        ports: ports.collect(),
        ip_family_policy: if dual {
            "PreferDualStack"
        } else {
            "SingleStack"
        }
        .into(),
        // The server fills these in from the policy, and the first can never change.
        ip_families: existing
            .map_or_else(first_families, |existing| existing.spec.ip_families.clone()),
        load_balancer_source_ranges: asked.load_balancer_source_ranges.clone(),
        session_affinity: asked.session_affinity.clone(),
    };
    Balancer {
        metadata,
        spec,
        status: existing
            .map(|existing| existing.status.clone())
            .unwrap_or_default(),
    }
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub metadata: Marks,
    address_type: String,
    #[serde(deserialize_with = "or_default")]
    endpoints: Vec<Backend>,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<SlicePort>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct Backend {
    addresses: Vec<String>,
    conditions: Readiness,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
struct SlicePort {
    name: String,
    protocol: String,
    port: u16,
}

impl Projection for Slice {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        indexes(self)
    }
}

impl Mirrored for Slice {
    fn marks(&self) -> &Marks {
        &self.metadata
    }
}

impl Managed for Slice {
    const KIND: &'static str = "EndpointSlice";
}

/// Addresses, and whether each is ready.
pub type Backends = BTreeMap<IpAddr, bool>;

pub fn family(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

/// The wanted slices by name. A backend stays in the slice that it is in, so one change rewrites
/// one slice.
pub fn slices(
    subject: &Subject,
    request: &Request,
    mut backends: Backends,
    existing: &BTreeMap<&str, &Slice>,
) -> BTreeMap<String, Slice> {
    let service = subject.key();
    let empty = |address_type: &str, old: Option<&Slice>| {
        let mut metadata = subject.mark(old.map(|old| &old.metadata));
        metadata
            .labels
            .insert(SERVICE_NAME.into(), service.name().into());
        metadata.labels.insert(
            "endpointslice.kubernetes.io/managed-by".into(),
            "clusterhub.dev".into(),
        );
        let port = |port: &super::workload::Port| SlicePort {
            name: port.name.clone(),
            protocol: port.protocol.clone(),
            port: port.node_port,
        };
        Slice {
            metadata,
            address_type: address_type.into(),
            endpoints: Vec::new(),
            ports: request.spec.ports.iter().map(port).collect(),
        }
    };
    let backend = |(address, ready): (IpAddr, bool)| Backend {
        addresses: vec![address.to_string()],
        conditions: Readiness { ready: Some(ready) },
    };
    let mut wanted = BTreeMap::new();
    for (name, old) in existing {
        let mut endpoints = Vec::new();
        for placed in old.endpoints.iter().take(SLICE_SIZE) {
            let address = placed
                .addresses
                .first()
                .and_then(|address| address.parse().ok());
            if let Some(staying) = address.and_then(|address| backends.remove_entry(&address)) {
                endpoints.push(backend(staying));
            }
        }
        wanted.insert(
            (*name).to_owned(),
            Slice {
                endpoints,
                ..empty(&old.address_type, Some(old))
            },
        );
    }
    // By family, the number of the first slice that may have room.
    let mut first_with_room: BTreeMap<&str, usize> = BTreeMap::new();
    for (address, ready) in backends {
        let family = family(address);
        let number = first_with_room.entry(family).or_default();
        loop {
            let name = format!("{}-{}-{number}", service.name(), family.to_lowercase());
            let slice = wanted.entry(name).or_insert_with(|| empty(family, None));
            if slice.endpoints.len() < SLICE_SIZE {
                slice.endpoints.push(backend((address, ready)));
                break;
            }
            *number += 1;
        }
    }
    wanted.retain(|_, slice| !slice.endpoints.is_empty());
    wanted
}

#[cfg(test)]
mod tests;
