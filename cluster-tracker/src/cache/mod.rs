//! Watch caches: one list and watch per source, feeding a store per projection.
//!
//! A cache lists once at `resourceVersion=0`, decoding item by item, and then watches. All readers
//! of a source share the watch, and each stores its own projection. A reader that brings a new
//! projection later causes one more list. An event that leaves a projection equal wakes nobody.
//!
//! A list has no deadline while its bytes keep coming, since a large one on a slow link does arrive.
//! But a server ends any request after 60 s by default. If it cuts a list off, that cache lists in
//! pages from then on. Pages start at a quarter of what arrived, and grow to 500 objects while each
//! takes under a second. Lists and watches yield their thread after each piece that they read, so
//! that a flood delays no other cluster.
//!
//! After a reconnect the watch resumes, once two checks pass. The UID of `kube-system` reveals a
//! replaced cluster, and a `limit=1` list reveals a server whose version is behind the cache's, as
//! after an etcd restore. Either causes a relist, which emits the deletes that the gap hid.

mod failure;
mod index;
mod informer;
mod informers;
mod lister;
mod object_version;
mod reflector;
mod shared_store;
mod source;
mod split;
mod store;
mod tenants;
mod watch_problem;
mod write;

use std::sync::Arc;

pub use index::{Index, IndexEntry};
use informers::InformerHandle;
pub(crate) use informers::Informers;
#[cfg(feature = "hub")]
pub(crate) use lister::list_each;
use serde::de::DeserializeOwned;
pub use source::{ObjectKey, Source};

use crate::Priority;

/// The part of an object that a reader cares about, decoded straight from the object's JSON.
///
/// Only this is stored, and an update that leaves it equal wakes nobody. Be lenient: an object that
/// fails to decode makes the cache [`Incomplete`](CacheState::Incomplete).
///
/// ```
/// #[derive(PartialEq, serde::Deserialize)]
/// struct Placement {
///     spec: Spec,
/// }
///
/// #[derive(PartialEq, serde::Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct Spec {
///     node_name: Option<String>,
/// }
///
/// impl cluster_tracker::Projection for Placement {}
/// ```
pub trait Projection: DeserializeOwned + PartialEq + Send + Sync + 'static {
    /// Decodes one object. Override this if the result depends on the object's kind, which the items
    /// of a list do not name.
    fn decode(json: &[u8], _source: &Source) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    /// The values under which [`Cache::find`] finds this object. [`Index`] has an example.
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        Vec::new()
    }

    /// About how much memory this holds beyond its own size, for the
    /// [cache budget](crate::TrackerOptions::cache_budget). If it does not say, it counts as much
    /// as the object's JSON.
    fn heap_bytes(&self) -> Option<usize> {
        None
    }
}

/// Whether a cache is current. In every state it keeps the objects that it last had.
#[derive(Clone, Debug, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[non_exhaustive]
pub enum CacheState {
    /// The first list has not arrived.
    #[default]
    Syncing,
    /// Complete, and following the server.
    Synced,
    /// Complete, but cut off from the server.
    Stale,
    /// Following the server, but an object cannot be decoded.
    Incomplete(String),
    /// The credentials may not list or watch this kind.
    Forbidden(String),
    /// The server does not have this kind.
    Absent,
    /// Listing or watching keeps failing, or a size limit is passed.
    Failed(String),
}

impl CacheState {
    /// Whether an object's absence from the cache means anything. If not, delete nothing on its
    /// evidence.
    pub fn is_synced(&self) -> bool {
        *self == Self::Synced
    }

    /// The variant's name.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// What is wrong, unless it is only a matter of waiting.
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Syncing | Self::Synced | Self::Stale => None,
            Self::Absent => Some("the server does not have this kind; install its CRD"),
            Self::Incomplete(problem) | Self::Forbidden(problem) | Self::Failed(problem) => {
                Some(problem)
            }
        }
    }
}

/// One watch of a cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CacheStatus {
    /// Such as `nodes` or `deployments.apps`.
    pub resource: String,
    /// Whether the cache is current.
    pub state: CacheState,
    /// How many objects the cache holds.
    pub objects: usize,
}

