//! The soak's clusters whose faults are known exactly, so that each verdict on them can be judged.
//!
//! They share an API server that sends GOAWAY and is replaced by a draining roll every minute. Most
//! get only faults that are no outage, and must never be `Unreachable`. The others are cut off from
//! time to time, and must be `Unreachable` throughout, whatever happens to the hub meanwhile.

use std::{ops::Range, time::Duration};

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{Api, ApiServer, Fault, Hub, Kubeconfig, Proxy, fixtures::*, process::Process};

const NEVER_CUT_OFF: usize = 4;
const SOMETIMES_CUT_OFF: usize = 3;
const ROLL_EVERY: SignedDuration = SignedDuration::from_secs(60);
/// Two resets or silences in a row, one for each probe, would be an outage.
const BETWEEN_BLIPS: SignedDuration = SignedDuration::from_secs(15);
/// The target of the `detection` benchmark.
const NOTICED_WITHIN: SignedDuration = SignedDuration::from_secs(15);
/// A dial that began in the outage fails this long after it.
const CONNECT_TIMEOUT: SignedDuration = SignedDuration::from_secs(6);
/// Several killed hubs in a row, and outages of the management cluster, can delay a status.
const STORED_WITHIN: SignedDuration = SignedDuration::from_mins(4);
/// A replica notices a silent link, dials again and resumes its watches within this time.
const CATCHES_UP_WITHIN: SignedDuration = SignedDuration::from_secs(20);

pub struct Witnesses {
    server: ApiServer,
    /// The server that the last roll replaced.
    draining: Option<Process>,
    rolled_at: Timestamp,
    /// When the replicas last had a fault between them and the management cluster.
    management_disturbed_at: Timestamp,
    clusters: Vec<Witness>,
    pub counts: Counts,
}

/// What was judged. A run in which these stay at zero has proved nothing.
#[derive(Default)]
pub struct Counts {
    pub rolls: u32,
    pub outages: u32,
    pub restarts_in_an_outage: u32,
    pub verdicts: u32,
    /// Verdicts that were an earlier status, from a replica that had lost the management cluster.
    pub behind: u32,
}

struct Witness {
    name: String,
    link: Proxy,
    may_be_cut_off: bool,
    /// When it may have its next fault.
    calm_until: Timestamp,
    outage: Option<Outage>,
    /// For each past outage, the time in which `Unreachable` was a true verdict.
    past_outages: Vec<Range<Timestamp>>,
}

struct Outage {
    began: Timestamp,
    ends_after: Timestamp,
    /// The `since` of the status, once that says `Unreachable`.
    stored_since: Option<Timestamp>,
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

impl Witnesses {
    pub async fn register(management: &Api) -> Self {
        let flags = ["--goaway-chance=0.02", "--shutdown-delay-duration=15s"];
        let server = ApiServer::with_flags(&flags).await;
        let mut clusters = Vec::new();
        for number in 0..NEVER_CUT_OFF + SOMETIMES_CUT_OFF {
            let name = format!("witness-{number}");
            let link = Proxy::to(server.address);
            register(
                management,
                &name,
                &Kubeconfig::of(&link.url(), &name),
                json!({}),
            )
            .await;
            // More probes meet more GOAWAYs.
            let eager = json!({"spec": {"health": {"probeInterval": "1s"}}});
            management
                .patch(&format!("{CLUSTERS}/{name}"), &eager)
                .await;
            clusters.push(Witness {
                name,
                link,
                may_be_cut_off: number >= NEVER_CUT_OFF,
                calm_until: Timestamp::now(),
                outage: None,
                past_outages: Vec::new(),
            });
        }
        Self {
            server,
            draining: None,
            rolled_at: Timestamp::now() - ROLL_EVERY / 2,
            management_disturbed_at: Timestamp::MIN,
            clusters,
            counts: Counts::default(),
        }
    }

    pub async fn unregister(self, management: &Api) -> Counts {
        for witness in &self.clusters {
            management.delete(&witness.path()).await;
        }
        self.counts
    }

    pub fn note_a_restart(&mut self) {
        let is_down = |witness: &Witness| witness.outage.is_some();
        self.counts.restarts_in_an_outage += u32::from(self.clusters.iter().any(is_down));
    }

    pub fn note_a_management_fault(&mut self) {
        self.management_disturbed_at = Timestamp::now();
    }

    /// Judges what the hub and the status say now, and then starts or ends the faults that are due.
    pub async fn step(&mut self, hub: &Hub, management: &Api, rng: &mut fastrand::Rng) {
        for witness in &mut self.clusters {
            let status = management.get(&witness.path()).await["status"].take();
            witness.judge_status(&status);
            let asked = Timestamp::now();
            let shown = hub.cluster(&witness.name).await;
            // A hub that has not listed the clusters yet is not ready, and says nothing of them.
            if !shown.is_null() {
                let calm_for = asked.duration_since(self.management_disturbed_at);
                let hub_started = asked - hub.process.started.elapsed();
                if calm_for < CATCHES_UP_WITHIN && witness.is_earlier_status(&shown, hub_started) {
                    let hub = hub.get("/api/v1/hub").await;
                    eprintln!("    behind, {calm_for:#} after a management fault: {hub}");
                    self.counts.behind += 1;
                } else {
                    witness.judge(&shown, asked);
                }
                self.counts.verdicts += 1;
            }
            self.counts.outages += u32::from(witness.end_outage_if_due());
            witness.afflict(&status, rng);
        }
        if Timestamp::now() > self.rolled_at + ROLL_EVERY {
            self.roll().await;
        }
    }

