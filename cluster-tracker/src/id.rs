use std::{fmt, sync::Arc};

/// Names a cluster within a [`Tracker`](crate::Tracker). Cheap to clone; sorts by namespace, then name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClusterId(Arc<(Box<str>, Box<str>)>);

impl ClusterId {
    /// Both parts may be any text.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(Arc::new((namespace.into(), name.into())))
    }

    /// The namespace of the registration.
    pub fn namespace(&self) -> &str {
        &self.0.0
    }

    /// The name of the registration.
    pub fn name(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}",
            printable(self.namespace()),
            printable(self.name())
        )
    }
}

/// Untrusted text made fit for a log line or a status: one line, no terminal escapes, bounded.
pub(crate) fn printable(text: &str) -> String {
    text.trim()
        .chars()
        .take(500)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
