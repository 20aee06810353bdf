//! Calico's objects, and how it derives a HostEndpoint from a Node.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cluster_tracker::{Index, IndexEntry, Projection};
use clusterhub_core::kubernetes::{
    Labels, Marks, Meta, NodeAddresses, converge::Managed, heap, marks, or_default,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const SUFFIX: &str = "-auto-hep";
/// Calico deletes every endpoint with its own value here while its auto-creation is off.
const CREATED_BY: &str = "projectcalico.org/created-by";
/// Where Calico's client keeps the real labels and annotations of what it stores in
/// `crd.projectcalico.org`.
const WRAPPED_METADATA: &str = "projectcalico.org/metadata";
const ADDRESS_ANNOTATIONS: [&str; 7] = [
    "IPv4Address",
    "IPv6Address",
    "IPv4IPIPTunnelAddr",
    "IPv4VXLANTunnelAddr",
    "IPv6VXLANTunnelAddr",
    "IPv4WireguardInterfaceAddr",
    "IPv6WireguardInterfaceAddr",
];

pub fn endpoint_name(node: &str) -> String {
    let name = format!("{node}{SUFFIX}");
    if name.len() <= 253 {
        return name;
    }
    URL_SAFE_NO_PAD
        .encode(marks::sha256(name.as_bytes()))
        .replace(['-', '_'], "")
        .to_lowercase()
        + SUFFIX
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "RawNode")]
pub struct Node {
    name: String,
    labels: Labels,
    addresses: Vec<IpAddr>,
}

#[derive(Deserialize)]
struct RawNode {
    metadata: Meta,
    #[serde(default)]
    status: NodeAddresses,
}

#[derive(Deserialize)]
struct Interface {
    #[serde(default, deserialize_with = "or_default")]
    addresses: Vec<String>,
}

impl From<RawNode> for Node {
    fn from(RawNode { metadata, status }: RawNode) -> Self {
        let calico = |name: &str| {
            metadata
                .annotation(&format!("projectcalico.org/{name}"))
                .unwrap_or_default()
        };
        let interfaces: Vec<Interface> =
            serde_json::from_str(calico("Interfaces")).unwrap_or_default();
        let listed = (ADDRESS_ANNOTATIONS.into_iter().map(calico))
            .chain(status.of_type("InternalIP"))
            .chain(
                interfaces
                    .iter()
                    .flat_map(|interface| interface.addresses.iter().map(String::as_str)),
            );
        let mut seen = std::collections::HashSet::new();
        let mut addresses = Vec::new();
        for text in listed {
            let without_prefix_length = text.split('/').next().unwrap_or_default();
            if let Ok(address) = without_prefix_length.parse()
                && seen.insert(address)
            {
                addresses.push(address);
            }
        }
        let mut labels: Labels = serde_json::from_str(calico("labels")).unwrap_or_default();
        labels.extend(metadata.labels);
        // A Node must not be able to put anyone's ownership mark on its endpoint.
        labels.retain(|key, _| key != CREATED_BY && !key.starts_with("clusterhub.dev/"));
        Self {
            name: metadata.name,
            labels,
            addresses,
        }
    }
}

impl Node {
    pub const BY_ENDPOINT: Index<Self> = Index::new("endpoint");
}

impl Projection for Node {
    fn heap_bytes(&self) -> Option<usize> {
        Some(self.name.len() + heap::of_labels(&self.labels) + size_of_val(&*self.addresses))
    }

    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        vec![Self::BY_ENDPOINT.entry(endpoint_name(&self.name))]
    }
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Endpoint {
    metadata: Marks,
    pub spec: Spec,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node: String,
    interface_name: String,
    #[serde(rename = "expectedIPs", deserialize_with = "or_default")]
    expected_ips: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    profiles: Vec<String>,
}

impl Projection for Endpoint {
    fn heap_bytes(&self) -> Option<usize> {
        let Self { metadata, spec } = self;
        let marks = heap::of_labels(&metadata.labels) + heap::of_labels(&metadata.annotations);
        let lists = heap::of_texts(spec.expected_ips.iter().chain(&spec.profiles));
        Some(marks + lists + heap::of_texts([&spec.node, &spec.interface_name]))
    }
}

