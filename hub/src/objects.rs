//! Pieces that projections of Kubernetes objects have in common.

use std::{collections::BTreeMap, sync::Arc};

use cluster_tracker::{Cache, CacheState, Projection, Source};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};

pub type Labels = BTreeMap<String, String>;

/// Go writes `null` for many empty lists and maps.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// The metadata that people and controllers set.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub namespace: String,
    pub name: String,
    pub generation: i64,
    #[serde(deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(deserialize_with = "annotations")]
    pub annotations: Labels,
    #[serde(deserialize_with = "or_default")]
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<jiff::Timestamp>,
}

/// Leaves out kubectl's copy of the whole object, which for a Secret holds its data.
fn annotations<'de, D: Deserializer<'de>>(input: D) -> Result<Labels, D::Error> {
    let mut annotations: Labels = or_default(input)?;
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    Ok(annotations)
}

impl Meta {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// The labels and annotations of an object that the hub writes.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Marks {
    #[serde(deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(deserialize_with = "annotations")]
    pub annotations: Labels,
}

impl Marks {
    pub fn owner(&self) -> Option<&str> {
        self.annotations
            .get(crate::marks::OWNER)
            .map(String::as_str)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeAddresses {
    pub addresses: Vec<NodeAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    r#type: String,
    address: String,
}

impl NodeAddresses {
    pub fn of_type(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.addresses
            .iter()
            .filter(move |entry| entry.r#type == kind)
            .map(|entry| entry.address.as_str())
    }
}

/// An object of which only the metadata matters.
#[derive(PartialEq, Deserialize)]
pub struct MetaOnly {
    pub metadata: Meta,
}

impl Projection for MetaOnly {}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.r#type == kind && condition.status == "True")
}

type Open<P> = Box<dyn Fn(Source) -> Cache<P> + Send + Sync>;

/// A kind that a server may serve under either of two API versions. The second is watched only while the first
/// is absent.
pub struct Versioned<P> {
    preferred: Cache<P>,
    fallback: Mutex<Option<Cache<P>>>,
    fallback_source: Source,
    open: Open<P>,
}

impl<P: Projection> Versioned<P> {
    /// When a cache's state changes, the handler given by `open` must bring every key back: a list's changes arrive
    /// while [`Self::current`] still gives the other version.
    pub fn new(
        sources: [Source; 2],
        open: impl Fn(Source) -> Cache<P> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let [preferred, fallback_source] = sources;
        Arc::new(Self {
            preferred: open(preferred),
            fallback: Mutex::default(),
            fallback_source,
            open: Box::new(open),
        })
    }

    /// May start a watch, so call it from a reconcile and never from a handler.
    pub fn current(&self) -> Cache<P> {
        let mut fallback = self.fallback.lock();
        if self.preferred.state() == CacheState::Absent {
            return fallback
                .get_or_insert_with(|| (self.open)(self.fallback_source.clone()))
                .clone();
        }
        *fallback = None;
        self.preferred.clone()
    }
}

/// The merge patch that turns one map into another.
pub fn map_patch(old: &Labels, new: &Labels) -> BTreeMap<String, Option<String>> {
    let removed = old.keys().map(|key| (key.clone(), None));
    removed
        .chain(
            new.iter()
                .map(|(key, value)| (key.clone(), Some(value.clone()))),
        )
        .collect()
}
