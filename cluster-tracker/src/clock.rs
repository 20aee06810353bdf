//! The clock that dates verdicts.

use std::sync::OnceLock;

use jiff::Timestamp;

static CLOCK: OnceLock<fn() -> Timestamp> = OnceLock::new();

/// Dates the verdicts of every tracker by this clock, in place of the system's. Only the first call
/// has an effect.
pub fn use_clock(clock: fn() -> Timestamp) {
    CLOCK.get_or_init(|| clock);
}

pub(crate) fn now() -> Timestamp {
    CLOCK.get().map_or_else(Timestamp::now, |clock| clock())
}
