//! Shares the gateway's open requests among users and clusters.
//!
//! A user or a cluster may hold only fewer requests than are still free. So one greedy user or
//! stalled cluster gets half, the next a quarter, and a newcomer always finds room.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use cluster_tracker::ClusterId;
use parking_lot::Mutex;

pub struct Limits {
    in_all: usize,
    for_a_cluster: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    in_all: usize,
    by_user: HashMap<Arc<str>, usize>,
    by_cluster: HashMap<ClusterId, usize>,
    by_both: HashMap<(Arc<str>, ClusterId), usize>,
}

/// One open request, until it is dropped.
pub struct Slot {
    limits: Arc<Limits>,
    holder: (Arc<str>, ClusterId),
}

impl Limits {
    pub fn new(in_all: usize, for_a_cluster: usize) -> Arc<Self> {
        Arc::new(Self {
            in_all,
            for_a_cluster,
            held: Mutex::default(),
        })
    }

    pub fn take(self: &Arc<Self>, user: &str, cluster: &ClusterId) -> Option<Slot> {
        let holder = (Arc::<str>::from(user), cluster.clone());
        let mut held = self.held.lock();
        let free = self.in_all - held.in_all;
        let of_cluster = count(&held.by_cluster, cluster);
        let has_room = count(&held.by_user, &holder.0) < free
            && of_cluster < free
            && count(&held.by_both, &holder) < self.for_a_cluster - of_cluster;
        if !has_room {
            return None;
        }
        held.in_all += 1;
        *held.by_user.entry(holder.0.clone()).or_default() += 1;
        *held.by_cluster.entry(cluster.clone()).or_default() += 1;
        *held.by_both.entry(holder.clone()).or_default() += 1;
        Some(Slot {
            limits: self.clone(),
            holder,
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut held = self.limits.held.lock();
        held.in_all -= 1;
        release(&mut held.by_user, &self.holder.0);
        release(&mut held.by_cluster, &self.holder.1);
        release(&mut held.by_both, &self.holder);
    }
}

fn count<K: Eq + Hash>(counts: &HashMap<K, usize>, key: &K) -> usize {
    counts.get(key).copied().unwrap_or(0)
}

fn release<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: &K) {
    match counts.get_mut(key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(key)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_user_or_a_stalled_cluster_gets_half_of_what_is_free() {
        let limits = Limits::new(100, 80);
        let cluster = |name: usize| ClusterId::new("n", &name.to_string());
        let grab =
            |take: &dyn Fn(usize) -> Option<Slot>| (0..1000).filter_map(take).collect::<Vec<_>>();
        let first = grab(&|_| limits.take("first", &cluster(0)));
        let second = grab(&|number| limits.take("second", &cluster(number + 1)));
        assert_eq!([first.len(), second.len()], [40, 30]);
        drop((first, second));

        let crowd = grab(&|number| limits.take(&number.to_string(), &cluster(0)));
        assert_eq!(crowd.len(), 50);
        assert!(limits.take("0", &cluster(1)).is_some());
        drop(crowd);
        assert!(limits.held.lock().by_both.is_empty());
    }
}
