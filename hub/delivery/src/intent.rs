//! Whether one set should be delivered to one cluster, withdrawn from it or left alone. No I/O.

/// What the management cluster says of the set and the cluster.
#[derive(Clone, Copy)]
pub struct IntentFacts {
    /// The set is suspended, its selector is invalid, or the WorkloadCluster is being deleted.
    pub frozen: bool,
    /// The set selects the cluster, and is not being deleted.
    pub wanted: bool,
    /// The set's deletion policy is Delete.
    pub deletes: bool,
    pub has_finalizer: bool,
    /// The set's sources are read, and the leader has stamped their revision.
    pub has_revision: bool,
    /// This registration reports the set, so the set has selected it.
    pub is_reported: bool,
    /// The leader has ordered the set's withdrawal from this cluster, and has started it.
    pub withdrawal_started: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// Change nothing, not even what is reported. Whatever ends the wait queues the set again.
    Wait,
    /// Deliver the set's revision if the cluster's [`Turn`] allows that, and else repair.
    Update,
    /// Keep the revision that the cluster has in repair.
    Repair,
    Withdraw,
    /// Leave the objects where they are, and stop watching and reporting them.
    Forget,
}

pub fn intent(facts: IntentFacts) -> Intent {
    if facts.frozen {
        return Intent::Wait;
    }
    if facts.wanted {
        // Without the finalizer, deleting the set would leave its objects behind.
        let could_leak = facts.deletes && !facts.has_finalizer;
        return if facts.has_revision && !could_leak {
            Intent::Update
        } else {
            Intent::Wait
        };
    }
    if facts.deletes && facts.withdrawal_started {
        Intent::Withdraw
    } else if facts.deletes && facts.is_reported {
        Intent::Repair
    } else {
        Intent::Forget
    }
}

/// Whether a cluster may take the set's current revision.
#[derive(Clone, Copy)]
pub struct Turn {
    /// The set has a rollout.
    pub paced: bool,
    pub admitted: bool,
    pub halted: bool,
    /// Whether the inventory names the revision; none if the cluster has no inventory.
    pub is_in_inventory: Option<bool>,
    /// The cluster's status says that the revision was applied or tried.
    pub is_reported: bool,
}

impl Turn {
    pub fn has_come(self) -> bool {
        let has_begun = match self.is_in_inventory {
            Some(true) => true,
            // The pass may have ended before it saved the inventory.
            Some(false) => self.is_reported && self.admitted,
            None => self.is_reported,
        };
        !self.paced || has_begun || (self.admitted && !self.halted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_case() -> impl Iterator<Item = IntentFacts> {
        (0..128u8).map(|bits| {
            let bit = |place: u8| bits >> place & 1 == 1;
            IntentFacts {
                frozen: bit(0),
                wanted: bit(1),
                deletes: bit(2),
                has_finalizer: bit(3),
                has_revision: bit(4),
                is_reported: bit(5),
                withdrawal_started: bit(6),
            }
        })
    }

    #[test]
    fn only_a_set_that_deletes_and_no_longer_wants_the_cluster_is_withdrawn_on_the_leaders_order() {
        for facts in every_case() {
            assert_eq!(
                intent(facts) == Intent::Withdraw,
                facts.deletes && !facts.wanted && !facts.frozen && facts.withdrawal_started
            );
        }
    }

    #[test]
    fn nothing_is_delivered_that_the_sets_deletion_would_leave_behind() {
        for facts in every_case().filter(|facts| facts.deletes && !facts.has_finalizer) {
            assert_ne!(intent(facts), Intent::Update);
        }
    }

    #[test]
    fn a_rollout_lets_a_new_revision_through_only_by_admission_whatever_the_status_says() {
        let turn = |admitted, halted, is_reported| Turn {
            paced: true,
            admitted,
            halted,
            is_in_inventory: Some(false),
            is_reported,
        };
        assert!(turn(true, false, false).has_come());
        assert!(!turn(true, true, false).has_come());
        assert!(!turn(false, false, true).has_come());
    }
}
