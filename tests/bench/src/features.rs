//! The hub's own features, each while some clusters are black-holed.

use std::{ops::Range, path::Path};

use futures::{StreamExt, future::join_all};
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use testbed::{Api, ApiServer, Fault, Hub, Kubeconfig, fixtures::*, process::Scratch};

use crate::{
    fleet::{self, Fleet, name, reach, synced},
    report::{Report, now, pause, percentile},
};

pub async fn managing(binary: &Path, server: &ApiServer, args: &[&str]) -> Hub {
    install_own(&server.api(), binary).await;
    Hub::start(binary, &Kubeconfig::of(&server.url(), "hub"), args, &[]).await
}

pub async fn discovery(binary: &Path, report: &mut Report) {
    let server = fleet::server(1).await;
    let api = server.api();
    let fleet = Fleet::new(&server, 20);
    for crd in ["clusters.cluster.x-k8s.io", "machines.cluster.x-k8s.io"] {
        install_foreign(&api, crd).await;
    }
    let hub = managing(binary, &server, &[]).await;
    let appear = async |number: usize| {
        capi_machine(&api, &name(number), 0).await;
        let started = now();
        capi_cluster(
            &api,
            &name(number),
            &Kubeconfig::of(&fleet.links[number].url(), "bench"),
            json!({}),
        )
        .await;
        api.shows(
            &format!("{CLUSTERS}/{}", name(number)),
            json!({"status": {"state": "Healthy", "machines": {"ready": 1}}}),
        )
        .await;
        (now() - started) * 1e3
    };
    join_all((0..10).map(appear)).await;

    // Each new cluster appears just after all the old ones have been given work.
    let worst_of = async |numbers: Range<usize>, seconds_apart: f64| {
        let mut worst = 0.0;
        for number in numbers {
            join_all((0..10).map(async |old| capi_machine(&api, &name(old), number).await)).await;
            worst = appear(number).await.max(worst);
            pause(seconds_apart).await;
        }
        worst
    };
    let calm = worst_of(10..15, 0.0).await;
    for link in &fleet.links[..4] {
        link.set(Fault::BlackHole);
    }
    let mut ready = 0;
    let sample_the_queue = async {
        loop {
            let summary = hub.get("/api/v1/summary").await;
            ready = summary["queue"]["ready"].as_u64().unwrap().max(ready);
            pause(0.005).await;
        }
    };
    let stormy = tokio::select! {
        worst = worst_of(15..20, 3.0) => worst,
        never = sample_the_queue => never,
    };

    let values = [("4 of 10 black-holed", stormy), ("no fault", calm)];
    report.compare(
        "a new cluster is Healthy with its Machine matched, worst of 5",
        &values,
        "ms",
        Some(("within 2 s", stormy <= 2e3)),
    );
    report.one(
        "longest ready queue, sampled every 5 ms during the fault",
        ready as f64,
        "",
        Some(("near zero", ready <= 2)),
    );
}

pub async fn host_endpoints(binary: &Path, report: &mut Report) {
    let (server, others) = tokio::join!(fleet::server(1500), fleet::server(100));
    let api = server.api();
    let dark = Fleet::new(&others, 4);
    for api in [&api, &others.api()] {
        install_foreign(api, "hostendpoints.projectcalico.org").await;
    }
    // A server ends the watches of a new CRD once, a few seconds after it is created.
    pause(6.0).await;
    let user = testbed::server::certificate_user(&testbed::pki::AUTHORITY.issue("bench"));
    let hub = Hub::start(
        binary,
        &dark.kubeconfig().with("busy", &server.url(), user),
        &["--standalone", "--host-endpoints"],
        &[],
    )
    .await;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "projectcalico.org",
        "v3",
        "HostEndpoint",
    ));
    let endpoints = kube::Api::<DynamicObject>::all_with(api.client.clone(), &kind);
    let mut events = watcher(endpoints, watcher::Config::default())
        .applied_objects()
        .boxed();
    reach(5, async || synced(&hub).await).await;
    for link in &dark.links {
        link.set(Fault::BlackHole);
    }
    let mut waits = Vec::new();
    let mut made = 0;
    for number in 2000..2100 {
        let started = now();
        let wanted = format!("node-{number}-auto-hep");
        api.post(NODES, &node(number)).await;
        while !events
            .next()
            .await
            .unwrap()
            .is_ok_and(|new| new.metadata.name.as_ref() == Some(&wanted))
        {
            made += 1;
        }
        waits.push((now() - started) * 1e3);
        pause(0.05 * fastrand::f64()).await;
    }
    let p99 = percentile(waits, 99);
    let backlog = 1500.0 - f64::from(made);
    report.one(
        "a new node's HostEndpoint, p99 of 100",
        p99,
        "ms",
        Some(("within 250 ms", p99 <= 250.0)),
    );
    report.one(
        "nodes that still awaited theirs at the end",
        backlog,
        "",
        Some(("at least 1,000", backlog >= 1000.0)),
    );
}

