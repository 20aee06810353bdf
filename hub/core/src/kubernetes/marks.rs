//! The labels and annotations that say what the hub owns. They are stored in users' clusters: never
//! rename one.

use cluster_tracker::ClusterId;

/// Label: the hub's name.
pub const HUB: &str = "clusterhub.dev/hub";
/// Label: the registration's name, shortened to fit.
pub const CLUSTER: &str = "clusterhub.dev/cluster";
/// Annotation: `HUB/NAMESPACE/NAME` of the registration, then `/SET` for a ManifestSet's objects.
pub const OWNER: &str = "clusterhub.dev/owner";
/// Annotation on a ManifestSet or a joined WorkloadCluster: the ID that a restore keeps.
pub const ID: &str = "clusterhub.dev/id";

pub fn owner(hub: &str, id: &ClusterId) -> String {
    format!("{hub}/{}/{}", id.namespace(), id.name())
}

pub fn sha256(bytes: &[u8]) -> aws_lc_rs::digest::Digest {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes)
}

/// The first `length` hex digits of the SHA-256.
pub fn digest(bytes: impl AsRef<[u8]>, length: usize) -> String {
    hex::encode(sha256(bytes.as_ref()))[..length].into()
}

/// Whether the text can name a WorkloadCluster.
pub fn is_object_name(text: &str) -> bool {
    let word = |word: &str| {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !word.is_empty() && word.chars().all(allowed) && word.trim_matches('-') == word
    };
    text.len() <= 253 && text.split('.').all(word)
}

/// As much of the text as reads well in a name: up to `length` lower-case letters, digits and inner
/// dashes.
pub fn slug(text: &str, length: usize) -> String {
    let safe = text.chars().map(|c| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    });
    safe.take(length)
        .collect::<String>()
        .trim_matches('-')
        .into()
}

/// The text itself if it is a name short enough for a label value, else a unique substitute.
pub fn label_value(text: &str) -> String {
    if text.len() <= 63 && is_object_name(text) {
        return text.into();
    }
    format!("{}-{}", slug(text, 46), digest(text, 16))
        .trim_start_matches('-')
        .into()
}
