//! Reads an API server's refusal of one object.

use cluster_tracker::Error;
use clusterhub_manifests::Manifest;
use kube::core::response::StatusCause;

use crate::fault::{Fault, Severity};

/// Annotation: `true` lets the hub delete the object and create it again, if a change needs that.
pub const RECREATE: &str = "clusterhub.dev/recreate";

/// The API has no code for an immutable field, only these ways to say it.
const IMMUTABLE: [&str; 7] = [
    "immutable",
    "cannot change",
    "cannot be changed",
    "may not change",
    "may not be changed",
    "may not be updated",
    "updates to",
];

pub enum ApplyError {
    /// Nothing is wrong with the manifest but that it changes these fields.
    Immutable(String),
    Other(Fault),
}

impl ApplyError {
    pub fn of(error: Error, manifest: &Manifest) -> Self {
        let Error::Api(status) = &error else {
            return Self::Other(error.into());
        };
        let causes = status
            .details
            .as_ref()
            .map_or(&[][..], |details| &details.causes);
        if causes.iter().any(|cause| cause.field == "metadata.uid") {
            return Self::Other(Fault::new(Severity::Transient, "it was replaced meanwhile"));
        }
        let immutable: Vec<String> = causes.iter().filter_map(immutable_field).collect();
        if status.code == 422 && !immutable.is_empty() && immutable.len() == causes.len() {
            return Self::Immutable(immutable.join("; "));
        }
        if !manifest.secret || status.code == 503 {
            return Self::Other(Fault::of_api(error, &manifest.api_version));
        }
        // The server quotes the invalid values, which may be secret, so only their fields are
        // named.
        let fields: Vec<&str> = causes.iter().map(|cause| cause.field.as_str()).collect();
        let message = format!(
            "HTTP {} {} {}",
            status.code,
            status.reason,
            fields.join(", ")
        );
        let severity = Severity::of(&error).unwrap_or(Severity::Failed);
        Self::Other(Fault::new(severity, message.trim()))
    }
}

impl From<ApplyError> for Fault {
    fn from(refusal: ApplyError) -> Self {
        match refusal {
            ApplyError::Immutable(cause) => Self::new(
                Severity::Failed,
                format!(
                    "{cause}; to have it deleted and created again, annotate its manifest \
                     {RECREATE}: \"true\""
                ),
            ),
            ApplyError::Other(fault) => fault,
        }
    }
}

/// The field and the server's own words, without the value that it quotes.
fn immutable_field(cause: &StatusCause) -> Option<String> {
    let words = match cause.message.strip_prefix("Forbidden: ") {
        // A diff may follow.
        Some(rest) => rest.lines().next()?,
        None => cause.message.rsplit(": ").next()?,
    };
    let is_immutable = IMMUTABLE.iter().any(|phrase| words.contains(phrase));
    is_immutable.then(|| format!("{}: {words}", cause.field))
}
