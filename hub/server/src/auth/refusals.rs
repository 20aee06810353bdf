//! The rights that one caller was refused while listing the fleet. The time is passed in, and there
//! is no I/O.
//!
//! Kubernetes cannot say in which namespaces a user has a right, so a list needs a review for each
//! namespace. For a caller with many refusals, old refusals are reused and checked again in the
//! background. An old permission is never reused in that way.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use clusterhub_core::config::timings::timings;
use tokio::time::Instant;

use super::right::Right;

/// This many reviews are quick enough to wait for.
const FEW: usize = 32;

#[derive(Default)]
pub struct Refusals {
    refused: HashMap<Arc<Right>, RefusalState>,
    due: VecDeque<Arc<Right>>,
    has_rechecker: bool,
}

#[derive(Clone, Copy)]
enum RefusalState {
    Given(Instant),
    Due,
}

impl Refusals {
    /// Whether the right counts as refused without a review. An old refusal is queued to be checked
    /// again.
    pub fn covers(&mut self, right: &Right, now: Instant) -> bool {
        if self.refused.len() <= FEW {
            return false;
        }
        let Some((right, refusal)) = self.refused.get_key_value(right) else {
            return false;
        };
        if matches!(refusal, RefusalState::Given(at) if now - *at >= timings().access_refused) {
            let right = right.clone();
            self.refused.insert(right.clone(), RefusalState::Due);
            self.due.push_back(right);
        }
        true
    }

    pub fn record(&mut self, right: &Right, allowed: bool, now: Instant) {
        if allowed {
            self.refused.remove(right);
        } else {
            self.refused
                .insert(Arc::new(right.clone()), RefusalState::Given(now));
        }
    }

    /// Returns true if the caller must start a task that works through [`Self::next_due`].
    pub fn claim_rechecking(&mut self) -> bool {
        let is_needed = !self.due.is_empty() && !self.has_rechecker;
        self.has_rechecker |= is_needed;
        is_needed
    }

    /// The next refusal to check again. The task must end when this returns none.
    pub fn next_due(&mut self) -> Option<Arc<Right>> {
        let next = self.due.pop_front();
        self.has_rechecker = next.is_some();
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn right(number: usize) -> Right {
        Right::List {
            namespace: number.to_string(),
        }
    }

    fn refused(count: usize, now: Instant) -> Refusals {
        let mut refusals = Refusals::default();
        for number in 0..count {
            refusals.record(&right(number), false, now);
        }
        refusals
    }

    #[test]
    fn a_caller_with_few_refusals_waits_for_new_answers() {
        let now = Instant::now();
        assert!(!refused(FEW, now).covers(&right(0), now + timings().access_refused));
    }

    #[test]
    fn an_old_refusal_is_served_and_checked_again_once() {
        let now = Instant::now();
        let mut refusals = refused(100, now);
        assert!(refusals.covers(&right(0), now) && !refusals.covers(&right(100), now));
        assert!(!refusals.claim_rechecking());

        let later = now + timings().access_refused;
        assert!(refusals.covers(&right(0), later) && refusals.claim_rechecking());
        assert!(refusals.covers(&right(0), later) && !refusals.claim_rechecking());
        assert!(refusals.next_due().as_deref() == Some(&right(0)));
        refusals.record(&right(0), true, later);
        assert!(refusals.next_due().is_none() && !refusals.covers(&right(0), later));

        assert!(refusals.covers(&right(1), later) && refusals.claim_rechecking());
    }
}
