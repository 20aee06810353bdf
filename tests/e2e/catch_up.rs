//! `--catch-up`. The tests write what the controllers would. `cargo bench-fleet` runs the real ones.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, fixtures::*, until};

use crate::{
    bed::*,
    discovery::argo_cluster,
    flux::{KUSTOMIZATION, Kind, RELEASE, bed_with_flux},
    support::*,
};

const APPLICATIONS: &str = "/apis/argoproj.io/v1alpha1/namespaces/default/applications";
const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
const RESET_AT: &str = "reconcile.fluxcd.io/resetAt";
const REFRESH: &str = "argocd.argoproj.io/refresh";
const FLUX: [&str; 2] = ["--discover=flux", "--catch-up=flux"];

fn long_ago() -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(1)
}

fn failed(kind: &str, reason: &str, at: Timestamp) -> Value {
    json!({
        "type": kind,
        "status": "False",
        "reason": reason,
        "message": "context deadline exceeded",
        "lastTransitionTime": at,
    })
}

async fn set_conditions(bed: &Bed, kind: &Kind, name: &str, conditions: &[Value]) {
    let status = json!({"status": {"conditions": conditions}});
    bed.patch(&format!("{}/status", kind.path(name)), &status)
        .await;
}

async fn put_failed(bed: &Bed, kind: &Kind, name: &str, conditions: &[Value]) {
    kind.put(bed, name, json!({"name": "shop"})).await;
    set_conditions(bed, kind, name, conditions).await;
}

async fn annotation(bed: &Bed, path: &str, key: &str) -> Value {
    bed.get(path).await["metadata"]["annotations"][key].take()
}

async fn until_asked(bed: &Bed, path: &str, key: &str) -> Value {
    until(async || annotation(bed, path, key).await, Value::is_string).await
}

/// Does what Flux does when it has handled a request.
async fn handle(bed: &Bed, kind: &Kind, name: &str) {
    let asked = until_asked(bed, &kind.path(name), REQUESTED_AT).await;
    let status = json!({"status": {"lastHandledReconcileAt": asked}});
    bed.patch(&format!("{}/status", kind.path(name)), &status)
        .await;
}

async fn flux_shop() -> (Bed, Proxy) {
    let bed = bed_with_flux().await;
    let (link, kubeconfig) = Bed::route(&bed.server, "shop");
    put_secret(&bed, "shop", json!({"value": kubeconfig.text()})).await;
    KUSTOMIZATION
        .put(&bed, "fine", json!({"name": "shop"}))
        .await;
    (bed, link)
}

/// Cuts the cluster off for over a second, and returns a time within the outage.
async fn cut_off(bed: &Bed, link: &Proxy) -> Timestamp {
    bed.status("shop", json!({"state": "Healthy"})).await;
    link.set(Fault::Refuse);
    let shown = bed.status("shop", json!({"state": "Unreachable"})).await;
    let start: Timestamp = shown["status"]["since"].as_str().unwrap().parse().unwrap();
    until(
        async || Timestamp::now(),
        |now| now.as_second() > start.as_second() + 1,
    )
    .await;
    start
}

/// The names of the objects of Flux and Argo CD that the hub has written, once for each write.
async fn written(bed: &Bed, hub: &Hub) -> Vec<String> {
    hub.probes("shop", 8).await;
    let mut writes = bed.writes("hub");
    let kinds = ["kustomizations", "helmreleases", "applications"];
    writes.retain(|write| write.code == 200 && kinds.contains(&write.resource.as_str()));
    let mut names = Vec::from_iter(writes.into_iter().map(|write| write.name));
    names.sort();
    names
}

