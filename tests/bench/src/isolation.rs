//! How long a change on a healthy cluster waits while other clusters go dark.

use std::collections::HashSet;

use futures::StreamExt;
use serde_json::json;
use testbed::{ApiServer, Fault};

use crate::{
    contender::{Contender, GO, GO_TUNED, KUBE, KUBE_10, OURS},
    fleet::{self, Fleet, mebibytes},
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

struct Outcome {
    /// The p99 in milliseconds, before the fault and from its instant.
    calm: f64,
    stormy: f64,
    peak_mebibytes: f64,
    /// The reconciler's, from the fault on. Probes are not counted.
    requests_to_the_dead: f64,
    dials_of_the_dead: f64,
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

    async fn measure(&self, name: &str, percent: usize) -> Outcome {
        let fleet = Fleet::new(&self.server, self.clusters);
        let contender = Contender::start(name, self.again, &fleet);
        contender.synced(self.clusters).await;
        // The library takes up 20 objects of a cluster a second.
        pause(5.0).await;
        // Rises from run to run, so that no value of an earlier one counts.
        let first = (now() * 100.0) as usize;
        let calm = self.sample(&contender, first).await;

        let dead = Vec::from_iter(
            (0..self.clusters).filter(|number| fleet::is_afflicted(*number, percent)),
        );
        let dials = || -> usize {
            dead.iter()
                .map(|number| fleet.links[*number].dials().len())
                .sum()
        };
        let dials_before = dials();
        let fault = now();
        fleet.afflict(percent, Fault::BlackHole);
        let stormy = self.sample(&contender, first + self.seconds * 10).await;
        let names = HashSet::<String>::from_iter(dead.iter().copied().map(fleet::name));
        let mut requests = contender.events("asks");
        requests.retain(|(time, cluster, _)| *time >= fault && names.contains(cluster));
        Outcome {
            calm,
            stormy,
            peak_mebibytes: mebibytes(&contender.process, "VmHWM"),
            requests_to_the_dead: requests.len() as f64,
            dials_of_the_dead: (dials() - dials_before) as f64,
        }
    }

    /// Gives the outcome of the first contender, which is the library.
    async fn compare(&self, names: &[&str], percent: usize, report: &mut Report) -> Outcome {
        let mut outcomes = Vec::new();
        for name in names {
            outcomes.push(self.measure(name, percent).await);
        }
        let column = |figure: fn(&Outcome) -> f64| {
            Vec::from_iter(names.iter().copied().zip(outcomes.iter().map(figure)))
        };
        let measure = format!(
            "p99 on healthy clusters, with {percent}% of {} black-holed",
            self.clusters
        );
        let is_met = outcomes[0].stormy <= outcomes[0].calm * 1.2 + 10.0;
        let target = Some(("within 1.2 x no fault + 10 ms", is_met));
        report.compare(&measure, &column(|one| one.stormy), "ms", target);
        report.compare("p99 before the fault", &column(|one| one.calm), "ms", None);
        report.compare(
            "peak memory",
            &column(|one| one.peak_mebibytes),
            "MiB",
            None,
        );
        let measure = format!("requests to the dead clusters in {} s", self.seconds);
        report.compare(&measure, &column(|one| one.requests_to_the_dead), "", None);
        report.compare(
            "dials of them",
            &column(|one| one.dials_of_the_dead),
            "",
            None,
        );
        outcomes.swap_remove(0)
    }
}

pub async fn small(report: &mut Report) {
    let setup = Setup::new(10, 20, "4", 15).await;
    for percent in [40, 90] {
        setup.compare(&[OURS, KUBE_10], percent, report).await;
    }
}

pub async fn large(report: &mut Report) {
    let mut setup = Setup::new(1000, 40, "90", 30).await;
    let names = [OURS, GO, GO_TUNED, KUBE_10, KUBE];
    let full = setup.compare(&names, 90, report).await;
    setup.clusters /= 10;
    let tenth = setup.measure(OURS, 90).await;
    report.growth("the library's p99", [full.stormy, tenth.stormy], "ms");
    report.growth(
        "its peak memory",
        [full.peak_mebibytes, tenth.peak_mebibytes],
        "MiB",
    );
}
