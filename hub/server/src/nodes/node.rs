//! What the hub keeps of a Node.
//!
//! Every heartbeat of every Node is decoded here. So this copies no text that it does not keep, and
//! stops before the list of images, which is about half of the object.

use std::{borrow::Cow, fmt};

use cluster_tracker::{Projection, Source};
use clusterhub_core::{
    fleet::view::Capacity,
    kubernetes::{conditions::clip, heap},
};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

use super::quantity::quantity;

const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

#[derive(PartialEq)]
pub struct Node {
    pub ready: bool,
    /// None for a Node that is ready, so that its heartbeats change nothing.
    pub trouble: Option<Box<Trouble>>,
    /// For each of [`PRESSURES`].
    pressures: [bool; 3],
    pub unschedulable: bool,
    pub provider_id: Box<str>,
    pub kubelet_version: Box<str>,
    pub capacity: Capacity,
}

impl Projection for Node {
    /// Unlike `serde_json::from_slice`, this does not insist that all was read.
    fn decode(json: &[u8], _: &Source) -> serde_json::Result<Self> {
        Self::deserialize(&mut serde_json::Deserializer::from_slice(json))
    }

    fn heap_bytes(&self) -> Option<usize> {
        let trouble = self.trouble.as_ref().map_or(0, |trouble| {
            size_of::<Trouble>() + heap::of_texts([&trouble.reason, &trouble.message])
        });
        Some(trouble + heap::of_texts([&self.provider_id, &self.kubelet_version]))
    }
}

impl Node {
    pub fn pressures(&self) -> impl Iterator<Item = &'static str> {
        let all = PRESSURES.into_iter().zip(self.pressures);
        all.filter_map(|(name, holds)| holds.then_some(name))
    }
}

/// Why a Node is not ready.
#[derive(PartialEq)]
pub struct Trouble {
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
}

impl Trouble {
    fn of(ready: Option<&RawCondition>) -> Option<Box<Self>> {
        let trouble = match ready {
            Some(condition) if condition.status == "True" => return None,
            Some(condition) => Self {
                reason: clip(&condition.reason),
                message: clip(&condition.message),
                since: condition
                    .last_transition_time
                    .as_ref()
                    .and_then(|time| time.parse().ok()),
            },
            None => Self {
                reason: "NeverReported".into(),
                message: "its kubelet has not reported a Ready condition".into(),
                since: None,
            },
        };
        Some(Box::new(trouble))
    }
}

/// The parts of a Node that have been read so far.
#[derive(Default)]
struct Parts<'a> {
    spec: Option<RawSpec<'a>>,
    conditions: Option<Vec<RawCondition<'a>>>,
    capacity: Option<RawCapacity<'a>>,
    node_info: Option<RawInfo<'a>>,
}

/// A member of a Node, or of its status.
#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Member {
    Spec,
    Status,
    Conditions,
    Capacity,
    NodeInfo,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec<'a> {
    unschedulable: bool,
    #[serde(borrow, rename = "providerID")]
    provider_id: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawCondition<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(borrow)]
    status: Cow<'a, str>,
    #[serde(borrow)]
    reason: Cow<'a, str>,
    #[serde(borrow)]
    message: Cow<'a, str>,
    last_transition_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCapacity<'a> {
    #[serde(borrow)]
    cpu: Cow<'a, str>,
    #[serde(borrow)]
    memory: Cow<'a, str>,
    #[serde(borrow)]
    pods: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawInfo<'a> {
    #[serde(borrow)]
    kubelet_version: Cow<'a, str>,
}

impl Parts<'_> {
    fn are_complete(&self) -> bool {
        self.spec.is_some()
            && self.conditions.is_some()
            && self.capacity.is_some()
            && self.node_info.is_some()
    }
}

impl<'de> DeserializeSeed<'de> for &mut Parts<'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for &mut Parts<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Node or its status")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while !self.are_complete()
            && let Some(member) = members.next_key()?
        {
            match member {
                Member::Spec => self.spec = members.next_value()?,
                Member::Status => members.next_value_seed(&mut *self)?,
                Member::Conditions => self.conditions = members.next_value()?,
                Member::Capacity => self.capacity = members.next_value()?,
                Member::NodeInfo => self.node_info = members.next_value()?,
                Member::Other => {
                    members.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let mut parts = Parts::default();
        // Decoding fails at the unread rest, which matters only if a part was not reached.
        let rest = (&mut parts).deserialize(input);
        if !parts.are_complete() {
            rest?;
        }
        Ok(parts.into())
    }
}

impl From<Parts<'_>> for Node {
    fn from(parts: Parts) -> Self {
        let spec = parts.spec.unwrap_or_default();
        let conditions = parts.conditions.unwrap_or_default();
        let capacity = parts.capacity.unwrap_or_default();
        let version = parts.node_info.unwrap_or_default().kubelet_version;
        let condition = |kind: &str| conditions.iter().find(|one| one.r#type == kind);
        let trouble = Trouble::of(condition("Ready"));
        Self {
            ready: trouble.is_none(),
            trouble,
            pressures: PRESSURES
                .map(|kind| condition(kind).is_some_and(|one| one.status == "True")),
            unschedulable: spec.unschedulable,
            provider_id: spec.provider_id.into(),
            kubelet_version: version[..version.floor_char_boundary(64)].into(),
            capacity: Capacity {
                cpu_millis: (quantity(&capacity.cpu) * 1e3).round() as u64,
                memory_bytes: quantity(&capacity.memory).round() as u64,
                pods: quantity(&capacity.pods).round() as u64,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEC: &str = r#""spec":{"unschedulable":true}"#;
    const IMAGES: &str = r#""images":[{"names":["a"]}]"#;
    const NEEDED: &str = r#""capacity":{"cpu":"2"},"conditions":[{"type":"Ready","status":"True"}],
        "nodeInfo":{"kubeletVersion":"v1"}"#;

    fn decode(json: &str) -> serde_json::Result<Node> {
        Node::decode(json.as_bytes(), &Source::new("v1", "nodes"))
    }

    #[test]
    fn a_node_is_read_whole_in_any_order() {
        for json in [
            format!(r#"{{{SPEC},"status":{{{NEEDED},{IMAGES}}}}}"#),
            format!(r#"{{{SPEC},"status":{{{IMAGES},{NEEDED}}}}}"#),
            format!(r#"{{"status":{{{NEEDED},{IMAGES}}},{SPEC}}}"#),
        ] {
            let node = decode(&json).unwrap();
            assert!(node.ready && node.unschedulable, "{json}");
            assert_eq!(
                (node.capacity.cpu_millis, &*node.kubelet_version),
                (2000, "v1")
            );
        }
    }

    #[test]
    fn a_part_that_is_absent_is_empty_and_one_that_is_broken_is_an_error() {
        let new = decode(r#"{"spec":{},"status":{"conditions":null}}"#).unwrap();
        assert_eq!(new.trouble.unwrap().reason, "NeverReported");
        assert!(decode(r#"{"spec":{},"status":{"capacity":7}}"#).is_err());
    }
}
