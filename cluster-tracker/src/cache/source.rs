//! Which objects a cache holds, and the URLs that lead to them.

use std::{collections::BTreeMap, fmt, sync::Arc};

use bytes::Bytes;
use http::{Method, Request, header};
use kube::core::{Selector, SelectorExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Error, id::printable};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b':');

/// An object's namespace and name. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display, derive_more::Debug)]
#[debug("{self}")]
#[display("{}", printable(_0.trim_start_matches('/')))]
pub struct ObjectKey(Arc<str>);

impl ObjectKey {
    /// The namespace is empty for a cluster-scoped object.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub(super) fn lowest() -> Self {
        Self("".into())
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }
}

/// Which objects to watch.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    api_version: String,
    plural: String,
    namespace: String,
    labels: Selector,
    name: Option<String>,
    metadata_only: bool,
    pub(super) need: Need,
}

/// Which trouble with a source makes its cluster `Degraded`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    #[default]
    None,
    IfAllowed,
    Always,
}

impl Source {
    /// All objects of a resource, such as `("apps/v1", "deployments")`.
    pub fn new(api_version: &str, plural: &str) -> Self {
        Self {
            api_version: api_version.into(),
            plural: plural.into(),
            namespace: String::new(),
            labels: Selector::default(),
            name: None,
            metadata_only: false,
            need: Need::Always,
        }
    }

    /// All objects of a kube resource type.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&K::api_version(&()), &K::plural(&()))
    }

    /// Only those in one namespace; empty means all.
    #[must_use]
    pub fn within(self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self
        }
    }

    /// Only those with matching labels.
    #[must_use]
    pub fn labelled(self, labels: impl Into<Selector>) -> Self {
        Self {
            labels: labels.into(),
            ..self
        }
    }

    /// Only those of one name.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Has the server send nothing but `metadata`.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }

    /// Trouble with this kind, such as its absence, does not make the cluster `Degraded`.
    #[must_use]
    pub fn optional(self) -> Self {
        Self {
            need: Need::None,
            ..self
        }
    }

    /// The lack of the right to list this kind does not make the cluster `Degraded`, though other
    /// trouble does.
    #[must_use]
    pub fn if_allowed(self) -> Self {
        Self {
            need: Need::IfAllowed,
            ..self
        }
    }

    /// Such as `apps/v1`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// Such as `deployments`.
    pub fn plural(&self) -> &str {
        &self.plural
    }

    /// The URL path of one object, or of its namespace's collection if the key has no name.
    pub fn path(&self, key: &ObjectKey) -> String {
        let root = if self.api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let mut segments: Vec<&str> = [root]
            .into_iter()
            .chain(self.api_version.splitn(2, '/'))
            .collect();
        if !key.namespace().is_empty() {
            segments.extend(["namespaces", key.namespace()]);
        }
        segments.extend(
            [&self.plural, key.name()]
                .into_iter()
                .filter(|segment| !segment.is_empty()),
        );
        let encode = |segment| match segment {
            // A proxy would resolve these. Escaped twice, they name no object.
            "." | ".." => format!("/{}", "%252E".repeat(segment.len())),
            _ => format!("/{}", utf8_percent_encode(segment, SEGMENT)),
        };
        segments.into_iter().map(encode).collect()
    }

    pub(super) fn same_objects(&self, other: &Self) -> bool {
        *self
            == Self {
                need: self.need,
                ..other.clone()
            }
    }

    pub(super) fn includes(&self, key: &ObjectKey, labels: &BTreeMap<String, String>) -> bool {
        (self.namespace.is_empty() || self.namespace == key.namespace())
            && self.name.as_ref().is_none_or(|name| name == key.name())
            && self.labels.matches(labels)
    }

    /// A list or watch request.
    pub(super) fn request(&self, parameters: &[(&str, &str)]) -> Result<Request<Bytes>, Error> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(parameters);
        if !self.labels.selects_all() {
            query.append_pair("labelSelector", &self.labels.to_string());
        }
        if let Some(name) = &self.name {
            let name = name
                .replace('\\', r"\\")
                .replace(',', r"\,")
                .replace('=', r"\=");
            query.append_pair("fieldSelector", &format!("metadata.name={name}"));
        }
        let uri = format!(
            "{}?{}",
            self.path(&ObjectKey::new(&self.namespace, "")),
            query.finish()
        );
        let kind = if parameters.iter().any(|(name, _)| *name == "watch") {
            ""
        } else {
            "List"
        };
        Ok(Request::builder()
            .method(Method::GET)
            .uri(uri)
            .header(header::ACCEPT, self.accept(kind))
            .body(Bytes::new())?)
    }

    /// The `Accept` header for an object, or with the suffix `List` for a list.
    pub(super) fn accept(&self, suffix: &str) -> String {
        if !self.metadata_only {
            return "application/json".into();
        }
        let metadata = format!("as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1");
        format!("application/json;{metadata},application/json")
    }
}

impl fmt::Display for Source {
    /// As kubectl names it: `nodes`, `deployments.apps`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.api_version.split_once('/') {
            Some((group, _)) => write!(f, "{}.{group}", self.plural),
            None => f.write_str(&self.plural),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_path_segment() {
        let path = |name| Source::new("apps/v1", "deployments").path(&ObjectKey::new("a", name));
        assert_eq!(
            path("../secrets/x?y"),
            "/apis/apps/v1/namespaces/a/deployments/..%2Fsecrets%2Fx%3Fy"
        );
        assert_eq!(
            path(".."),
            "/apis/apps/v1/namespaces/a/deployments/%252E%252E"
        );
    }
}
