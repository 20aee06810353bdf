//! How long a change on a healthy cluster waits while other clusters go dark.

use futures::StreamExt;
use serde_json::json;
use testbed::{ApiServer, Fault};

use crate::{
    contender::{Contender, GO, GO_TUNED, KUBE, KUBE_10, OURS},
    fleet::{self, Fleet},
    report::{Report, now, pause, percentile},
};

struct Setup {
    server: ApiServer,
    clusters: usize,
    /// The mean seconds between reconciles of each object, which keeps work pending on every
    /// cluster.
    again: &'static str,
    seconds: usize,
}

impl Setup {
    async fn new(clusters: usize, objects: usize, again: &'static str, seconds: usize) -> Self {
        let server = fleet::server(0).await;
        let api = &server.api();
        let fill = async |name: String| {
            api.namespace(&name).await;
            let objects =
                (0..objects).map(|number| json!({"metadata": {"name": format!("o{number}")}}));
            api.post_all(&format!("/api/v1/namespaces/{name}/configmaps"), objects)
                .await;
        };
        futures::stream::iter((0..clusters).map(fleet::name))
            .for_each_concurrent(4, fill)
            .await;
        Self {
            server,
            clusters,
            again,
            seconds,
        }
    }

    /// The p99 in milliseconds, over ten changes a second from now on. One that is still unserved
    /// at the end counts with the time that it has waited, so a stalled contender's figure is a
    /// lower bound.
    async fn sample(&self, contender: &Contender, first: usize) -> f64 {
        let api = self.server.api();
        let started = now();
        let mut sent = Vec::new();
        for step in 0..self.seconds * 10 {
            pause(started + step as f64 / 10.0 - now()).await;
            // Every tenth cluster stays healthy.
            let cluster = fleet::name(step * 10 % self.clusters);
            sent.push((now(), cluster.clone(), first + step));
            let change = json!({"data": {"sample": (first + step).to_string()}});
            api.patch(
                &format!("/api/v1/namespaces/{cluster}/configmaps/o0"),
                &change,
            )
            .await;
        }
        pause(1.0).await;
        let done = contender.events("done");
        let end = now();
        let wait = |(at, cluster, value): &(f64, String, usize)| {
            let served = done
                .iter()
                .find(|(when, from, seen)| when >= at && from == cluster && seen >= value);
            (served.map_or(end, |(when, ..)| *when) - at) * 1e3
        };
        percentile(sent.iter().map(wait).collect(), 99)
    }

    /// The p99 before the fault, and from its instant.
    async fn measure(&self, name: &str, percent: usize) -> [f64; 2] {
        let fleet = Fleet::new(&self.server, self.clusters);
        let contender = Contender::start(name, self.again, &fleet);
        contender.synced(self.clusters).await;
        pause(3.0).await;
        // Rises from run to run, so that no value of an earlier one counts.
        let first = (now() * 100.0) as usize;
        let calm = self.sample(&contender, first).await;
        fleet.afflict(percent, Fault::BlackHole);
        [
            calm,
            self.sample(&contender, first + self.seconds * 10).await,
        ]
    }

    async fn compare(&self, names: &[&str], report: &mut Report) {
        for percent in [40, 90] {
            let mut calm = Vec::new();
            let mut stormy = Vec::new();
            for name in names {
                let [before, after] = self.measure(name, percent).await;
                calm.push((*name, before));
                stormy.push((*name, after));
            }
            let ours = stormy[0].1;
            let peer = stormy.iter().find(|(name, _)| *name == GO);
            let target = format!(
                "within 1.5 x no fault + 10 ms{}",
                peer.map_or("", |_| ", and 100 x below controller-runtime")
            );
            let met = ours <= calm[0].1 * 1.5 + 10.0
                && peer.is_none_or(|(_, theirs)| ours * 100.0 <= *theirs);
            report.compare(
                &format!("p99 with no fault, before the {percent}% run"),
                &calm,
                "ms",
                None,
            );
            let measure = format!(
                "p99 on healthy clusters, with {percent}% of {} black-holed",
                self.clusters
            );
            report.compare(&measure, &stormy, "ms", Some((&target, met)));
        }
    }
}

pub async fn small(report: &mut Report) {
    Setup::new(10, 20, "4", 15)
        .await
        .compare(&[OURS, KUBE_10], report)
        .await;
}

pub async fn large(report: &mut Report) {
    Setup::new(1000, 1, "10", 12)
        .await
        .compare(&[OURS, GO, GO_TUNED, KUBE_10, KUBE], report)
        .await;
}
