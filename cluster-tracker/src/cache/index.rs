//! Index names that the compiler checks.

use std::marker::PhantomData;

/// Names one index of the projection `P`. As a constant it cannot be misspelt, or asked of another
/// projection's cache.
///
/// ```
/// use cluster_tracker::{Cache, Index, IndexEntry, Projection};
///
/// #[derive(PartialEq, serde::Deserialize)]
/// struct Secret {
///     r#type: String,
/// }
///
/// const BY_TYPE: Index<Secret> = Index::new("type");
///
/// impl Projection for Secret {
///     fn indexes(&self) -> Vec<IndexEntry<Self>> {
///         vec![BY_TYPE.entry(&self.r#type)]
///     }
/// }
///
/// fn certificates(secrets: &Cache<Secret>) -> usize {
///     secrets.find(BY_TYPE, "kubernetes.io/tls").len()
/// }
/// ```
pub struct Index<P> {
    pub(super) name: &'static str,
    projection: PhantomData<fn(&P)>,
}

/// One value under which an index has an object. [`Index::entry`] makes it.
pub struct IndexEntry<P> {
    pub(super) index: Index<P>,
    pub(super) value: String,
}

impl<P> Index<P> {
    /// The name must differ from those of the projection's other indexes.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            projection: PhantomData,
        }
    }

    /// What [`Projection::indexes`](super::Projection::indexes) returns for an object to be found
    /// under this value.
    pub fn entry(self, value: impl Into<String>) -> IndexEntry<P> {
        IndexEntry {
            index: self,
            value: value.into(),
        }
    }
}

impl<P> Clone for Index<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for Index<P> {}
