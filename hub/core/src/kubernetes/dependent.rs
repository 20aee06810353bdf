//! The marks on a Secret or ConfigMap that is deleted with a WorkloadCluster or a ManifestSet.
//!
//! An owner reference would do that too, but it names a UID. After a restore that keeps it, the
//! garbage collector would delete every credential and every revision at once.

use serde_json::{Value, json};

use super::backup;

/// The label has the owner's kind, and the annotation its name.
pub const BELONGS_TO: &str = "clusterhub.dev/belongs-to";
/// Annotation on a Secret that `register` or `join` has written: its WorkloadCluster's name.
pub const WRITTEN_FOR: &str = "clusterhub.dev/written-for";
/// How the name of the Secret that `register` writes ends.
pub const REGISTER_SUFFIX: &str = "credentials";
/// The same for `join`.
pub const JOIN_SUFFIX: &str = "join";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum OwnerKind {
    WorkloadCluster,
    ManifestSet,
}

impl OwnerKind {
    pub const ALL: [Self; 2] = [Self::WorkloadCluster, Self::ManifestSet];

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Adds the marks to an object or to a merge patch.
    pub fn mark(self, object: &mut Value, owner: &str) {
        let metadata = &mut object["metadata"];
        metadata["labels"][BELONGS_TO] = json!(self.as_str());
        metadata["labels"][backup::MOVE] = json!("");
        metadata["annotations"][BELONGS_TO] = json!(owner);
    }
}
