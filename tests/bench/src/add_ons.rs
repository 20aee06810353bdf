//! Real add-ons, from their Go modules: installed, upgraded, rolled back and uninstalled beside the
//! real kube-controller-manager.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use testbed::{
    ApiServer, ControllerManager, Fault, Kubeconfig, Kubectl, Proxy, audit::Audited, fixtures::*,
    process::Scratch, tools,
};

use crate::{
    delivery::{hub_of, with_resets},
    fleet, go,
    report::{Report, now, pause},
};

const SLOW_BYTES_A_SECOND: usize = 256_000 / 8;
const QUIET_SECONDS: f64 = 10.0;

struct AddOn {
    name: &'static str,
    /// Rendered, as first installed and as upgraded.
    versions: [Vec<u8>; 2],
    on_slow_link: bool,
}

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

fn chart(module: &str, folder: &str, name: &str, values: &str) -> Vec<u8> {
    let mut helm = Command::new(tools::program("helm"));
    helm.args(["template", name])
        .arg(go::download(module).join(folder));
    helm.args([
        "--include-crds",
        "--kube-version=1.34.3",
        "--namespace",
        name,
        "--set",
        values,
    ]);
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    [format!("{namespace}\n").into_bytes(), output(&mut helm)].concat()
}

fn add_ons() -> [AddOn; 4] {
    let cert_manager = |version: &str| {
        let module = format!("github.com/cert-manager/cert-manager@{version}");
        let values =
            format!("crds.enabled=true,startupapicheck.image.tag={version},image.tag={version}");
        chart(
            &module,
            "deploy/charts/cert-manager",
            "cert-manager",
            &values,
        )
    };
    // This module has one version, so the upgrade is one of values. It changes the hooks' Jobs too.
    let ingress = |values: &str| {
        let module = "k8s.io/ingress-nginx@v0.0.0-20240708192948-52c50467d67d";
        let values = format!("controller.admissionWebhooks.patch.podAnnotations.run={values}");
        chart(module, "charts/ingress-nginx", "ingress-nginx", &values)
    };
    let metrics = |version: &str| {
        let module = format!("sigs.k8s.io/metrics-server@{version}");
        chart(
            &module,
            "charts/metrics-server",
            "metrics-server",
            "replicas=2",
        )
    };
    let prometheus = |version: &str| {
        let module = go::download(&format!(
            "github.com/prometheus-operator/prometheus-operator@{version}"
        ));
        let files = [
            "bundle.yaml",
            "example/user-guides/getting-started/prometheus.yaml",
        ];
        files
            .map(|file| std::fs::read(module.join(file)).unwrap())
            .join(&b"\n---\n"[..])
    };
    let add_on = |name, versions, on_slow_link| AddOn {
        name,
        versions,
        on_slow_link,
    };
    [
        add_on(
            "ingress-nginx",
            ["one", "two,controller.metrics.enabled=true"].map(ingress),
            false,
        ),
        add_on(
            "cert-manager",
            ["v1.21.0", "v1.21.3"].map(cert_manager),
            false,
        ),
        add_on("metrics-server", ["v0.7.2", "v0.8.1"].map(metrics), false),
        add_on(
            "prometheus-operator",
            ["v0.83.0", "v0.85.0"].map(prometheus),
            true,
        ),
    ]
}

struct Trial {
    binary: PathBuf,
    folder: Scratch,
    management: ApiServer,
    workload: ApiServer,
}

impl Trial {
    async fn clusterhub(&self, args: &[&str]) {
        let kubeconfig = Kubeconfig::of(&self.management.url(), "admin").text();
        let mut command = Command::new(&self.binary);
        command
            .args(args)
            .env("KUBECONFIG", self.folder.write("kubeconfig", kubeconfig));
        let printed = tokio::task::spawn_blocking(move || output(&mut command))
            .await
            .unwrap();
        eprint!("{}", String::from_utf8_lossy(&printed));
    }