    async fn roll(&mut self) {
        let old = self.server.roll().await;
        for witness in &self.clusters {
            witness.link.send_new_connections_to(self.server.address);
        }
        old.signal(Signal::TERM);
        self.draining = Some(old);
        self.rolled_at = Timestamp::now();
        self.counts.rolls += 1;
    }
}

impl Witness {
    fn path(&self) -> String {
        format!("{CLUSTERS}/{}", self.name)
    }

    fn was_cut_off_at(&self, at: Timestamp) -> bool {
        self.outage
            .as_ref()
            .is_some_and(|outage| outage.began <= at)
            || self.past_outages.iter().any(|past| past.contains(&at))
    }

    fn judge_status(&mut self, status: &Value) {
        let name = &self.name;
        let is_unreachable = status["state"] == "Unreachable";
        assert!(
            self.may_be_cut_off || !is_unreachable,
            "false alarm for {name}: {status}"
        );
        let Some(outage) = &mut self.outage else {
            return;
        };
        if is_unreachable {
            let since = *outage.stored_since.get_or_insert(time(&status["since"]));
            assert_eq!(
                since,
                time(&status["since"]),
                "the outage of {name} lost its age"
            );
        } else {
            let is_early = Timestamp::now() < outage.began + STORED_WITHIN;
            assert!(
                is_early && outage.stored_since.is_none(),
                "hidden outage of {name}: {status}"
            );
        }
    }

    /// A replica that has lost the management cluster may know neither the owner nor the latest
    /// status. It then shows the one that it last saw, and must say that this is stale. A replica
    /// that started after the outage was stored has seen that.
    fn is_earlier_status(&self, shown: &Value, hub_started: Timestamp) -> bool {
        let stored_since = self.outage.as_ref().and_then(|outage| outage.stored_since);
        let is_from_the_owner = shown["transitions"].is_array();
        stored_since.is_some_and(|since| hub_started < since && time(&shown["since"]) < since)
            && shown["stale"] == true
            && !is_from_the_owner
    }

    fn judge(&self, shown: &Value, asked: Timestamp) {
        let name = &self.name;
        // The timeline has the verdicts that came and went since the last look, too.
        for step in shown["transitions"].as_array().into_iter().flatten() {
            let is_true = step["state"] != "Unreachable" || self.was_cut_off_at(time(&step["at"]));
            assert!(is_true, "false alarm for {name}: {shown}");
        }
        let Some(outage) = &self.outage else {
            return;
        };
        let is_unreachable = shown["state"] == "Unreachable";
        if let Some(since) = outage.stored_since {
            let has_its_age = time(&shown["since"]).as_second() == since.as_second();
            assert!(
                is_unreachable && has_its_age,
                "hidden outage of {name}: {shown}"
            );
        } else if asked > outage.began + NOTICED_WITHIN {
            // A new hub may have only the status from before the outage, and must say so.
            let is_honest = is_unreachable || shown["stale"] == true;
            assert!(is_honest, "hidden outage of {name}: {shown}");
        }
    }

    fn end_outage_if_due(&mut self) -> bool {
        let now = Timestamp::now();
        let is_due = |outage: &mut Outage| outage.stored_since.is_some() && now > outage.ends_after;
        let Some(outage) = self.outage.take_if(is_due) else {
            return false;
        };
        self.link.set(Fault::None);
        self.past_outages.push(outage.began..now + CONNECT_TIMEOUT);
        self.calm_until = now + BETWEEN_BLIPS;
        true
    }

    fn afflict(&mut self, status: &Value, rng: &mut fastrand::Rng) {
        let now = Timestamp::now();
        if self.outage.is_some() || now < self.calm_until || status["state"] != "Healthy" {
            return;
        }
        self.calm_until = now + BETWEEN_BLIPS;
        if self.may_be_cut_off {
            let cut = [Fault::BlackHole, Fault::Refuse][rng.usize(..2)];
            self.link.set(cut);
            self.outage = Some(Outage {
                began: now,
                ends_after: now + SignedDuration::from_secs(rng.i64(20..70)),
                stored_since: None,
            });
            return;
        }
        match rng.u32(..5) {
            0 => self.link.set(Fault::Delay(Duration::from_millis(300))),
            1 => self.link.set(Fault::Throttle(32_000)),
            2 => self.link.reset_open_connections(),
            3 => self.link.silence_open_connections(),
            _ => self.link.set(Fault::None),
        }
    }
}
