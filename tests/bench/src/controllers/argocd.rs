//! Argo CD's application controller. Its repository server
//! and Redis run beside it.
//!
//! Argo CD caches only ConfigMaps, which spares the machine. Its other settings are the defaults.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::{
    Api, fixtures,
    pki::AUTHORITY,
    ports::free_port,
    process::{Process, Scratch},
};

use super::{Choice, Stage, Subject, Targets, Trial, object_name};
use crate::{fleet, report::Report};

const API: &str = "/apis/argoproj.io/v1alpha1/namespaces/default";
const MANIFEST: &str = "function(name, value) {
  apiVersion: 'v1',
  kind: 'ConfigMap',
  metadata: {name: name, labels: {value: value}},
}
";

struct ArgoCd {
    binary: PathBuf,
    redis: String,
    repo_server: String,
}

impl Subject for ArgoCd {
    const OBJECTS_IN_A_CLUSTER: usize = 5;
    const LABEL: &str = "value";
    const PACE: f64 = 1.0;
    const GIVES_UP_AFTER: f64 = 270.0;
    const DISCOVER: &str = "argocd";
    const TARGETS: Targets = Targets {
        extra: 8.0,
        normal_from: 10.0,
        // Argo CD retries all the failed syncs together, which takes both cores for a moment.
        slack: 0.5,
    };

    fn written_kind() -> ApiResource {
        ApiResource::erase::<ConfigMap>(&())
    }

    fn command(&self, folder: &Scratch) -> Command {
        // Its metrics cannot be turned off or kept to loopback.
        let mut command = self.program("argocd-application-controller", folder);
        command.args(["--namespace=default", "--repo-server", &self.repo_server]);
        command.arg(format!("--commit-server=127.0.0.1:{}", free_port()));
        command.arg(format!("--metrics-port={}", free_port()));
        command
    }

    fn change(object: &str, value: u64) -> (String, Value) {
        let source = json!({"directory": directory(object, value)});
        (
            format!("{API}/applications/{object}"),
            json!({"spec": {"source": source}}),
        )
    }
}

impl ArgoCd {
    /// The one binary is each of Argo CD's programs.
    fn program(&self, name: &str, folder: &Scratch) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["--redis", &self.redis, "--loglevel=warn"]);
        command
            .env("ARGOCD_BINARY_NAME", name)
            .env("ARGOCD_GPG_ENABLED", "false");
        command
            .env("HOME", folder.path(""))
            .env("TMPDIR", folder.path(""));
        command
    }

    fn start_repo_server(&self, port: u16, folder: &Scratch) -> Process {
        // Argo CD's image has this script, which checks a commit's signature.
        std::os::unix::fs::symlink("/bin/true", folder.path("git-verify-wrapper.sh")).unwrap();
        let path = format!("{}:{}", folder.path(""), std::env::var("PATH").unwrap());
        let mut command = self.program("argocd-repo-server", folder);
        command.args(["--address=127.0.0.1", "--metrics-address=127.0.0.1"]);
        command.args([
            format!("--port={port}"),
            format!("--metrics-port={}", free_port()),
        ]);
        command
            .env("ARGOCD_ASK_PASS_SOCK", folder.path("ask-pass"))
            .env("PATH", path);
        Process::spawn(&mut command, folder.path("repo-server.log"))
    }
}

