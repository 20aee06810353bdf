//! Decides whether the loss of clusters is the hub's own fault. The time is passed in, and there is
//! no I/O.
//!
//! That most clusters are lost at once is no evidence, since a real outage can look the same.

use std::time::Duration;

use cluster_tracker::ClusterId;
use jiff::Timestamp;

use crate::replicas::MAX_WITNESSES;

/// What this replica's probes say of one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    /// The last probe was answered, at this time.
    Answered(Timestamp),
    /// The server answers, though with an error.
    Refuses,
    /// A probe has failed, or none has ended, and there is no verdict yet.
    Undecided,
    /// Nothing has come back since this verdict.
    Lost(Timestamp),
}

#[derive(Clone, Debug)]
pub struct Site {
    pub id: ClusterId,
    pub contact: Contact,
}

/// The management cluster, while nothing comes back from it.
#[derive(Clone, Copy)]
pub struct ManagementLoss {
    pub last_answer: Timestamp,
    pub verdict: Timestamp,
}

impl ManagementLoss {
    /// Whether a cluster has answered although the management cluster does not.
    pub fn is_outlived_by(&self, site: &Site) -> bool {
        match site.contact {
            Contact::Answered(at) => at > self.verdict,
            Contact::Refuses => true,
            Contact::Undecided | Contact::Lost(_) => false,
        }
    }

    /// Whether everything else was lost at the same time. `probe_time` is how long a cluster that
    /// works may take to show it.
    pub fn took_everything(&self, sites: &[Site], now: Timestamp, probe_time: Duration) -> bool {
        let is_lost_too =
            |site: &Site| matches!(site.contact, Contact::Lost(at) if at >= self.last_answer);
        let is_lost = |site: &Site| matches!(site.contact, Contact::Lost(_));
        sites.iter().any(is_lost_too)
            && !sites.iter().any(|site| self.is_outlived_by(site))
            && (sites.iter().all(is_lost) || now >= self.verdict + probe_time)
    }
}

impl Site {
    pub fn answers(&self) -> bool {
        matches!(self.contact, Contact::Answered(_) | Contact::Refuses)
    }
}

/// The clusters that another replica should try, since none at all answers this one. Those that were
/// lost last are the likeliest to be alive.
pub fn witnesses(sites: impl Iterator<Item = Site>) -> Vec<ClusterId> {
    let mut lost = Vec::new();
    for site in sites {
        match site.contact {
            Contact::Lost(at) => lost.push((at, site.id)),
            Contact::Undecided => {}
            Contact::Answered(_) | Contact::Refuses => return Vec::new(),
        }
    }
    lost.sort_unstable();
    let latest = lost.into_iter().rev().take(MAX_WITNESSES);
    latest.map(|(_, id)| id).collect()
}

#[cfg(test)]
mod tests {
    use Contact::{Answered, Lost, Refuses, Undecided};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn sites(contacts: &[Contact]) -> Vec<Site> {
        let site = |(number, contact): (usize, &Contact)| Site {
            id: ClusterId::new("n", &number.to_string()),
            contact: *contact,
        };
        contacts.iter().enumerate().map(site).collect()
    }

    #[test]
    fn the_hub_is_at_fault_only_if_nothing_has_outlived_the_management_cluster() {
        let loss = ManagementLoss {
            last_answer: at(100),
            verdict: at(110),
        };
        let took_everything = |now, contacts: &[Contact]| {
            loss.took_everything(&sites(contacts), at(now), Duration::from_secs(15))
        };
        assert!(took_everything(112, &[Lost(at(111)), Lost(at(5))]));
        assert!(!took_everything(112, &[Lost(at(111)), Answered(at(99))]));
        assert!(took_everything(125, &[Lost(at(111)), Answered(at(99))]));
        assert!(!took_everything(999, &[Lost(at(111)), Answered(at(111))]));
        assert!(!took_everything(999, &[Lost(at(111)), Refuses]));
        assert!(!took_everything(999, &[Lost(at(5))]));
        assert!(!took_everything(999, &[]));
    }

    #[test]
    fn another_replica_is_asked_about_the_latest_losses_and_only_if_nothing_answers() {
        let names = |contacts: &[Contact]| {
            let ids = witnesses(sites(contacts).into_iter());
            Vec::from_iter(ids.iter().map(|id| id.name().to_owned()))
        };
        let lost = [
            Lost(at(4)),
            Lost(at(1)),
            Undecided,
            Lost(at(3)),
            Lost(at(2)),
        ];
        assert_eq!(names(&lost), ["0", "3", "4"]);
        assert!(names(&[Lost(at(4)), Answered(at(1))]).is_empty());
    }
}
