//! Flux's kustomize-controller.
//!
//! A file server and a GitRepository's status stand in for source-controller.

use std::{convert::Infallible, path::PathBuf, process::Command};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::{Api, fixtures, process::Scratch};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{Choice, Failure, Protection, Stage, Subject, Targets, Trial, object_name};
use crate::{fleet, go, report::Report};

const MODULE: &str = "controllers/flux";
const PACKAGE: &str = "github.com/fluxcd/kustomize-controller";
const KUSTOMIZATIONS: &str =
    "/apis/kustomize.toolkit.fluxcd.io/v1/namespaces/default/kustomizations";
const REPOSITORIES: &str = "/apis/source.toolkit.fluxcd.io/v1/namespaces/default/gitrepositories";
const MANIFEST: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: ${name}
  namespace: default
  labels:
    value: ${value}
";

struct Flux {
    binary: PathBuf,
}

impl Subject for Flux {
    const OBJECTS_IN_A_CLUSTER: usize = 5;
    const LABEL: &str = "value";
    const PACE: f64 = 0.5;
    const DISCOVER: &str = "flux";
    const TARGETS: Targets = Targets {
        extra: 8.0,
        normal_from: 10.0,
        slack: 0.1,
    };

    fn written_kind() -> ApiResource {
        ApiResource::erase::<ConfigMap>(&())
    }

    fn command(&self, folder: &Scratch) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0"]);
        command.env("TMPDIR", folder.path(""));
        command
    }

    fn change(object: &str, value: u64) -> (String, Value) {
        let post_build = json!({"substitute": {"value": format!("v{value}")}});
        (
            format!("{KUSTOMIZATIONS}/{object}"),
            json!({"spec": {"postBuild": post_build}}),
        )
    }
}

pub async fn run(choice: Choice<'_>, report: &mut Report) {
    let flux = Flux {
        binary: go::build(MODULE, PACKAGE, "kustomize-controller"),
    };
    let stage = Stage::new::<Flux>(&choice).await;
    stage
        .install_crds(&go::source_of(MODULE, PACKAGE).join("config/crd/bases"))
        .await;
    let _file_server = publish_repository(&stage.api).await;
    for cluster in 0..stage.shape.clusters {
        let secret = fleet::name(cluster);
        fixtures::put_secret(
            &stage.api,
            &secret,
            json!({"value": stage.kubeconfig(cluster)}),
        )
        .await;
        let one = |index| kustomization(&object_name(cluster, index), &secret);
        stage
            .api
            .post_all(KUSTOMIZATIONS, (0..stage.shape.objects_each).map(one))
            .await;
    }
    // By then Flux has closed its idle connections.
    let after_a_rest = Trial {
        quiet: 180.0,
        ..Trial::new(
            "black-hole-after-a-rest",
            Protection::SidecarWithHub,
            Failure::BlackHole,
        )
    };
    let trials = Trial::all_with::<Flux>([after_a_rest]);
    stage.measure(&flux, trials, choice.work, report).await;
}

fn kustomization(name: &str, secret: &str) -> Value {
    json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": name},
        "spec": {
            "interval": "10m",
            "prune": true,
            "sourceRef": {"kind": "GitRepository", "name": "fleet"},
            "kubeConfig": {"secretRef": {"name": secret}},
            "postBuild": {"substitute": {"name": name, "value": "v0"}},
        },
    })
}

/// Serves the repository's archive until the result is dropped.
async fn publish_repository(api: &Api) -> AbortOnDropHandle<()> {
    for (plural, kind) in [
        ("gitrepositories", "GitRepository"),
        ("ocirepositories", "OCIRepository"),
        ("buckets", "Bucket"),
        ("externalartifacts", "ExternalArtifact"),
    ] {
        let name = format!("{plural}.source.toolkit.fluxcd.io");
        api.install_crd(&fixtures::open_crd(&name, kind, "v1", "Namespaced"))
            .await;
    }
    let folder = Scratch::default();
    folder.write("config.yaml", MANIFEST);
    let packed = Command::new("tar")
        .args(["-cz", "-C", &folder.path(""), "config.yaml"])
        .output();
    let archive = Bytes::from(packed.unwrap().stdout);
    let checksum = hex::encode(digest(&SHA256, &archive));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let artifact = json!({
        "url": format!("http://{}/fleet.tar.gz", listener.local_addr().unwrap()),
        "path": "fleet.tar.gz",
        "revision": format!("main@sha1:{}", &checksum[..40]),
        "digest": format!("sha256:{checksum}"),
        "lastUpdateTime": "2026-01-01T00:00:00Z",
    });
    let repository = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "GitRepository",
        "metadata": {"name": "fleet"},
        "spec": {"interval": "10m"},
    });
    api.post(REPOSITORIES, &repository).await;
    api.patch(
        &format!("{REPOSITORIES}/fleet/status"),
        &json!({"status": {"artifact": artifact}}),
    )
    .await;
    AbortOnDropHandle::new(tokio::spawn(serve(listener, archive)))
}

async fn serve(listener: TcpListener, archive: Bytes) {
    while let Ok((socket, _)) = listener.accept().await {
        let archive = archive.clone();
        let answer = service_fn(move |_| {
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Full::new(
                archive.clone(),
            ))))
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), answer));
    }
}