/// What a cache tells its handler.
#[non_exhaustive]
pub enum Event<'a, P> {
    /// An object's projection appeared, changed or went.
    Changed(Change<'a, P>),
    /// The cache entered this state. After a list, this follows the list's changes.
    State(&'a CacheState),
}

/// A change to one object.
#[non_exhaustive]
pub struct Change<'a, P> {
    /// Which object.
    pub key: &'a ObjectKey,
    /// None if it is new.
    pub old: Option<&'a P>,
    /// None if it is gone.
    pub new: Option<&'a P>,
    /// [`Priority::Bulk`] for the first list, else [`Priority::Fresh`].
    pub priority: Priority,
}

type Handler<P> = dyn Fn(Event<'_, P>) + Send + Sync;

/// A cached projection with the identity of its object. Cheap to clone.
#[derive(Debug, derive_more::Deref)]
pub struct Cached<P> {
    key: ObjectKey,
    uid: Arc<str>,
    version: u64,
    #[deref(forward)]
    value: Arc<P>,
}

impl<P> Cached<P> {
    /// The object's namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The object's UID.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The object's resourceVersion, for a precondition. Empty if the server's is not a number.
    pub fn resource_version(&self) -> String {
        if self.version == 0 {
            String::new()
        } else {
            self.version.to_string()
        }
    }
}

impl<P> Clone for Cached<P> {
    fn clone(&self) -> Self {
        Self {
            key: self.key.clone(),
            uid: self.uid.clone(),
            version: self.version,
            value: self.value.clone(),
        }
    }
}

/// A reader of one kind in one cluster, from [`Cluster::watch`](crate::Cluster::watch). Cheap to
/// clone.
///
/// Reads never wait and never ask the server. They see every write made through a `Cache` of the
/// same source as soon as that write returns.
pub struct Cache<P> {
    handle: Arc<InformerHandle>,
    shared_store: Arc<shared_store::SharedStore<P>>,
    /// The store has only a weak reference, so the handler stops being called when the last clone
    /// is dropped.
    handler: Arc<Handler<P>>,
    /// See [`Cache::with_brief_answers`].
    brief_answers: bool,
}

impl<P> Clone for Cache<P> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            shared_store: self.shared_store.clone(),
            handler: self.handler.clone(),
            brief_answers: self.brief_answers,
        }
    }
}

impl<P: Projection> Cache<P> {
    /// Whether the contents are current.
    pub fn state(&self) -> CacheState {
        self.shared_store.contents.read().state.clone()
    }

    /// What is watched.
    pub fn source(&self) -> &Source {
        &self.handle.informer.source
    }

    /// One object.
    pub fn get(&self, key: &ObjectKey) -> Option<Cached<P>> {
        self.shared_store.contents.read().store.get(key)
    }

    /// All objects, sorted by key.
    pub fn all(&self) -> Vec<Cached<P>> {
        self.shared_store.contents.read().store.all()
    }

    /// How many objects [`Self::all`] would give.
    pub fn len(&self) -> usize {
        self.shared_store.contents.read().store.visible_len()
    }

    /// Whether [`Self::all`] would give nothing.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Visits all objects in the order of their keys, without copying any. Updates wait meanwhile,
    /// so be quick, and do not use this cache inside `visit`.
    pub fn for_each(&self, visit: impl FnMut(&ObjectKey, &P)) {
        self.shared_store.contents.read().store.for_each(visit);
    }

    /// The objects that an index has under this value, sorted by key.
    pub fn find(&self, index: Index<P>, value: &str) -> Vec<Cached<P>> {
        self.find_first(index, value, usize::MAX)
    }

    /// The first of those that [`Self::find`] gives, at no cost for the rest.
    #[cfg_attr(not(feature = "hub"), doc(hidden))]
    pub fn find_first(&self, index: Index<P>, value: &str, limit: usize) -> Vec<Cached<P>> {
        let contents = self.shared_store.contents.read();
        contents.store.find(index, value, limit)
    }
}
