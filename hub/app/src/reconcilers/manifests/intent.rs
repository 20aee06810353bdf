//! Whether one set should be delivered to one cluster, withdrawn from it or left alone. No I/O.

/// What is known of the set and the cluster.
#[derive(Clone, Copy)]
pub struct Facts {
    /// The set is suspended, its selector is invalid, or the WorkloadCluster is being deleted.
    pub frozen: bool,
    /// The set selects the cluster, and is not being deleted.
    pub wanted: bool,
    /// Its deletion policy is Delete.
    pub deletes: bool,
    pub has_finalizer: bool,
    /// The set has a rollout.
    pub paced: bool,
    /// The rest is about the set's current revision, and false while its sources are not read.
    pub has_bundle: bool,
    pub cluster_has_revision: bool,
    pub admitted: bool,
    pub halted: bool,
    /// The cluster was last written to at another revision.
    pub cluster_has_older: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    /// Change nothing, not even what is reported. Whatever ends the wait brings the set back.
    Wait,
    Deliver,
    /// Keep the revision that the cluster has in repair, until its turn comes.
    Repair,
    Withdraw,
    /// Leave the objects where they are, and stop watching and reporting them.
    Forget,
}

pub fn intent(facts: Facts) -> Intent {
    if facts.frozen {
        return Intent::Wait;
    }
    if !facts.wanted {
        return if facts.deletes {
            Intent::Withdraw
        } else {
            Intent::Forget
        };
    }
    // Without the finalizer, deleting the set would leave its objects behind.
    let could_leak = facts.deletes && !facts.has_finalizer;
    let its_turn = !facts.paced || facts.cluster_has_revision || (facts.admitted && !facts.halted);
    if !facts.has_bundle || could_leak {
        Intent::Wait
    } else if its_turn {
        Intent::Deliver
    } else if facts.cluster_has_older {
        Intent::Repair
    } else {
        Intent::Wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_case() -> impl Iterator<Item = Facts> {
        (0..1024u16).map(|bits| {
            let [
                frozen,
                wanted,
                deletes,
                has_finalizer,
                paced,
                has_bundle,
                cluster_has_revision,
                admitted,
                halted,
                cluster_has_older,
            ] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
            Facts {
                frozen,
                wanted,
                deletes,
                has_finalizer,
                paced,
                has_bundle,
                cluster_has_revision,
                admitted,
                halted,
                cluster_has_older,
            }
        })
    }

    #[test]
    fn only_a_set_that_deletes_and_no_longer_wants_the_cluster_is_withdrawn() {
        for facts in every_case() {
            assert_eq!(
                intent(facts) == Intent::Withdraw,
                facts.deletes && !facts.wanted && !facts.frozen
            );
        }
    }

    #[test]
    fn a_rollout_lets_a_new_revision_through_only_by_admission_and_never_stops_repairs() {
        let ready = |facts: &Facts| {
            facts.paced && facts.wanted && facts.has_bundle && facts.has_finalizer && !facts.frozen
        };
        for facts in every_case().filter(ready) {
            let expected = facts.cluster_has_revision || (facts.admitted && !facts.halted);
            assert_eq!(intent(facts) == Intent::Deliver, expected);
            assert_eq!(
                intent(facts) == Intent::Repair,
                !expected && facts.cluster_has_older
            );
        }
    }

    #[test]
    fn nothing_is_delivered_that_the_sets_deletion_would_leave_behind() {
        for facts in every_case().filter(|facts| facts.deletes && !facts.has_finalizer) {
            assert!(!matches!(intent(facts), Intent::Deliver | Intent::Repair));
        }
    }
}
