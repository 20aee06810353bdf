//! Decides what a failed list or watch means: for the cache's state, and for the next attempt.

use std::time::Duration;

use super::CacheState;
use crate::{Error, Settings, pacing::Backoff};

/// Errors that may pass by themselves show in the cache's state only after this many in a row.
const TOLERATED_FAILURES: u32 = 2;

/// The state to show after this many failures in a row. None while the cache is merely stale.
pub(super) fn lasting_state(error: &Error, failures: u32) -> Option<CacheState> {
    match (error, error.code()) {
        (_, Some(403)) => Some(CacheState::Forbidden(format!(
            "{error}; grant list and watch"
        ))),
        (_, Some(404)) => Some(CacheState::Absent),
        (Error::TooLarge { .. } | Error::OverBudget(_), _) => {
            Some(CacheState::Failed(error.to_string()))
        }
        _ if failures > TOLERATED_FAILURES => Some(CacheState::Failed(error.to_string())),
        _ => None,
    }
}

/// How long to wait before the next attempt.
pub(super) fn pause_after(
    failures: u32,
    lasting: Option<&CacheState>,
    settings: &Settings,
) -> Duration {
    let attempt = match lasting {
        None if failures == 1 => return Duration::ZERO,
        // Most absent kinds stay so, and a fleet would ask for each several times in its first
        // minute.
        Some(CacheState::Absent) => u32::MAX,
        _ => failures - 1,
    };
    Backoff::new(settings.backoff_initial, settings.backoff_max * 4)
        .jittered(attempt, fastrand::f64())
}

/// Whether the cache must list again after this error, and not resume its watch. As in client-go,
/// that holds for any error that the server reports, since some servers, such as Calico's, report a
/// version that is too old with no code. Only a 401 or a 429 says nothing about the version.
pub(super) fn calls_for_a_list(error: &Error) -> bool {
    match error {
        Error::Api(status) => !matches!(status.code, 401 | 429),
        Error::TooLarge { .. }
        | Error::OverBudget(_)
        | Error::InvalidRequest(_)
        | Error::UnexpectedJson { .. }
        | Error::InvalidResponse(_) => true,
        _ => false,
    }
}

/// Whether a list timed out in the server, in a proxy in front of it, or here.
pub(super) fn is_cut_off(error: &Error) -> bool {
    match error {
        // The server also answers 504 to a version that it has not reached.
        Error::Api(status) => status.code == 504 && !status.message.contains("resource version"),
        Error::Connection { .. } | Error::Timeout(_) => true,
        _ => false,
    }
}
