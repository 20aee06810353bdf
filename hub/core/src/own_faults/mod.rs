//! Notices when this replica has lost its own way to the clusters, so that they are not blamed.
//!
//! There are two kinds of evidence here. The management cluster is lost together with everything
//! else, or another replica reaches a cluster while none answers this one. In the second case this
//! replica also gives up its share, until a cluster answers it again. A dead cluster answers no
//! replica, so it never causes a handover. The tracker itself finds a third kind, a local error.

mod evidence;

use std::{collections::HashMap, sync::Arc, time::Duration};

use cluster_tracker::{Cluster, ClusterId, Health, Reason, State};
use evidence::{Contact, ManagementLoss, Site};
use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::{
    clock,
    fleet::{
        Fleet,
        excuses::{Excuse, OwnFault},
    },
    management::Management,
    replicas::{Ownership, Reach},
    workload_cluster::key_of,
};

const TICK: Duration = Duration::from_millis(500);
/// Another replica's word comes within this time of the fault, even over slow links.
const TIME_TO_BE_TOLD: Duration = Duration::from_mins(3);

pub struct OwnFaultWatcher {
    fleet: Arc<Fleet>,
    management: Arc<Management>,
    ownership: Arc<Ownership>,
    /// Stores what the replica that takes over must know of the fault.
    before_withdrawal: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
    present: Option<Evidence>,
    /// Since when another replica has reached each of the clusters that this one asks about.
    reached_elsewhere: HashMap<ClusterId, Instant>,
    /// For each excused cluster, how many of its probes had failed while the fault lasted.
    excused: HashMap<ClusterId, u32>,
}

#[derive(Clone, Copy)]
enum Evidence {
    Management(ManagementLoss),
    OtherReplica,
}

