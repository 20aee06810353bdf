//! Checks that nothing which the hub and its agents put out holds a panic or a credential.

use testbed::process::Process;

use super::world::TOKEN_PREFIX;

pub fn assert_is_clean(text: &str) {
    assert!(!text.contains("panicked at"), "a panic is in the output");
    assert!(
        !text.contains(TOKEN_PREFIX),
        "a credential is in the output"
    );
}

/// Reads a line at a time, since the trace log of an hour is large.
pub fn assert_log_is_clean(process: &Process) {
    for line in process.log_lines() {
        assert_is_clean(&line);
    }
}
