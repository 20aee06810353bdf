//! What load balancers need to know of a workload cluster. A change to any other field causes no
//! reconcile.

use std::{collections::BTreeMap, net::IpAddr};

use cluster_tracker::{Index, IndexEntry, Projection};
use clusterhub_core::kubernetes::{
    Labels, Meta, NodeAddresses, ObservedCondition, heap, is_true, or_default,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const CLASS: &str = "clusterhub.dev/hub";
/// The older way to give source ranges. As with cloud providers, the field overrides it.
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";

#[derive(PartialEq, Deserialize)]
#[serde(from = "RawService")]
pub struct Service {
    /// None unless the Service asks for one of our load balancers.
    pub request: Option<Box<Request>>,
}

#[derive(Clone, Copy, PartialEq, strum::AsRefStr)]
pub enum TrafficPolicy {
    Cluster,
    Local,
}

#[derive(PartialEq)]
pub struct Request {
    pub annotations: Labels,
    pub spec: Spec,
    pub ingress: Vec<Value>,
}

#[derive(Deserialize)]
struct RawService {
    metadata: Meta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: ServiceStatus,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    r#type: String,
    load_balancer_class: String,
    external_traffic_policy: String,
    pub ports: Vec<Port>,
    pub ip_families: Vec<String>,
    pub load_balancer_source_ranges: Vec<String>,
    pub session_affinity: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub protocol: String,
    pub app_protocol: Option<String>,
    pub port: u16,
    pub node_port: u16,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    pub load_balancer: Ingress,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Ingress {
    pub ingress: Vec<Value>,
}

impl From<RawService> for Service {
    fn from(
        RawService {
            metadata,
            mut spec,
            status,
        }: RawService,
    ) -> Self {
        let ours = spec.r#type == "LoadBalancer"
            && spec.load_balancer_class == CLASS
            && !metadata.is_deleting();
        if !ours {
            return Self { request: None };
        }
        if spec.load_balancer_source_ranges.is_empty()
            && let Some(ranges) = metadata.annotation(SOURCE_RANGES)
            && !ranges.trim().is_empty()
        {
            // An invalid range makes the management cluster refuse the load balancer.
            spec.load_balancer_source_ranges =
                ranges.split(',').map(|range| range.trim().into()).collect();
        }
        let request = Request {
            annotations: metadata.annotations,
            spec,
            ingress: status.load_balancer.ingress,
        };
        Self {
            request: Some(Box::new(request)),
        }
    }
}

impl Request {
    pub fn is_local(&self) -> bool {
        self.spec.external_traffic_policy == TrafficPolicy::Local.as_ref()
    }
}

impl Service {
    /// By its [`TrafficPolicy`], if it asks for one of our load balancers.
    pub const BY_POLICY: Index<Self> = Index::new("policy");
}

impl Projection for Service {
    fn heap_bytes(&self) -> Option<usize> {
        // A Service that asks for a load balancer keeps much of its JSON.
        self.request.is_none().then_some(0)
    }

    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        let policy = match &self.request {
            None => return Vec::new(),
            Some(request) if request.is_local() => TrafficPolicy::Local,
            Some(_) => TrafficPolicy::Cluster,
        };
        vec![Self::BY_POLICY.entry(policy.as_ref())]
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "RawNode")]
pub struct Node {
    /// None unless the Node may take traffic.
    pub eligible: Option<Eligible>,
}

impl Node {
    pub fn addresses(&self) -> Option<&[IpAddr]> {
        Some(&self.eligible.as_ref()?.addresses)
    }
}

#[derive(PartialEq)]
pub struct Eligible {
    /// Internal ones first.
    pub addresses: Vec<IpAddr>,
    pub ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    metadata: Meta,
    spec: RawNodeSpec,
    status: RawNodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNodeSpec {
    taints: Vec<Taint>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNodeStatus {
    conditions: Vec<ObservedCondition>,
    addresses: Vec<clusterhub_core::kubernetes::NodeAddress>,
}

impl From<RawNode> for Node {
    fn from(
        RawNode {
            metadata,
            spec,
            status,
        }: RawNode,
    ) -> Self {
        // Kubernetes reads the label as a Go boolean, and keeps the node only for a false one.
        let keeps =
            |value: &String| ["0", "f", "F", "false", "False", "FALSE"].contains(&value.as_str());
        let eligible = metadata.labels.get(EXCLUDE_LABEL).is_none_or(keeps)
            && !metadata.is_deleting()
            && spec
                .taints
                .iter()
                .all(|taint| taint.key != AUTOSCALER_TAINT);
        let listed = NodeAddresses {
            addresses: status.addresses,
        };
        let addresses = listed
            .of_type("InternalIP")
            .chain(listed.of_type("ExternalIP"))
            .filter_map(|text| text.parse().ok());
        let node = Eligible {
            addresses: addresses.collect(),
            ready: is_true(&status.conditions, "Ready"),
        };
        Self {
            eligible: eligible.then_some(node),
        }
    }
}

impl Projection for Node {
    fn heap_bytes(&self) -> Option<usize> {
        Some(self.addresses().map_or(0, size_of_val))
    }
}

/// An EndpointSlice, as the nodes that host its endpoints.
#[derive(PartialEq, Deserialize)]
#[serde(from = "RawSlice")]
pub struct Hosts {
    pub namespace: String,
    pub service: String,
    pub family: String,
    /// Whether each has a ready endpoint.
    pub nodes: BTreeMap<String, bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSlice {
    metadata: Meta,
    address_type: String,
    #[serde(deserialize_with = "or_default")]
    endpoints: Vec<RawEndpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawEndpoint {
    node_name: String,
    conditions: Readiness,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Readiness {
    pub ready: Option<bool>,
}

impl From<RawSlice> for Hosts {
    fn from(
        RawSlice {
            mut metadata,
            address_type,
            endpoints,
        }: RawSlice,
    ) -> Self {
        let mut nodes = BTreeMap::new();
        for endpoint in endpoints {
            *nodes.entry(endpoint.node_name).or_default() |=
                endpoint.conditions.ready != Some(false);
        }
        let service = metadata.labels.remove(SERVICE_NAME).unwrap_or_default();
        Self {
            namespace: metadata.namespace,
            service,
            family: address_type,
            nodes,
        }
    }
}

impl Hosts {
    /// By `NAMESPACE/NAME` of its Service.
    pub const BY_SERVICE: Index<Self> = Index::new("service");
}

impl Projection for Hosts {
    fn heap_bytes(&self) -> Option<usize> {
        Some(
            heap::of_texts([&self.namespace, &self.service, &self.family])
                + heap::of_texts(self.nodes.keys()),
        )
    }

    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        vec![Self::BY_SERVICE.entry(format!("{}/{}", self.namespace, self.service))]
    }
}
