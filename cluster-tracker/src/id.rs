//! Names for clusters, and serial numbers that tell a thing from its predecessor.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

/// Names a cluster within a [`Tracker`](crate::Tracker). Cheap to clone; sorts by namespace, then
/// name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
#[display("{}/{}", printable(self.namespace()), printable(self.name()))]
pub struct ClusterId(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Parts {
    namespace: Box<str>,
    name: Box<str>,
}

impl ClusterId {
    /// Both parts may be any text.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(Arc::new(Parts {
            namespace: namespace.into(),
            name: name.into(),
        }))
    }

    /// The namespace of the registration.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// The name of the registration.
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

/// Replicas of different releases hash this text to share out clusters, so it can never change.
/// A number that this process gives out once, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(u64);

impl Serial {
    pub fn next() -> Self {
        static ISSUED: AtomicU64 = AtomicU64::new(0);
        Self(ISSUED.fetch_add(1, Relaxed))
    }
}

/// Untrusted text made fit for a log line or a status: one line, no terminal escapes, bounded.
pub(crate) fn printable(text: &str) -> String {
    const START: usize = 320;
    const END: usize = 177;
    let text = text.trim();
    let start_ends = text.char_indices().nth(START);
    let end_starts = text.char_indices().nth_back(END - 1);
    let short = match (start_ends, end_starts) {
        // An API server quotes the value first, however long, and then says what is wrong with it.
        (Some((cut, _)), Some((resume, _))) if cut + 3 < resume => {
            format!("{}...{}", &text[..cut], &text[resume..])
        }
        _ => text.into(),
    };
    short.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_loses_its_middle_and_keeps_its_cause() {
        let short = printable(&format!("Job x: {}: field is immutable", "é\n".repeat(900)));
        assert_eq!(short.chars().count(), 500);
        assert!(short.starts_with("Job x: é é") && short.ends_with(": field is immutable"));
    }

    #[test]
    fn the_text_of_an_id_is_as_released() {
        assert_eq!(
            ClusterId::new("edge", "store-17").to_string(),
            "edge/store-17"
        );
        assert_eq!(ClusterId::new(" a", "b/c\nd ").to_string(), "a/b/c d");
        assert_eq!(ClusterId::new("", &"x".repeat(600)).to_string().len(), 501);
    }
}
