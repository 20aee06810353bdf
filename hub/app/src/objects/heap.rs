//! Estimates the memory that a projection holds, for the cache budget.

use super::common::Labels;

/// A text's place in its collection, and the least that the allocator hands out. For short texts
/// that is many times their JSON.
const OVERHEAD_OF_A_TEXT: usize = 56;

pub fn of_texts<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> usize {
    let bytes = |text: T| text.as_ref().len() + OVERHEAD_OF_A_TEXT;
    texts.into_iter().map(bytes).sum()
}

pub fn of_labels(labels: &Labels) -> usize {
    of_texts(labels.keys().chain(labels.values()))
}
