//! Durations as people write them.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration)
            if (Duration::from_millis(1)..=Duration::from_hours(24 * 365)).contains(&duration) =>
        {
            Ok(duration)
        }
        Ok(_) => Err("must be between 1ms and a year".into()),
        Err(_) => Err("must be a time such as 500ms or 1m30s".into()),
    }
}
