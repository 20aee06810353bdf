//! How soon a silent failure and a recovery are noticed, at default flags.

use std::{path::Path, time::Duration};

use futures::future::join_all;
use testbed::{Fault, Hub};

use crate::{
    contender::{Contender, GO, GO_TUNED, OURS},
    fleet::{self, Fleet, name, reach, synced},
    report::{Report, now, pause, percentile},
};

/// Each fault starts a little after the one before, so that they meet every phase of the probes and
/// the backoff.
const CUT: usize = 40;

/// When a cluster first entered a state after `since`.
async fn entered(hub: &Hub, number: usize, state: &str, since: f64) -> Option<f64> {
    let cluster = hub
        .get(&format!("/api/v1/clusters/default/{}", name(number)))
        .await;
    let steps = cluster["transitions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|step| step["state"] == state);
    let times = steps.map(|step| {
        step["at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_duration()
            .as_secs_f64()
    });
    times.map(|at| at - since).find(|after| *after > 0.0)
}

pub async fn run(binary: &Path, report: &mut Report) {
    let server = fleet::server(3).await;
    let ours = Fleet::new(&server, CUT + 20);
    let theirs = Fleet::new(&server, CUT);
    let [stock, tuned] = [GO, GO_TUNED].map(|peer| Contender::start(peer, "nodes", &theirs));
    let hub = ours.hub(binary, &[]).await;
    tokio::join!(
        reach(CUT + 20, async || synced(&hub).await),
        stock.synced(CUT),
        tuned.synced(CUT)
    );
    pause(5.0).await;

    let outage = async |number: usize| {
        let mut times = [0.0; 2];
        for (time, (wait, fault)) in times.iter_mut().zip([
            (0.25 * number as f64, Fault::BlackHole),
            (65.0 + 0.6 * number as f64, Fault::None),
        ]) {
            pause(wait).await;
            ours.links[number].set(fault);
            theirs.links[number].set(fault);
            *time = now();
        }
        pause(42.0).await;
        let peer_saw = |peer: &Contender, kind: &str, since: f64| {
            peer.events(kind)
                .iter()
                .find(|(at, cluster, _)| *at > since && *cluster == name(number))
                .map(|event| event.0 - since)
        };
        let seen = [
            entered(&hub, number, "Degraded", times[0]).await,
            entered(&hub, number, "Unreachable", times[0]).await,
            entered(&hub, number, "Healthy", times[1]).await,
            peer_saw(&stock, "down", times[0]),
            peer_saw(&stock, "synced", times[1]),
            peer_saw(&tuned, "down", times[0]),
            peer_saw(&tuned, "synced", times[1]),
        ];
        seen.map(|seconds| seconds.unwrap_or(f64::INFINITY))
    };
    let stalls = async |number: usize| {
        for _ in 0..20 {
            pause(1.0 + 2.0 * fastrand::f64()).await;
            ours.links[number].set(Fault::BlackHole);
            pause(2.0).await;
            ours.links[number].set(Fault::None);
        }
    };
    for link in &ours.links[CUT + 10..] {
        link.set(Fault::Delay(Duration::from_millis(300)));
        link.reset_open_connections();
    }
    let (outages, _) = tokio::join!(
        join_all((0..CUT).map(outage)),
        join_all((CUT..CUT + 10).map(stalls))
    );

    let worst = |column: usize| percentile(outages.iter().map(|seen| seen[column]).collect(), 100);
    report.one(
        &format!("leaves Healthy, worst of {CUT}"),
        worst(0),
        "s",
        Some(("within 8 s", worst(0) <= 8.0)),
    );
    let target = (
        "within 15 s, and 4 x sooner than controller-runtime",
        worst(1) <= 15.0 && worst(1) * 4.0 <= worst(3),
    );
    report.compare(
        &format!("silent failure noticed, worst of {CUT}"),
        &[(OURS, worst(1)), (GO, worst(3)), (GO_TUNED, worst(5))],
        "s",
        Some(target),
    );
    report.compare(
        &format!("recovery noticed, worst of {CUT}"),
        &[(OURS, worst(2)), (GO, worst(4)), (GO_TUNED, worst(6))],
        "s",
        Some(("within 21 s", worst(2) <= 21.0)),
    );
    let tripped = join_all((CUT..CUT + 20).map(|number| entered(&hub, number, "Unreachable", 0.0)))
        .await
        .iter()
        .flatten()
        .count();
    report.one(
        "made Unreachable by 200 stalls of 2 s or a 600 ms round trip",
        tripped as f64,
        "",
        Some(("none", tripped == 0)),
    );
}