#[tokio::test]
async fn flux_is_asked_once_for_what_the_outage_failed_even_across_restarts() {
    let (bed, link) = flux_shop().await;
    let mut hub = bed.hub(&FLUX).await;
    let during = cut_off(&bed, &link).await;
    let unreachable = failed("Ready", "ReconciliationFailed", during);
    for (name, ready) in [
        ("missed", unreachable.clone()),
        ("suspended", unreachable.clone()),
        (
            "failed-before",
            failed("Ready", "HealthCheckFailed", long_ago()),
        ),
        ("does-not-build", failed("Ready", "BuildFailed", during)),
        ("dependent", failed("Ready", "DependencyNotReady", during)),
    ] {
        put_failed(&bed, &KUSTOMIZATION, name, &[ready]).await;
    }
    for (name, spec) in [
        ("suspended", json!({"suspend": true})),
        ("dependent", json!({"dependsOn": [{"name": "missed"}]})),
    ] {
        bed.patch(&KUSTOMIZATION.path(name), &json!({"spec": spec}))
            .await;
    }
    for (name, at) in [("out-of-retries", during), ("bad-chart", long_ago())] {
        let conditions = [unreachable.clone(), failed("Released", "UpgradeFailed", at)];
        put_failed(&bed, &RELEASE, name, &conditions).await;
    }
    let count = async || {
        hub.cluster("shop").await["failing"]
            .as_array()
            .map(Vec::len)
    };
    until(count, |count| *count == Some(7)).await;
    let (_, described) = command(&["describe", "shop", "--server", &hub.url]).await;
    let line = described
        .lines()
        .find(|line| line.starts_with("HelmRelease default/bad-chart"));
    assert!(
        line.is_some_and(|line| line.contains("deadline exceeded")),
        "{described}"
    );

    hub.stop().await;
    link.set(Fault::None);
    hub = bed.hub(&FLUX).await;
    handle(&bed, &KUSTOMIZATION, "missed").await;
    for (name, is_reset) in [("out-of-retries", true), ("bad-chart", false)] {
        handle(&bed, &RELEASE, name).await;
        let asked = annotation(&bed, &RELEASE.path(name), REQUESTED_AT).await;
        let reset = annotation(&bed, &RELEASE.path(name), RESET_AT).await;
        assert_eq!(reset == asked, is_reset, "{name}");
    }
    assert_eq!(
        written(&bed, &hub).await,
        ["bad-chart", "missed", "out-of-retries"]
    );

    let ready = json!({"type": "Ready", "status": "True"});
    set_conditions(&bed, &KUSTOMIZATION, "missed", &[ready]).await;
    handle(&bed, &KUSTOMIZATION, "dependent").await;
    hub.stop().await;
    hub = bed.hub(&FLUX).await;
    hub.reaches("shop", "Healthy").await;
    assert_eq!(
        written(&bed, &hub).await,
        ["bad-chart", "dependent", "missed", "out-of-retries"]
    );
}

#[tokio::test]
async fn a_controller_has_three_requests_open() {
    let (bed, link) = flux_shop().await;
    let _hub = bed.hub(&FLUX).await;
    let during = cut_off(&bed, &link).await;
    let names = ["a", "b", "c", "d"];
    for name in names {
        put_failed(
            &bed,
            &KUSTOMIZATION,
            name,
            &[failed("Ready", "PruneFailed", during)],
        )
        .await;
    }
    link.set(Fault::None);
    let mut times: Vec<Timestamp> = Vec::new();
    for name in names {
        let asked = until_asked(&bed, &KUSTOMIZATION.path(name), REQUESTED_AT).await;
        times.push(asked.as_str().unwrap().parse().unwrap());
    }
    times.sort();
    // Nothing handles them, so the fourth comes only when the hub has given up on the first.
    let has_waited = |time: &Timestamp| time.duration_since(times[0]).as_secs() >= 5;
    assert_eq!(
        Vec::from_iter(times.iter().map(has_waited)),
        [false, false, false, true],
        "{times:?}"
    );
}

#[tokio::test]
async fn with_the_proxy_it_is_on_and_covers_an_outage_that_only_the_proxy_has_seen() {
    let (bed, link) = flux_shop().await;
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "x"}});
    let unusable = Kubeconfig::default().with("a", &link.url(), plugin);
    put_secret(&bed, "shop", json!({"value": unusable.text()})).await;
    let hub = bed
        .hub(&["--discover=flux", "--proxy-listen=127.0.0.1:0"])
        .await;
    hub.reaches("shop", "Invalid").await;
    let caller = hub.caller().await;
    let target = link.address.to_string();
    let connection = caller.connect(&target).await.unwrap();
    link.set(Fault::BlackHole);
    connection.until_closed().await;
    let mut refused = failed("Ready", "ReconciliationFailed", Timestamp::now());
    refused["message"] = caller.refusal(&target).await.into();
    put_failed(&bed, &KUSTOMIZATION, "missed", &[refused]).await;

    link.set(Fault::None);
    until_asked(&bed, &KUSTOMIZATION.path("missed"), REQUESTED_AT).await;
}

