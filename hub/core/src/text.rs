//! Lists in messages.

/// How many things a message or a status names.
pub const NAMED_AT_MOST: usize = 5;

pub fn some_of(names: &[&str]) -> String {
    let (shown, rest) = names.split_at(names.len().min(NAMED_AT_MOST));
    if rest.is_empty() {
        shown.join(", ")
    } else {
        format!("{} and {} more", shown.join(", "), rest.len())
    }
}

/// Such as `1 cluster` or `3 clusters`.
pub fn count_of(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}
