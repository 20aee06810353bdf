//! Lists and lengths of time in messages.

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

/// Such as `3m12s` or `2d23h`.
pub fn length(seconds: i64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..172_800 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_length_of_days_keeps_its_hours() {
        assert_eq!(super::length(71 * 3600 + 1800), "2d23h");
    }
}
