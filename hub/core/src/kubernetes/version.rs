//! Kubernetes versions, as people ask for them.

/// Whole parts are compared, so `1.3` does not match `v1.34.3`.
pub fn is_of_version(version: Option<&str>, wanted: &str) -> bool {
    let wanted = wanted.trim().trim_start_matches(['v', 'V']);
    let rest = version.and_then(|version| version.trim_start_matches('v').strip_prefix(wanted));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-', '+']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_parts_match() {
        let matches = |wanted| is_of_version(Some("v1.34.3+k3s1"), wanted);
        assert!(
            ["1.34", "V1.34.3", " v1.34.3+k3s1"]
                .into_iter()
                .all(matches)
        );
        assert!(!["1.3", "34", "1.34.30"].into_iter().any(matches));
    }
}
