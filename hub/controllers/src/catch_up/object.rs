//! A Kustomization, a HelmRelease or an Application, as far as catching up needs it.

use std::marker::PhantomData;

use cluster_tracker::{Index, IndexEntry, ObjectKey, Projection, Source};
use clusterhub_core::kubernetes::{Meta, conditions::clip, heap};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

/// Annotation: the end of the last outage after which the hub has asked for another try.
pub const CAUGHT_UP: &str = "clusterhub.dev/caught-up";
/// About what a name and its index entry take.
const NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Kind {
    Kustomization,
    HelmRelease,
    Application,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GitOpsObject {
    /// None if it acts on the management cluster itself.
    pub target: Option<Target>,
    /// False if it is suspended, synced only by hand, or being deleted.
    pub is_automatic: bool,
    /// Whether its controller has been asked for something, and has not finished.
    pub is_busy: bool,
    pub is_ready: bool,
    pub created: Timestamp,
    pub caught_up: Option<Timestamp>,
    /// The first is the one to show.
    pub failures: Vec<Failure>,
    /// The objects of the same kind for which it is waiting.
    pub awaited: Vec<ObjectKey>,
}

/// How an object names its cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// Flux names a Secret, and perhaps a key other than the usual ones.
    Secret {
        secret: ObjectKey,
        key: Option<String>,
    },
    /// Argo CD names one of the destinations of a cluster Secret.
    Destination(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub at: Timestamp,
    pub reason: String,
    pub message: String,
    /// None if it must not be tried again.
    pub remedy: Option<Remedy>,
    /// Whether it happened in a step that calls the cluster.
    pub involves_the_cluster: bool,
}

/// What makes a controller try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    /// Ask for a reconcile or a refresh.
    Ask,
    /// Also make the controller forget the failure, which it would not repeat otherwise.
    Reset,
}

impl GitOpsObject {
    pub fn new(metadata: &Meta) -> Self {
        let mark = metadata.annotation(CAUGHT_UP);
        Self {
            is_automatic: !metadata.is_deleting(),
            created: metadata.creation_timestamp.unwrap_or_default(),
            caught_up: mark.and_then(|mark| mark.parse().ok()),
            ..Self::default()
        }
    }
}

impl Target {
    pub fn index_value(&self) -> String {
        match self {
            Self::Secret { secret, .. } => secret.to_string(),
            Self::Destination(destination) => destination.clone(),
        }
    }
}

impl Failure {
    /// One that is only shown.
    pub fn new(at: Option<Timestamp>, reason: &str, message: &str) -> Self {
        Self {
            at: at.unwrap_or_default(),
            reason: clip(reason),
            message: clip(message),
            remedy: None,
            involves_the_cluster: false,
        }
    }
}

/// A status condition of Flux or Argo CD.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RawCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

/// One controller's objects, and how to ask it for another try.
pub trait Tool: Send + Sync + 'static {
    const KIND: Kind;
    const RECONCILER: &'static str;
    type Raw: DeserializeOwned + Into<GitOpsObject>;

    /// Where to find the kind, newest version first.
    fn sources(namespace: &str) -> [Source; 2];
    /// The merge patch that asks for another try.
    fn request(remedy: Remedy, now: Timestamp) -> serde_json::Value;
}

/// A [`GitOpsObject`] in the cache of its kind.
pub struct Stored<T> {
    pub object: GitOpsObject,
    tool: PhantomData<T>,
}

impl<T: Tool> Stored<T> {
    /// By [`Target::index_value`].
    pub const BY_TARGET: Index<Self> = Index::new("target");
    /// By `NAMESPACE/NAME` of each object for which it is waiting.
    pub const BY_AWAITED: Index<Self> = Index::new("awaited");
}

impl<T> PartialEq for Stored<T> {
    fn eq(&self, other: &Self) -> bool {
        self.object == other.object
    }
}

impl<'de, T: Tool> Deserialize<'de> for Stored<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self {
            object: T::Raw::deserialize(input)?.into(),
            tool: PhantomData,
        })
    }
}

impl<T: Tool> Projection for Stored<T> {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        let target = self.object.target.iter();
        let awaited = self.object.awaited.iter();
        target
            .map(|target| Self::BY_TARGET.entry(target.index_value()))
            .chain(awaited.map(|key| Self::BY_AWAITED.entry(key.to_string())))
            .collect()
    }

    fn heap_bytes(&self) -> Option<usize> {
        let messages = self.object.failures.iter().map(|failure| &failure.message);
        let names = self.object.awaited.len() + 1;
        Some(heap::of_texts(messages) + names * NAME_BYTES)
    }
}
