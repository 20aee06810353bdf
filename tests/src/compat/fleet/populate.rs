//! Does what users do, so that the running hub stores all that it can.

use std::{net::SocketAddr, path::Path};

use serde_json::{Value, json};

use super::{Fleet, JOINED, REGISTERED};
use crate::{
    ControllerManager, Fault, Hub, Kubeconfig,
    agent::{Agent, Manifests},
    compat::history::{DAY, now},
    fixtures::*,
    until,
};

pub(super) const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
/// A history holds no more, so the next outage makes the hub merge the oldest into buckets.
const MAX_SPANS: i64 = 500;

impl Fleet {
    /// The part that comes before a hub runs.
    pub async fn prepare(&self, binary: &Path) {
        self.api.post(NODES, &node(0)).await;
        self.add_link_profile().await;
        self.register(binary).await;
    }

    /// `agents` is the address at which agents reach the hub. Gives the agent of `joined`.
    pub async fn populate(&self, binary: &Path, hub: &Hub, agents: SocketAddr) -> Agent {
        let renewed = format!("{SECRETS}/registered-renewed-token");
        self.api.shows(&renewed, json!({})).await;
        let agent = self.join(binary, agents).await;
        self.deliver(binary).await;
        self.suffer_outages(hub).await;
        agent
    }

    async fn add_link_profile(&self) {
        let spec = json!({
            "clusterSelector": {"matchLabels": {"name": JOINED}},
            "priority": 5,
            "limits": {"qps": 50, "requestTimeout": "1m30s"},
            "health": {"keepaliveTimeout": "20s", "failureThreshold": 3},
            "expectedOffline": [
                {"from": "00:00", "to": "24:00"},
                {"from": "22:00", "to": "06:00", "days": ["Sun"], "timeZone": "Europe/Lisbon"},
            ],
        });
        let profile =
            json!({"apiVersion": "clusterhub.dev/v1alpha1", "kind": "LinkProfile", "spec": spec});
        let path = format!("{LINK_PROFILES}/shops");
        self.api.apply(&path, &profile).await;
    }

    async fn register(&self, binary: &Path) {
        let context = Kubeconfig::of("https://registered.invalid", "admin")
            .set("tls-server-name", "localhost");
        let contexts = self.folder.write("contexts", context.text());
        let args = [
            "register",
            REGISTERED,
            "--label=name=registered",
            "--allow=delivery",
            "--from-context=default",
            "--from-kubeconfig",
            &contexts,
        ];
        self.command(binary, &args).await;
        let past = json!({"status": {"history": long_past().to_string()}});
        let status = format!("{CLUSTERS}/{REGISTERED}/status");
        self.api.patch(&status, &past).await;
    }

    async fn join(&self, binary: &Path, agents: SocketAddr) -> Agent {
        let args = [
            "join",
            JOINED,
            &format!("--hub-url=ws://{agents}"),
            "--label=name=joined",
            "--allow=delivery",
            "--publish=kubeconfig,argocd",
            "--controllers-role=view",
        ];
        let manifests = Manifests(self.command(binary, &args).await);
        manifests.apply(&self.api).await;
        let agent = self.start_agent(binary).await;
        for published in ["joined-kubeconfig", "joined-argocd"] {
            let path = format!("{SECRETS}/{published}");
            self.api.shows(&path, json!({})).await;
        }
        agent
    }

    /// `addons` has two revisions, a Secret, and two Jobs that have succeeded. `broken` has a Job
    /// that has failed. The TTL of the Jobs named `…-removed` has run out.
    async fn deliver(&self, binary: &Path) {
        let _controllers =
            ControllerManager::start(&self.server, "job,ttl-after-finished,garbagecollector");
        let login = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: login}\n\
                     stringData: {password: unused}\n";
        let jobs = job("done-kept", "migrate:1", None) + &job("done-removed", "migrate:1", Some(0));
        for (number, prices) in [(1, "old"), (2, "new")] {
            let manifests = config_maps(["prices"], prices) + login + &jobs;
            let file = self.folder.write("addons.yaml", manifests);
            let args = [
                "deliver",
                "addons",
                "-f",
                &file,
                "--clusters=name=registered",
                "--wait",
            ];
            self.command(binary, &args).await;
            let kept = json!({"status": {"revisions": [{"number": number}]}});
            self.api.shows(&format!("{SETS}/addons"), kept).await;
        }

        let manifests = job("failed-removed", "migrate:broken", Some(0));
        let file = self.folder.write("broken.yaml", manifests);
        let args = ["deliver", "broken", "-f", &file, "--clusters=name=joined"];
        self.command(binary, &args).await;
        let failed = json!({"status": {"conditions": [{"reason": "WorkloadFailed"}]}});
        self.api.shows(&format!("{SETS}/broken"), failed).await;
        until(async || self.api.items(JOBS).await.len(), |left| *left == 1).await;
    }

    /// Gives `registered` an outage, and then one during a maintenance.
    async fn suffer_outages(&self, hub: &Hub) {
        let maintenance = format!("/api/v1/clusters/default/{REGISTERED}/maintenance");
        for is_planned in [false, true] {
            if is_planned {
                hub.post(&maintenance, &json!({"for": "1h"})).await;
            }
            for (fault, state) in [(Fault::Refuse, "Unreachable"), (Fault::None, "Healthy")] {
                self.link.set(fault);
                hub.reaches(REGISTERED, state).await;
                hub.probes(JOINED, 8).await;
            }
        }
        hub.delete(&maintenance).await;
    }
}

fn job(name: &str, image: &str, ttl: Option<u32>) -> String {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": image}]});
    let mut spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    if let Some(ttl) = ttl {
        spec["ttlSecondsAfterFinished"] = ttl.into();
    }
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
    format!("---\n{job}\n")
}

/// Five days in which a cluster was up and unobserved in turns, after two early outages.
fn long_past() -> Value {
    const UP: i64 = 0;
    const UNOBSERVED: i64 = 1;
    const OUTAGE: i64 = 2;
    let start = now() - 5 * DAY;
    let length = 5 * DAY / MAX_SPANS;
    let span = |number: i64| match number {
        0 => [start, UP],
        1 | 3 => [length, OUTAGE],
        _ if number % 2 == 0 => [length, UP],
        _ => [length, UNOBSERVED],
    };
    json!({
        "version": 1,
        "watcher": "earlier",
        "through": start + (MAX_SPANS - 1) * length,
        "causes": [["DnsFailed", "DNS: no such host"]],
        "buckets": [],
        "spans": Vec::from_iter((0..MAX_SPANS).map(span)),
    })
}
