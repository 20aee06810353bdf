//! Estimates the memory that a projection holds, for the cache budget.

use super::common::Labels;

/// A text's place in its collection, and the least that the allocator hands out. For short texts
/// that is many times their JSON.
const OVERHEAD_OF_A_TEXT: usize = 56;

pub fn of_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    let bytes = |text: &String| text.len() + OVERHEAD_OF_A_TEXT;
    texts.into_iter().map(bytes).sum()
}

pub fn of_labels(labels: &Labels) -> usize {
    of_texts(labels.keys().chain(labels.values()))
}
