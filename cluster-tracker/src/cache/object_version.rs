//! Reads an object's name, UID and resourceVersion from its JSON, without decoding the rest.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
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

#[derive(Default)]
struct Identity<'a> {
    namespace: Cow<'a, str>,
    name: Cow<'a, str>,
    uid: Cow<'a, str>,
    resource_version: Cow<'a, str>,
    /// Whether all that the object says of these has been read.
    is_complete: bool,
}

/// serde borrows a `Cow` from the input only as a field.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads an object only as far as its metadata, which comes before the bulk.
struct Head<'a, 'de>(&'a mut Identity<'de>);

impl<'de> Visitor<'de> for Head<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(Text(name)) = members.next_key()? {
            if name == "metadata" {
                return members.next_value_seed(Metadata(self.0));
            }
            members.next_value::<IgnoredAny>()?;
        }
        Err(de::Error::missing_field("metadata"))
    }
}

/// Reads the metadata, and stops at `managedFields` if the identity came before them. They can be
/// a third of the object.
struct Metadata<'a, 'de>(&'a mut Identity<'de>);

impl<'de> DeserializeSeed<'de> for Metadata<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Metadata<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object's metadata")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let identity = self.0;
        while let Some(Text(name)) = members.next_key()? {
            // A server writes the namespace before the resourceVersion, in each of its two orders.
            let is_known = [&identity.name, &identity.uid, &identity.resource_version]
                .iter()
                .all(|text| !text.is_empty());
            let field = match &*name {
                "namespace" => &mut identity.namespace,
                "name" => &mut identity.name,
                "uid" => &mut identity.uid,
                "resourceVersion" => &mut identity.resource_version,
                "managedFields" if is_known => break,
                _ => {
                    members.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            *field = members.next_value::<Text>()?.0;
        }
        identity.is_complete = true;
        Ok(())
    }
}

impl ObjectVersion {
    /// Also gives the resourceVersion as text. The name is empty for a bookmark or a list.
    pub fn read(json: &[u8]) -> Result<(Self, Cow<'_, str>), Error> {
        let mut metadata = Identity::default();
        // Decoding fails at the unread rest, which matters only if the metadata was not reached.
        let rest = serde_json::Deserializer::from_slice(json).deserialize_map(Head(&mut metadata));
        if !metadata.is_complete {
            rest?;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_identity_is_read_on_either_side_of_the_managed_fields() {
        let identity = r#""name":"a","namespace":"n","resourceVersion":"7","uid":"u""#;
        for metadata in [
            format!(r#"{identity},"managedFields":[{{"name":"x"}}]"#),
            format!(r#""managedFields":[{{"name":"x"}}],{identity}"#),
        ] {
            let json = format!(r#"{{"kind":"K","metadata":{{{metadata}}},"spec":{{}}}}"#);
            let (object, _) = ObjectVersion::read(json.as_bytes()).unwrap();
            let read = (object.key, &*object.uid, object.version);
            assert_eq!(read, (ObjectKey::new("n", "a"), "u", 7));
        }
    }

    #[test]
    fn metadata_that_is_cut_off_is_refused() {
        assert!(ObjectVersion::read(br#"{"metadata":{"name":"a","uid":"#).is_err());
    }
}