impl Managed for Endpoint {
    const KIND: &'static str = "HostEndpoint";
}

impl Endpoint {
    /// `existing` keeps the annotations that others put on it.
    pub fn of(node: &Node, hub: &str, owner: &str, existing: Option<&Self>) -> Self {
        let annotations = existing
            .map(|existing| existing.metadata.annotations.clone())
            .unwrap_or_default();
        let mut metadata = Marks {
            labels: node.labels.clone(),
            annotations,
        };
        metadata.labels.insert(marks::HUB.into(), hub.into());
        metadata
            .annotations
            .insert(marks::OWNER.into(), owner.into());
        let spec = Spec {
            node: node.name.clone(),
            interface_name: "*".into(),
            expected_ips: node.addresses.iter().map(IpAddr::to_string).collect(),
            profiles: vec!["projectcalico-default-allow".into()],
        };
        Self { metadata, spec }
    }

    /// The endpoint as Calico reads it.
    pub fn unwrapped(&self) -> Self {
        let mut endpoint = self.clone();
        let wrapped = endpoint.metadata.annotations.remove(WRAPPED_METADATA);
        let real: Marks = wrapped
            .and_then(|json| serde_json::from_str(&json).ok())
            .unwrap_or_default();
        endpoint.metadata.labels.extend(real.labels);
        endpoint.metadata.annotations.extend(real.annotations);
        endpoint
    }

    pub fn belongs_to(&self, owner: &str) -> bool {
        self.metadata.owner() == Some(owner) && !self.metadata.labels.contains_key(CREATED_BY)
    }
}

/// Calico's KubeControllersConfiguration.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Configuration {
    pub auto_create: bool,
}

impl From<Value> for Configuration {
    fn from(object: Value) -> Self {
        // The variable, which the controller reports in its status, overrides the spec.
        let variable = object.pointer("/status/environmentVars/AUTO_HOST_ENDPOINTS");
        let setting = variable.or(object.pointer("/spec/controllers/node/hostEndpoint/autoCreate"));
        Self {
            auto_create: setting
                .and_then(Value::as_str)
                .is_some_and(|value| value.eq_ignore_ascii_case("enabled")),
        }
    }
}

impl Projection for Configuration {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_names_are_hashed_as_calico_does() {
        assert_eq!(
            endpoint_name(&"a".repeat(244)),
            format!("{}-auto-hep", "a".repeat(244))
        );
        assert_eq!(
            endpoint_name(&"a".repeat(245)),
            "1potisfi0yhllercvrn7uhsf5oclgfbk6tc67himady-auto-hep"
        );
    }

    #[test]
    fn labels_and_addresses_follow_calicos_order() {
        let node: Node = serde_json::from_value(json!({
            "metadata": {
                "name": "n",
                "labels": {
                    "zone": "node",
                    CREATED_BY: "calico-kube-controllers",
                    marks::HUB: "other",
                },
                "annotations": {
                    "projectcalico.org/labels": r#"{"zone": "calico", "rack": "1"}"#,
                    "projectcalico.org/IPv4VXLANTunnelAddr": "192.0.2.3",
                    "projectcalico.org/IPv4Address": "192.0.2.9/24",
                    "projectcalico.org/IPv6Address": "nonsense",
                    "projectcalico.org/Interfaces":
                        r#"[{"name": "eth1", "addresses": ["2001:db8::1"]}]"#,
                },
            },
            "status": {
                "addresses": [
                    {"type": "ExternalIP", "address": "192.0.2.200"},
                    {"type": "InternalIP", "address": "192.0.2.9"},
                    {"type": "InternalIP", "address": "192.0.2.1"},
                ],
            },
        }))
        .unwrap();
        let endpoint = json!(Endpoint::of(&node, "hub", "hub/a/b", None));
        assert_eq!(
            endpoint["spec"]["expectedIPs"],
            json!(["192.0.2.9", "192.0.2.3", "192.0.2.1", "2001:db8::1"])
        );
        assert_eq!(
            endpoint["metadata"]["labels"],
            json!({"zone": "node", "rack": "1", marks::HUB: "hub"})
        );
    }
}
