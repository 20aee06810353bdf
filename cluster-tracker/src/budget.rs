//! Shares the memory for caches among all clusters.
//!
//! A cluster may hold half as much as is still free. So the largest is the first that cannot grow,
//! a newcomer finds room, and no cache ever has to give up what it has.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::Error;

pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
}

/// What one informer or one list under way takes of the budget, until this is dropped.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    /// The sum of all charges of the same cluster.
    of_cluster: Arc<AtomicUsize>,
    bytes: AtomicUsize,
}

impl Budget {
    pub fn new(limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.unwrap_or(usize::MAX),
            used: AtomicUsize::new(0),
        })
    }
}

impl Charge {
    pub fn new(budget: &Arc<Budget>, of_cluster: &Arc<AtomicUsize>) -> Self {
        Self {
            budget: budget.clone(),
            of_cluster: of_cluster.clone(),
            bytes: AtomicUsize::new(0),
        }
    }

    /// An empty charge of the same cluster.
    pub fn another(&self) -> Self {
        Self::new(&self.budget, &self.of_cluster)
    }

    /// Calls for one charge must not overlap.
    pub fn set(&self, bytes: usize) {
        let before = self.bytes.swap(bytes, Relaxed);
        for sum in [&self.budget.used, &self.of_cluster] {
            if bytes > before {
                sum.fetch_add(bytes - before, Relaxed);
            } else if bytes < before {
                sum.fetch_sub(before - bytes, Relaxed);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Checks that the cluster may hold this much more.
    pub fn has_room_for(&self, more: usize) -> Result<(), Error> {
        self.check(|sum| sum + more)
    }

    /// Checks that this charge may take the place of one that is still counted. No more than that
    /// one is always allowed, even if other clusters have grown since.
    pub fn may_replace(&self, old: &Self) -> Result<(), Error> {
        if self.bytes() <= old.bytes() {
            return Ok(());
        }
        self.check(|sum| sum.saturating_sub(old.bytes()))
    }

    /// `adjust` gives what a sum would be after the change.
    fn check(&self, adjust: impl Fn(usize) -> usize) -> Result<(), Error> {
        let used = adjust(self.budget.used.load(Relaxed));
        let free = self.budget.limit.saturating_sub(used);
        if adjust(self.of_cluster.load(Relaxed)) > free / 2 {
            return Err(Error::OverBudget(self.budget.limit));
        }
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A new cluster that has grown as far as it may.
    fn greedy(budget: &Arc<Budget>) -> Charge {
        let charge = Charge::new(budget, &Arc::default());
        while charge.has_room_for(1).is_ok() {
            charge.set(charge.bytes() + 1);
        }
        charge
    }

    #[test]
    fn each_greedy_cluster_gets_a_third_of_what_it_finds() {
        let budget = Budget::new(Some(2700));
        let clusters = [(); 3].map(|()| greedy(&budget));
        let held = clusters.each_ref().map(|one| one.bytes());
        assert_eq!(held, [900, 600, 400]);
        drop(clusters);
        assert_eq!(budget.used.load(Relaxed), 0);
    }

    #[test]
    fn a_cluster_can_be_listed_again_at_its_size_though_others_have_grown() {
        let budget = Budget::new(Some(2700));
        let [first, _second] = [(); 2].map(|()| greedy(&budget));
        let list = first.another();
        list.set(first.bytes());
        assert!(list.may_replace(&first).is_ok());
        list.set(first.bytes() + 1);
        assert!(list.may_replace(&first).is_err());
    }

    #[test]
    fn the_largest_cluster_is_the_first_that_cannot_grow() {
        let budget = Budget::new(Some(1000));
        let [large, small] = [300, 110].map(|bytes| {
            let charge = Charge::new(&budget, &Arc::default());
            charge.set(bytes);
            charge
        });
        assert!(large.another().has_room_for(1).is_err());
        assert!(small.another().has_room_for(100).is_ok());
    }
}
