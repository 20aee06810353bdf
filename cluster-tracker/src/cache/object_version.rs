//! Reads an object's name, UID and resourceVersion from its JSON, without decoding the rest.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, Visitor},
};

use super::ObjectKey;
use crate::Error;

/// The least that an object counts against the cache limit: about what its bookkeeping takes.
const MIN_WEIGHT: usize = 512;

/// The name, UID and resourceVersion of an object.
#[derive(Clone, Debug)]
pub(super) struct ObjectVersion {
    pub key: ObjectKey,
    pub uid: Arc<str>,
    /// The resourceVersion; 0 where that is not a number, and so has no order.
    pub version: u64,
    pub weight: usize,
}

/// Reads an object only as far as its metadata, which comes before the bulk.
struct Head<'a, 'de>(&'a mut Option<Meta<'de>>);

impl<'de> Visitor<'de> for Head<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(name) = members.next_key::<Cow<str>>()? {
            if name == "metadata" {
                *self.0 = Some(members.next_value()?);
                return Ok(());
            }
            members.next_value::<IgnoredAny>()?;
        }
        Err(de::Error::missing_field("metadata"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta<'a> {
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    resource_version: Cow<'a, str>,
}

impl ObjectVersion {
    /// Also gives the resourceVersion as text. The name is empty for a bookmark or a list.
    pub fn read(json: &[u8]) -> Result<(Self, Cow<'_, str>), Error> {
        let mut found = None;
        // Decoding fails at the unread rest, which matters only if the metadata was not reached.
        let rest = serde_json::Deserializer::from_slice(json).deserialize_map(Head(&mut found));
        if found.is_none() {
            rest?;
        }
        let metadata = found.unwrap_or_default();
        let object = Self {
            key: ObjectKey::new(&metadata.namespace, &metadata.name),
            uid: metadata.uid.into(),
            version: metadata.resource_version.parse().unwrap_or(0),
            weight: json.len().max(MIN_WEIGHT),
        };
        Ok((object, metadata.resource_version))
    }

    pub fn require_name(&self) -> Result<(), Error> {
        if self.key.name().is_empty() {
            return Err(Error::InvalidResponse("an object has no name"));
        }
        Ok(())
    }
}