pub async fn run(binary: Option<&Path>, choice: Choice<'_>, report: &mut Report) {
    let [redis_port, repo_port] = [free_port(), free_port()];
    let argocd = ArgoCd {
        binary: binary.expect("this scenario needs --argocd").into(),
        redis: format!("127.0.0.1:{redis_port}"),
        repo_server: format!("127.0.0.1:{repo_port}"),
    };
    let folder = Scratch::default();
    let mut redis = Command::new("redis-server");
    redis.args([
        "--bind",
        "127.0.0.1",
        "--save",
        "",
        "--port",
        &redis_port.to_string(),
    ]);
    let _redis = Process::spawn(&mut redis, folder.path("redis.log"));
    let _repo_server = argocd.start_repo_server(repo_port, &folder);
    let repository = Scratch::default();
    commit_manifest(&repository);

    let stage = Stage::new::<ArgoCd>(&choice).await;
    install(&stage.api).await;
    for cluster in 0..stage.shape.clusters {
        let name = fleet::name(cluster);
        stage.server_of(cluster).api().namespace(&name).await;
        let port = stage.links[cluster].address.port();
        stage
            .api
            .post(fixtures::SECRETS, &cluster_secret(&name, port))
            .await;
        let one = |index| application(&object_name(cluster, index), &name, &repository);
        let applications = (0..stage.shape.objects_each).map(one);
        stage
            .api
            .post_all(&format!("{API}/applications"), applications)
            .await;
    }
    stage
        .measure(&argocd, Trial::all_with::<ArgoCd>([]), choice.work, report)
        .await;
}

fn commit_manifest(repository: &Scratch) {
    repository.write("main.jsonnet", MANIFEST);
    for args in [
        &["init"][..],
        &["add", "."],
        &["commit", "--no-gpg-sign", "--message=Add"],
    ] {
        let mut git = Command::new("git");
        git.args([
            "-c",
            "user.name=bench",
            "-c",
            "user.email=bench@example.invalid",
        ]);
        let output = git.args(args).current_dir(repository.path("")).output();
        assert!(output.expect("this scenario needs git").status.success());
    }
}

async fn install(api: &Api) {
    for kind in ["Application", "AppProject"] {
        api.install_crd(&fixtures::argocd_crd(kind)).await;
    }
    let metadata = |name| json!({"name": name, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let secret = json!({
        "metadata": metadata("argocd-secret"),
        "stringData": {"server.secretkey": "for the benchmark"},
    });
    api.post(fixtures::SECRETS, &secret).await;
    let only_config_maps = json!([{"apiGroups": [""], "kinds": ["ConfigMap"], "clusters": ["*"]}]);
    let settings = json!({
        "cluster.inClusterEnabled": "false",
        "resource.inclusions": only_config_maps.to_string(),
    });
    let config = json!({"metadata": metadata("argocd-cm"), "data": settings});
    api.post(fixtures::CONFIG_MAPS, &config).await;
    let project = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "AppProject",
        "metadata": {"name": "default"},
        "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]},
    });
    api.post(&format!("{API}/appprojects"), &project).await;
}

/// Each cluster is one namespace of its server.
fn cluster_secret(name: &str, port: u16) -> Value {
    let user = AUTHORITY.issue("controller");
    let tls = json!({
        "serverName": "localhost",
        "caData": STANDARD.encode(AUTHORITY.pem()),
        "certData": STANDARD.encode(user.certificate),
        "keyData": STANDARD.encode(user.key),
    });
    json!({
        "metadata": {"name": name, "labels": {"argocd.argoproj.io/secret-type": "cluster"}},
        "stringData": {
            "name": name,
            // Go skips `HTTPS_PROXY` for `localhost`.
            "server": format!("https://LOCALHOST:{port}"),
            "namespaces": name,
            "config": json!({"tlsClientConfig": tls}).to_string(),
        },
    })
}

fn application(name: &str, cluster: &str, repository: &Scratch) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name},
        "spec": {
            "project": "default",
            "destination": {"name": cluster, "namespace": cluster},
            "syncPolicy": {"automated": {"selfHeal": true}},
            "source": {
                "repoURL": format!("file://{}", repository.path("")),
                "path": ".",
                "directory": directory(name, 0),
            },
        },
    })
}

fn directory(name: &str, value: u64) -> Value {
    let arguments = json!([
        {"name": "name", "value": name},
        {"name": "value", "value": format!("v{value}")},
    ]);
    json!({"jsonnet": {"tlas": arguments}})
}
