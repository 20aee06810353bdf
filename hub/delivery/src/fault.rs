//! What went wrong in a delivery, and whether that says anything about the set.

use cluster_tracker::Error;

/// An API server answers 500 both to a manifest that does not fit its schema and to these.
const PASSING_SERVER_ERRORS: [&str; 3] =
    ["failed calling webhook", "etcdserver:", "deadline exceeded"];

/// From the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The problem may end by itself, so it halts no rollout.
    Transient,
    Conflict,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
}

#[derive(Debug)]
pub enum Fault {
    Problem(Problem),
    /// Says nothing about the set: the cluster has gone, or this replica may not write.
    Interrupted(Error),
}

impl Severity {
    /// None if the error is an interruption.
    pub fn of(error: &Error) -> Option<Self> {
        match error {
            Error::Timeout(_) => Some(Self::Transient),
            Error::Api(status) => {
                let says = |words: &&str| status.message.contains(words);
                let may_pass = match status.code {
                    500 => {
                        status.reason == "ServerTimeout" || PASSING_SERVER_ERRORS.iter().any(says)
                    }
                    401 | 409 => true,
                    403 => status
                        .details
                        .iter()
                        .flat_map(|details| &details.causes)
                        .any(|cause| cause.reason == "NamespaceTerminating"),
                    _ => error.is_transient(),
                };
                Some(if may_pass {
                    Self::Transient
                } else {
                    Self::Failed
                })
            }
            Error::InvalidRequest(_)
            | Error::UnexpectedJson { .. }
            | Error::InvalidResponse(_)
            | Error::TooLarge { .. } => Some(Self::Failed),
            _ => None,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match Severity::of(&error) {
            Some(severity) => Self::new(severity, error.to_string()),
            None => Self::Interrupted(error),
        }
    }
}

impl Fault {
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self::Problem(Problem {
            severity,
            message: message.into(),
        })
    }

    /// For a request to an API group. A 503 is how a dead aggregated API answers, and it does not
    /// say which.
    pub fn of_api(error: Error, api_version: &str) -> Self {
        match api_version.split_once('/') {
            Some((group, version)) if error.code() == Some(503) => Self::new(
                Severity::Transient,
                format!(
                    "the API group {group} is unavailable ({error}); check the APIService \
                     {version}.{group}"
                ),
            ),
            _ => error.into(),
        }
    }

    pub fn still_being_deleted() -> Self {
        Self::new(Severity::Transient, "is still being deleted")
    }

    pub fn another_cluster() -> Self {
        let message =
            "is left as it is, since the registration leads to another cluster than before";
        Self::new(Severity::Conflict, message)
    }

    pub fn would_lose(fields: &str) -> Self {
        let message = format!(
            "exists, and adopting it would change or remove {fields}; put its values into the \
             manifest, or set spec.adopt to Always"
        );
        Self::new(Severity::Conflict, message)
    }

    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        match self {
            Self::Problem(Problem { severity, message }) => {
                Self::new(severity, format!("{subject}: {message}"))
            }
            interrupted @ Self::Interrupted(_) => interrupted,
        }
    }
}
