//! Decides when a token is renewed, and whether that is soon enough. The time is passed in.

use std::{ops::Range, time::Duration};

use clusterhub_core::kubernetes::token::TokenClaims;
use jiff::Timestamp;

/// A token is renewed after a tenth of its life. The rest is left for an outage.
const PARTS: i32 = 10;

/// The time between two renewals.
pub fn period(claims: &TokenClaims) -> Duration {
    (claims.life() / PARTS).unsigned_abs()
}

/// The wait is never more than one period, even if the cluster's clock is ahead.
pub fn time_to_renewal(claims: &TokenClaims, now: Timestamp) -> Duration {
    let left = claims.after_one_part_in(PARTS).duration_since(now);
    Duration::try_from(left)
        .unwrap_or_default()
        .min(period(claims))
}

/// The end of the first planned downtime after which the token may have expired.
pub fn outlasting(
    claims: &TokenClaims,
    planned: &[Range<Timestamp>],
    is_available: bool,
    now: Timestamp,
) -> Option<Timestamp> {
    let least_left = claims.life() - claims.life() / PARTS;
    let outlasts = |downtime: &&Range<Timestamp>| {
        let is_renewed_before = is_available || downtime.start > now;
        let is_covered_by_renewal =
            is_renewed_before && downtime.end.duration_since(downtime.start.max(now)) <= least_left;
        downtime.end > claims.expires && !is_covered_by_renewal
    };
    planned.iter().find(outlasts).map(|downtime| downtime.end)
}

#[cfg(test)]
mod tests {
    use cluster_tracker::ObjectKey;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A token that is valid from second 1,000 to second 2,000.
    fn claims() -> TokenClaims {
        TokenClaims {
            account: ObjectKey::new("n", "a"),
            account_uid: String::new(),
            issued: at(1000),
            expires: at(2000),
        }
    }

    #[test]
    fn a_token_is_due_after_a_tenth_of_its_life_whatever_the_clocks_say() {
        let waits = [0, 1040, 1100, 5000].map(|now| time_to_renewal(&claims(), at(now)).as_secs());
        assert_eq!(waits, [100, 60, 0, 0]);
    }

    #[test]
    fn downtime_is_too_long_only_if_no_renewal_before_it_can_cover_it() {
        let warns = |start, end, is_available, now| {
            outlasting(&claims(), &[at(start)..at(end)], is_available, at(now)).is_some()
        };
        assert!(!warns(1000, 2000, false, 1050), "the token covers it");
        assert!(!warns(3000, 3900, true, 1050), "a later one will");
        assert!(warns(3000, 3901, true, 1050));
        assert!(
            warns(1000, 2001, false, 1900),
            "it is off, so there is no later one"
        );
        assert!(!warns(1000, 2001, true, 1900));
    }
}