    fn writes(&self) -> usize {
        self.workload
            .audit("bench")
            .into_iter()
            .filter(Audited::is_write)
            .count()
    }

    async fn writes_at_rest(&self) -> usize {
        let before = self.writes();
        pause(QUIET_SECONDS).await;
        self.writes() - before
    }

    /// Gives the seconds that each step took, and the writes after each had ended.
    async fn life_of(&self, add_on: &AddOn) -> (Vec<(&'static str, f64)>, usize) {
        let name = add_on.name;
        let api = self.management.api();
        let set = format!("{SETS}/{name}");
        let mut times = Vec::new();
        let mut late_writes = 0;
        for (step, version) in [("install", Some(0)), ("upgrade", Some(1)), ("undo", None)] {
            let started = now();
            if let Some(version) = version {
                let file = self
                    .folder
                    .write("rendered.yaml", &add_on.versions[version]);
                self.clusterhub(&["deliver", name, "-f", &file, "--all-clusters"])
                    .await;
            } else {
                self.clusterhub(&["rollout", "undo", name]).await;
            }
            self.clusterhub(&["rollout", "status", name, "--timeout=10m"])
                .await;
            times.push((step, now() - started));
            late_writes += self.writes_at_rest().await;
        }
        api.patch(&set, &json!({"spec": {"deletionPolicy": "Delete"}}))
            .await;
        api.shows(
            &set,
            json!({"metadata": {"finalizers": ["clusterhub.dev/clusterhub"]}}),
        )
        .await;
        let started = now();
        api.delete(&set).await;
        api.shows(&set, Value::Null).await;
        times.push(("uninstall", now() - started));
        (times, late_writes + self.writes_at_rest().await)
    }

    /// Of all kinds but those that are never pruned unasked, and those that controllers derive.
    async fn objects_left(&self, set: &str) -> usize {
        let kubectl = Kubectl::direct(&Kubeconfig::of(&self.workload.url(), "admin"));
        let kinds = kubectl
            .run(&["api-resources", "--verbs=list", "-o=name"])
            .await
            .unwrap();
        let stays = [
            "namespaces",
            "customresourcedefinitions",
            "componentstatuses",
        ];
        let is_counted = |kind: &&str| !stays.iter().any(|staying| kind.starts_with(staying));
        let kinds = kinds
            .lines()
            .filter(is_counted)
            .collect::<Vec<_>>()
            .join(",");
        let selector = format!("-l=clusterhub.dev/set={set}");
        let left = kubectl
            .run(&["get", &kinds, "-A", &selector, "-o=name"])
            .await
            .unwrap();
        left.lines()
            .inspect(|object| eprintln!("    left: {object}"))
            .count()
    }
}

pub async fn run(binary: &Path, report: &mut Report) {
    let add_ons = add_ons();
    let (management, workload) = tokio::join!(fleet::server(0), ApiServer::start());
    let _controllers = ControllerManager::start(&workload, "*");
    let link = Proxy::to(workload.address);
    let _hub = hub_of(binary, &management, &link).await;
    let trial = Trial {
        binary: binary.into(),
        folder: Scratch::default(),
        management,
        workload,
    };
    for add_on in &add_ons {
        let name = add_on.name;
        let ((times, late_writes), over) = if add_on.on_slow_link {
            link.set(Fault::Throttle(SLOW_BYTES_A_SECOND));
            (
                with_resets(&link, 60.0, trial.life_of(add_on)).await,
                ", at 256 kbit/s with a reset every 60 s",
            )
        } else {
            link.set(Fault::None);
            (trial.life_of(add_on).await, "")
        };
        report.compare(&format!("{name}{over}"), &times, "s", None);
        let left = trial.objects_left(name).await;
        report.compare(
            name,
            &[
                ("writes at rest", late_writes as f64),
                ("objects left", left as f64),
            ],
            "",
            Some(("none", late_writes + left == 0)),
        );
    }
}
