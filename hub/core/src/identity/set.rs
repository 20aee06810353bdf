//! A ManifestSet is the same for as long as its ID is. A stamp says how recent its revision is.
//!
//! Both are annotations, so that every kind of restore brings them back together with the set.

use std::str::FromStr;

use clusterhub_api::ManifestSetStatus;
use jiff::Timestamp;

use crate::kubernetes::{Meta, marks};

/// Annotation on a ManifestSet: a [`Stamp`].
pub const STAMP: &str = "clusterhub.dev/revision";
/// The prefix of the ID of a set that 21ea79c or earlier delivered.
const UPGRADED: &str = "upgraded-";

/// None until the leader has given the set an ID.
pub fn id(set: &Meta) -> Option<&str> {
    set.annotation(marks::ID)
}

/// The ID for a set that lacks the annotation. The set's present UID serves as the random part.
pub fn new_id(status: &ManifestSetStatus, uid: &str) -> String {
    match (&status.id, &status.revision) {
        (Some(lost), _) => lost.clone(),
        (None, Some(_)) => format!("{UPGRADED}{uid}"),
        (None, None) => uid.into(),
    }
}

/// Whether this set wrote an inventory of its name, and not an earlier set of that name. An
/// inventory of version 1 names no `writer`.
pub fn has_written(id: &str, writer: Option<&str>) -> bool {
    writer.map_or(id.starts_with(UPGRADED), |writer| writer == id)
}

/// One occasion on which a set took a revision.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{revision}.{sequence}")]
pub struct Stamp {
    pub revision: String,
    /// Larger for each occasion. The number follows the clock, in milliseconds, so that an occasion
    /// after a restore is also later than those that the backup lacks.
    pub sequence: i64,
}

impl Stamp {
    pub fn of(set: &Meta) -> Option<Self> {
        set.annotation(STAMP)?.parse().ok()
    }

    /// The stamp of a set that has this revision now: `last`, if that is of the same revision.
    pub fn after(last: Option<Self>, revision: &str, now: Timestamp) -> Self {
        match last {
            Some(last) if last.revision == revision => last,
            _ => Self {
                revision: revision.into(),
                sequence: last
                    .map_or(0, |last| last.sequence.saturating_add(1))
                    .max(now.as_millisecond()),
            },
        }
    }
}

impl FromStr for Stamp {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (revision, sequence) = text.split_once('.').ok_or(())?;
        Ok(Self {
            revision: revision.into(),
            sequence: sequence.parse().map_err(drop)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_grows_with_each_revision_even_if_the_clock_was_set_back() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let first = Stamp::after(None, "a", at(5));
        assert_eq!(first.to_string(), "a.5000");
        assert_eq!(Stamp::after(Some(first.clone()), "a", at(9)), first);
        assert_eq!(Stamp::after(Some(first), "b", at(1)).sequence, 5001);
    }

    #[test]
    fn only_an_upgraded_set_has_written_an_inventory_that_names_nobody() {
        assert!(has_written("upgraded-1", None));
        assert!(!has_written("1", None));
        assert!(!has_written("upgraded-1", Some("2")));
    }
}