fn sync(phase: &str, is_automated: bool, at: Timestamp) -> Value {
    let state = json!({
        "phase": phase,
        "message": "one or more objects failed to apply",
        "finishedAt": at,
        "operation": {"initiatedBy": {"automated": is_automated}},
    });
    json!({"sync": {"status": "OutOfSync"}, "operationState": state})
}

async fn put_application(
    bed: &Bed,
    name: &str,
    destination: Value,
    automated: Value,
    status: Value,
) {
    let application = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name},
        "spec": {"destination": destination, "syncPolicy": {"automated": automated}},
        "status": status,
    });
    bed.post(APPLICATIONS, &application).await;
}

async fn argo_shop() -> (Bed, Proxy) {
    let bed = Bed::new(&[]).await;
    bed.install_crd(&argocd_crd("Application")).await;
    let link = Proxy::to(bed.server.address);
    argo_cluster(&bed, "cluster-1", "shop", &link.url()).await;
    (bed, link)
}

#[tokio::test]
async fn argo_cd_forgets_only_the_automated_syncs_that_the_outage_failed() {
    let (bed, link) = argo_shop().await;
    let same_address = Kubeconfig::of(&link.url(), "tenant");
    register(&bed, "of-a-tenant", &same_address, json!({})).await;
    let hub = bed.hub(&["--discover=argocd", "--catch-up=argocd"]).await;
    let during = cut_off(&bed, &link).await;
    let message = format!("failed to get cluster info for \"{}\"", link.url());
    let unknown = json!({"conditions": [{"type": "ComparisonError", "message": message}]});
    let by_name = json!({"name": "shop"});
    let by_server = json!({"server": format!("{}/", link.url())});
    let on = json!({});
    for (name, destination, automated, status) in [
        ("gave-up", &by_name, &on, sync("Failed", true, during)),
        ("retrying", &by_server, &on, sync("Running", true, during)),
        ("unknown", &by_name, &on, unknown),
        (
            "manual",
            &by_name,
            &Value::Null,
            sync("Failed", true, during),
        ),
        (
            "disabled",
            &by_name,
            &json!({"enabled": false}),
            sync("Failed", true, during),
        ),
        ("by-a-person", &by_name, &on, sync("Failed", false, during)),
        (
            "failed-before",
            &by_name,
            &on,
            sync("Failed", true, long_ago()),
        ),
        (
            "elsewhere",
            &json!({"name": "other"}),
            &on,
            sync("Failed", true, during),
        ),
    ] {
        put_application(&bed, name, destination.clone(), automated.clone(), status).await;
    }
    let count = async || {
        hub.cluster("shop").await["failing"]
            .as_array()
            .map(Vec::len)
    };
    until(count, |count| *count == Some(7)).await;
    assert_eq!(hub.cluster("of-a-tenant").await["failing"], Value::Null);

    link.set(Fault::None);
    for name in ["gave-up", "retrying", "unknown"] {
        let path = format!("{APPLICATIONS}/{name}");
        assert_eq!(until_asked(&bed, &path, REFRESH).await, "normal");
        let nothing_synced = json!({"operation": null, "status": {"operationState": null}});
        bed.assert_has(&path, &nothing_synced).await;
    }
    assert_eq!(
        written(&bed, &hub).await,
        ["gave-up", "retrying", "unknown"]
    );
}

#[tokio::test]
async fn after_a_pause_argo_cd_is_asked_to_look_at_what_it_has_skipped() {
    let (bed, link) = argo_shop().await;
    let synced = json!({"sync": {"status": "Synced"}});
    put_application(&bed, "skipped", json!({"name": "shop"}), json!({}), synced).await;
    let pausing = ["--argocd-pause-after=300ms", "--pause-max-fraction=1"];
    let _hub = bed
        .hub(&[["--discover=argocd", "--catch-up=argocd"], pausing].concat())
        .await;
    cut_off(&bed, &link).await;
    bed.status("shop", condition("Paused", "Paused")).await;

    link.set(Fault::None);
    until_asked(&bed, &format!("{APPLICATIONS}/skipped"), REFRESH).await;
    let unpaused = annotated(json!({"argocd.argoproj.io/skip-reconcile": null}));
    bed.assert_has(&secret("cluster-1"), &unpaused).await;
}
