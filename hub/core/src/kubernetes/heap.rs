//! Estimates the memory that a projection holds, for the cache budget.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::metadata::{Labels, Meta};

/// A string's slot in its collection, plus the allocator's smallest size. For short strings that is
/// many times their JSON.
const OVERHEAD_OF_A_TEXT: usize = 56;

pub fn of_texts<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> usize {
    let bytes = |text: T| text.as_ref().len() + OVERHEAD_OF_A_TEXT;
    texts.into_iter().map(bytes).sum()
}

pub fn of_labels(labels: &Labels) -> usize {
    of_texts(labels.keys().chain(labels.values()))
}

pub fn of_meta(meta: &Meta) -> usize {
    of_labels(&meta.labels) + of_labels(&meta.annotations) + of_texts(&meta.finalizers)
}

pub fn of_selector(selector: &LabelSelector) -> usize {
    let expressions = selector.match_expressions.iter().flatten();
    let texts =
        expressions.flat_map(|one| one.values.iter().flatten().chain([&one.key, &one.operator]));
    selector.match_labels.as_ref().map_or(0, of_labels) + of_texts(texts)
}