impl OwnFaultWatcher {
    pub fn new(
        fleet: &Arc<Fleet>,
        management: &Arc<Management>,
        ownership: &Arc<Ownership>,
        before_withdrawal: impl Fn() -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            fleet: fleet.clone(),
            management: management.clone(),
            ownership: ownership.clone(),
            before_withdrawal: Box::new(before_withdrawal),
            present: None,
            reached_elsewhere: HashMap::new(),
            excused: HashMap::new(),
        }
    }

    pub async fn run(mut self) {
        loop {
            sleep(TICK).await;
            let reached_by = self.compare_with_other_replicas();
            match (self.present, self.management_loss()) {
                (Some(evidence), _) if self.is_over(evidence) => self.end(),
                (Some(_), _) => {}
                (None, Some(loss)) => self.judge_management_loss(loss),
                (None, None) => {
                    if let Some(replica) = reached_by {
                        self.withdraw(&replica).await;
                    }
                }
            }
            self.update_excuses();
        }
    }

    fn management_loss(&self) -> Option<ManagementLoss> {
        let health = self.management.connections.main.health();
        let Contact::Lost(verdict) = contact_of(&health)? else {
            return None;
        };
        Some(ManagementLoss {
            last_answer: health.last_success?,
            verdict,
        })
    }

    fn judge_management_loss(&mut self, loss: ManagementLoss) {
        let sites = Vec::from_iter(self.fleet.connected().iter().filter_map(site_of));
        let defaults = self.fleet.defaults();
        let probe_time = defaults.probe_interval + defaults.probe_timeout;
        if loss.took_everything(&sites, clock::now(), probe_time) {
            let clause = "the management cluster and every other were lost together";
            self.begin(Evidence::Management(loss), loss.last_answer, clause);
        }
    }

    /// Publishes which clusters this replica asks about and which of the others' it reaches. Returns
    /// a replica that has reached one of its own for long enough.
    fn compare_with_other_replicas(&mut self) -> Option<String> {
        if self.ownership.peers().is_empty() {
            self.ownership.set_reach(Reach::default());
            self.reached_elsewhere.clear();
            return None;
        }
        let connected = self.fleet.connected();
        let dialled = self.dialled_sites(&connected);
        let mut witnesses = evidence::witnesses(dialled);
        witnesses.retain(|id| self.ownership.owns(id));
        let mut reached = self.ownership.asked_about();
        reached.retain(|id| {
            let health = self.fleet.directory.on_standby(id).map(|one| one.health());
            matches!(
                health.as_ref().and_then(contact_of),
                Some(Contact::Answered(_))
            )
        });
        self.ownership.set_reach(Reach {
            cannot_reach: witnesses.clone(),
            reaches: reached,
        });

        let earlier = std::mem::take(&mut self.reached_elsewhere);
        let mut proof = None;
        for id in witnesses {
            let (Some(replica), Some(cluster)) = (
                self.ownership.replica_that_reaches(&id),
                self.fleet.directory.tracked(&id),
            ) else {
                continue;
            };
            // The cluster may simply have returned, and the other replica's word may be old. Either
            // shows within one probe.
            cluster.probe_now();
            let since = earlier.get(&id).copied().unwrap_or_else(Instant::now);
            let settings = cluster.settings();
            if since.elapsed() >= settings.probe_interval + settings.probe_timeout {
                proof = Some(replica);
            }
            self.reached_elsewhere.insert(id, since);
        }
        proof
    }

    /// Leaves out the management cluster itself and joined clusters, which need no way out.
    fn dialled_sites<'a>(&'a self, clusters: &'a [Cluster]) -> impl Iterator<Item = Site> + 'a {
        let own_server = self.management.connections.main.health().server;
        let is_dialled = move |cluster: &&Cluster| {
            let declared = self.management.workload_clusters.get(&key_of(cluster.id()));
            declared.is_some_and(|declared| declared.spec.agent.is_none())
                && cluster.health().server != own_server
        };
        clusters.iter().filter(is_dialled).filter_map(site_of)
    }

    async fn withdraw(&mut self, other_replica: &str) {
        let own = &self.fleet.replica;
        let clause =
            format!("the replica {other_replica} reaches a cluster, and {own} reaches none");
        self.begin(
            Evidence::OtherReplica,
            clock::now() - TIME_TO_BE_TOLD,
            &clause,
        );
        self.update_excuses();
        (self.before_withdrawal)().await;
        self.ownership.set_withdrawn(true);
    }

    fn is_over(&self, evidence: Evidence) -> bool {
        let connected = self.fleet.connected();
        match evidence {
            Evidence::Management(loss) => {
                let mut sites = connected.iter().filter_map(site_of);
                self.management_loss().is_none() || sites.any(|site| loss.is_outlived_by(&site))
            }
            Evidence::OtherReplica => {
                let sites = Vec::from_iter(self.dialled_sites(&connected));
                // Just after the withdrawal, no cluster is on standby yet.
                let is_refuted = !sites.is_empty() && sites.iter().all(|site| self.is_down(site));
                is_refuted || sites.iter().any(Site::answers)
            }
        }
    }

    /// Whether another replica has found that it cannot reach the cluster either.
    fn is_down(&self, site: &Site) -> bool {
        let stored = self.management.workload_clusters.get(&key_of(&site.id));
        stored.is_some_and(|stored| {
            stored.state() == Some(State::Unreachable)
                && stored.status.replica.as_deref() != Some(&self.fleet.replica)
        })
    }

    fn begin(&mut self, evidence: Evidence, began: Timestamp, clause: &str) {
        tracing::error!(
            evidence = clause,
            "this replica has lost its way to the clusters"
        );
        self.present = Some(evidence);
        self.fleet.directory.excuses.set_fault(OwnFault {
            began,
            noticed: clock::now(),
            ended: None,
            evidence: clause.into(),
        });
    }

    fn end(&mut self) {
        tracing::info!("this replica has a way to the clusters again");
        self.present = None;
        self.ownership.set_withdrawn(false);
        let directory = &self.fleet.directory;
        if let Some(fault) = directory.excuses.present_fault() {
            let ended = Some(clock::now());
            directory.excuses.set_fault(OwnFault { ended, ..fault });
        }
        for cluster in self.excused.keys().filter_map(|id| directory.tracked(id)) {
            cluster.probe_now();
        }
    }

    /// A cluster stays excused after the fault, until it answers or has really failed.
    fn update_excuses(&mut self) {
        let directory = &self.fleet.directory;
        let fault = directory.excuses.present_fault();
        self.excused.retain(|id, excused_failures| {
            let health = directory.tracked(id).map(|cluster| cluster.health());
            let lost = health.filter(is_lost);
            if let Some(health) = lost.as_ref().filter(|_| fault.is_some()) {
                *excused_failures = health.consecutive_failures;
            }
            // The first probe that fails after the fault may have begun during it.
            let stays =
                lost.is_some_and(|health| health.consecutive_failures <= *excused_failures + 1);
            if !stays {
                directory.excuses.revoke(id);
            }
            stays
        });
        let Some(fault) = fault else {
            return;
        };
        for cluster in directory.all_tracked() {
            let health = cluster.health();
            if is_lost(&health) && !self.excused.contains_key(cluster.id()) {
                // The view has the age that an earlier process stored.
                let was_down = self.fleet.view(&cluster).since < fault.began;
                let last_answer = health.last_success.filter(|_| !was_down);
                let excuse = Excuse {
                    since: fault.began.min(last_answer.unwrap_or(fault.began)),
                    evidence: (!was_down).then(|| fault.evidence.clone()),
                };
                directory.excuses.grant(cluster.id(), excuse);
                self.excused
                    .insert(cluster.id().clone(), health.consecutive_failures);
            }
        }
    }
}

fn is_lost(health: &Health) -> bool {
    matches!(contact_of(health), Some(Contact::Lost(_)))
}

/// None for a cluster that is not dialled, and so says nothing of the network.
fn contact_of(health: &Health) -> Option<Contact> {
    match (health.state, health.reason) {
        (State::Unreachable, Reason::InvalidCredentials) => None,
        (State::Unreachable, Reason::HubFault) => Some(Contact::Lost(health.since)),
        (State::Unreachable, reason) if reason.is_network() => Some(Contact::Lost(health.since)),
        (State::Unreachable, _) => Some(Contact::Refuses),
        (State::Connecting, _) => Some(Contact::Undecided),
        _ if !health.reachable => None,
        _ if health.consecutive_failures > 0 => Some(Contact::Undecided),
        _ => Some(
            health
                .last_success
                .map_or(Contact::Refuses, Contact::Answered),
        ),
    }
}

fn site_of(cluster: &Cluster) -> Option<Site> {
    Some(Site {
        id: cluster.id().clone(),
        contact: contact_of(&cluster.health())?,
    })
}
