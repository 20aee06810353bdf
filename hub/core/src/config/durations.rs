//! Durations as people write them, in flags and in custom resources.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_hours(24 * 365);
const NOT_A_DURATION: &str = "must be a time such as 500ms or 1m30s";

/// A flag may also have days and spelt-out units, such as `2days`.
pub fn from_flag(text: &str) -> Result<Duration, &'static str> {
    in_range(humantime::parse_duration(text.trim()).map_err(|_| NOT_A_DURATION)?)
}

/// A field of a custom resource is a Go duration. The error names the field and its value.
pub fn from_field(field: &str, text: &str) -> Result<Duration, String> {
    let duration = match text.parse::<kube::core::Duration>() {
        Ok(parsed) if !parsed.is_negative() => in_range(parsed.into()),
        _ => Err(NOT_A_DURATION),
    };
    duration.map_err(|problem| format!("{field} is {text:?}, but {problem}"))
}

fn in_range(duration: Duration) -> Result<Duration, &'static str> {
    if !(SHORTEST..=LONGEST).contains(&duration) {
        return Err("must be between 1ms and a year");
    }
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_field_that_cannot_be_used_is_named_with_its_value() {
        for text in ["8761h", "0.5ms", "999999999999999h", "-1s", "1d", ""] {
            let problem = from_field("spec.x", text).unwrap_err();
            assert!(
                problem.starts_with(&format!("spec.x is {text:?}, but must")),
                "{problem}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 5000,
            ..ProptestConfig::default()
        })]

        /// The first release read fields as it read flags. The pattern is the one that the CRDs
        /// admit.
        #[test]
        fn a_field_keeps_the_value_that_the_first_release_gave_it(
            text in r"([0-9]{1,4}(\.[0-9]{1,3})?(ms|s|m|h)){1,3}",
        ) {
            if let Ok(released) = from_flag(&text) {
                let now = from_field("field", &text).unwrap();
                prop_assert!(now.abs_diff(released) < Duration::from_micros(1), "{now:?}");
            }
        }
    }
}
