//! Shares the memory for caches among clusters, and among namespaces.
//!
//! A cluster may hold half as much as is still free, and a namespace four times as much. So the
//! largest is the first that cannot grow, a new one finds room, and no cache is ever evicted. Each
//! projection estimates its own memory. A list counts while it arrives, and is credited with the
//! cache that it replaces, so a cluster that fits can always be listed again.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use crate::Error;

/// How many times what is still free a namespace may hold. Alone, that is four fifths.
const NAMESPACE_SHARE: usize = 4;
/// The same for a change to an existing object, so that a full namespace can still be served.
const NAMESPACE_SHARE_FOR_CHANGES: usize = 8;

/// Memory that several trackers, and their program, share. Clones share one budget.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Ledger>);

struct Ledger {
    limit: usize,
    used: AtomicUsize,
    /// The sum of each namespace's charges.
    namespaces: Mutex<HashMap<String, Weak<AtomicUsize>>>,
}

/// An amount of memory that counts against a [`MemoryBudget`] until this is dropped.
pub struct Charge {
    ledger: Arc<Ledger>,
    of_namespace: Arc<AtomicUsize>,
    /// The sum of all charges of the same cluster, if this is one of them.
    of_cluster: Option<Arc<AtomicUsize>>,
    bytes: AtomicUsize,
}

/// Why more memory is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// For something new.
    Addition,
    /// For a new state of something that is there.
    Change,
}

impl Default for MemoryBudget {
    /// Without a limit.
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl MemoryBudget {
    /// A budget of this many bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Ledger {
            limit,
            used: AtomicUsize::new(0),
            namespaces: Mutex::default(),
        }))
    }

    /// An empty charge to a namespace.
    #[cfg_attr(not(feature = "hub"), doc(hidden))]
    pub fn charge(&self, namespace: &str) -> Charge {
        let mut namespaces = self.0.namespaces.lock();
        let known = namespaces.get(namespace).and_then(Weak::upgrade);
        let of_namespace = known.unwrap_or_else(|| {
            if namespaces.len() == namespaces.capacity() {
                namespaces.retain(|_, sum| sum.strong_count() > 0);
            }
            let sum = Arc::default();
            namespaces.insert(namespace.into(), Arc::downgrade(&sum));
            sum
        });
        Charge {
            ledger: self.0.clone(),
            of_namespace,
            of_cluster: None,
            bytes: AtomicUsize::new(0),
        }
    }

    pub(crate) fn charge_cluster(&self, namespace: &str, of_cluster: &Arc<AtomicUsize>) -> Charge {
        let mut charge = self.charge(namespace);
        charge.of_cluster = Some(of_cluster.clone());
        charge
    }
}

impl Charge {
    /// An empty charge of the same cluster.
    pub(crate) fn another(&self) -> Self {
        Self {
            ledger: self.ledger.clone(),
            of_namespace: self.of_namespace.clone(),
            of_cluster: self.of_cluster.clone(),
            bytes: AtomicUsize::new(0),
        }
    }

    /// Sets the amount, whether or not there is room. Calls for one charge must not overlap.
    pub fn set(&self, bytes: usize) {
        let before = self.bytes.swap(bytes, Relaxed);
        let sums = [&self.ledger.used, &*self.of_namespace];
        for sum in sums.into_iter().chain(self.of_cluster.as_deref()) {
            if bytes > before {
                sum.fetch_add(bytes - before, Relaxed);
            } else if bytes < before {
                sum.fetch_sub(before - bytes, Relaxed);
            }
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Checks that its namespace, and its cluster if it has one, may hold this much more.
    pub fn has_room_for(&self, more: usize, growth: Growth) -> Result<(), Error> {
        self.check(growth, |sum| sum + more)
    }

    /// Checks that this charge may replace one that is still counted. A charge that is no larger
    /// than the old one is always allowed.
    pub(crate) fn may_replace(&self, old: &Self) -> Result<(), Error> {
        if self.bytes() <= old.bytes() {
            return Ok(());
        }
        self.check(Growth::Addition, |sum| sum.saturating_sub(old.bytes()))
    }

    /// `adjust` gives what a sum would be after the change.
    fn check(&self, growth: Growth, adjust: impl Fn(usize) -> usize) -> Result<(), Error> {
        let after = |sum: &AtomicUsize| adjust(sum.load(Relaxed));
        let free = self.ledger.limit.saturating_sub(after(&self.ledger.used));
        let share = match growth {
            Growth::Addition => NAMESPACE_SHARE,
            Growth::Change => NAMESPACE_SHARE_FOR_CHANGES,
        };
        let cluster = self.of_cluster.as_deref().map_or(0, after);
        if cluster > free / 2 || after(&self.of_namespace) > free.saturating_mul(share) {
            return Err(Error::OverBudget(self.ledger.limit));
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
    fn greedy(budget: &MemoryBudget) -> Charge {
        let charge = budget.charge_cluster("", &Arc::default());
        while charge.has_room_for(1, Growth::Addition).is_ok() {
            charge.set(charge.bytes() + 1);
        }
        charge
    }

    #[test]
    fn each_greedy_cluster_gets_a_third_of_what_it_finds() {
        let budget = MemoryBudget::new(2700);
        let clusters = [(); 3].map(|()| greedy(&budget));
        let held = clusters.each_ref().map(|one| one.bytes());
        assert_eq!(held, [900, 600, 400]);
        drop(clusters);
        assert_eq!(budget.0.used.load(Relaxed), 0);
    }

    #[test]
    fn a_cluster_can_be_listed_again_at_its_size_though_others_have_grown() {
        let budget = MemoryBudget::new(2700);
        let [first, _second] = [(); 2].map(|()| greedy(&budget));
        let list = first.another();
        list.set(first.bytes());
        assert!(list.may_replace(&first).is_ok());
        list.set(first.bytes() + 1);
        assert!(list.may_replace(&first).is_err());
    }

    #[test]
    fn the_largest_cluster_is_the_first_that_cannot_grow() {
        let budget = MemoryBudget::new(1000);
        let [large, small] = [300, 110].map(|bytes| {
            let charge = budget.charge_cluster("", &Arc::default());
            charge.set(bytes);
            charge
        });
        assert!(large.another().has_room_for(1, Growth::Addition).is_err());
        assert!(small.another().has_room_for(100, Growth::Addition).is_ok());
    }

    #[test]
    fn many_clusters_of_one_namespace_leave_a_fifth_to_the_others() {
        let budget = MemoryBudget::new(10_000);
        let clusters = [(); 30].map(|()| greedy(&budget));
        assert_eq!(budget.0.used.load(Relaxed), 8000);
        assert!(clusters[29].has_room_for(100, Growth::Change).is_ok());
        let newcomer = budget.charge("other");
        assert!(newcomer.has_room_for(1600, Growth::Addition).is_ok());
    }
}