pub async fn manifests(binary: &Path, report: &mut Report) {
    // Each cluster needs a server of its own here, or they would all claim the same objects.
    let mut servers = Vec::new();
    for _ in 0..5 {
        servers.extend(join_all([0, 0].map(fleet::server)).await);
    }
    let api = servers[0].api();
    let hub = managing(binary, &servers[0], &[]).await;
    let links: Vec<_> = servers
        .iter()
        .map(|server| testbed::Proxy::to(server.address))
        .collect();
    for (number, link) in links.iter().enumerate() {
        register(
            &api,
            &name(number),
            &Kubeconfig::of(&link.url(), "bench"),
            json!({}),
        )
        .await;
    }
    let objects = |value: usize| {
        config_maps(
            (10..30).map(|number| format!("o{number}")),
            &value.to_string(),
        )
    };
    put_set(&api, "set", &objects(0), json!({})).await;
    hub.shows(
        "/api/v1/manifestsets/default/set",
        json!({"clusters": {"applied": 10}}),
    )
    .await;
    let healthy: Vec<Api> = servers[..6].iter().map(ApiServer::api).collect();
    let last_object = format!("{CONFIG_MAPS}/o29");
    let median_of = async |values: Range<usize>| {
        let mut times = Vec::new();
        for value in values {
            pause(2.5).await;
            let started = now();
            put_source(&api, "set", &objects(value)).await;
            let changed = json!({"data": {"value": value.to_string()}});
            let arrives = async |api: &Api| api.shows(&last_object, changed.clone()).await;
            join_all(healthy.iter().map(arrives)).await;
            times.push((now() - started) * 1e3);
        }
        percentile(times, 50)
    };
    // Four servers that get no work leave the cores to the other six, so the measure without a
    // fault must spare them too. Otherwise the fault would speed the delivery up.
    let suspend_four = async |suspend: bool| {
        for number in 6..10 {
            let path = format!("{CLUSTERS}/{}", name(number));
            api.patch(&path, &json!({"spec": {"suspend": suspend}}))
                .await;
        }
    };
    suspend_four(true).await;
    let calm = median_of(1..6).await;
    suspend_four(false).await;
    for server in &servers[6..] {
        server
            .api()
            .shows(&last_object, json!({"data": {"value": "5"}}))
            .await;
    }
    // Three of the five changes come before the hub has given up on these four.
    pause(2.5).await;
    for link in &links[6..] {
        link.set(Fault::BlackHole);
    }
    let stormy = median_of(6..11).await;
    let values = [("4 of 10 black-holed", stormy), ("those 4 suspended", calm)];
    report.compare(
        "20 changed objects reach 6 clusters, median of 5",
        &values,
        "ms",
        Some(("within 1.5 x", stormy <= calm * 1.5)),
    );
}

pub async fn check(binary: &Path, report: &mut Report) {
    let server = fleet::server(0).await;
    let folder = Scratch::default();
    let fleet = Fleet::new(&server, 100);
    fleet.afflict(40, Fault::BlackHole);
    let file = folder.write("config", fleet.kubeconfig().text());
    let started = now();
    let output = tokio::process::Command::new(binary)
        .args(["check", "--kubeconfig", &file])
        .output()
        .await
        .unwrap();
    let seconds = now() - started;
    assert!(output.stdout.ends_with(b"60 of 100 contexts work\n"));
    report.one(
        "100 contexts, 40 black-holed",
        seconds,
        "s",
        Some(("about one connect timeout (5 s)", seconds <= 6.0)),
    );
}
