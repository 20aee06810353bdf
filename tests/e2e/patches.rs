//! The patches that put a sidecar beside Flux, Cluster API and Argo CD.

use serde_json::{Value, json};
use testbed::{
    ApiServer, Kubeconfig, Kubectl, fixtures::documents, in_repository, process::Scratch,
};

/// Each patch, with the kind, the name and the container of a controller that it is for.
const PATCHES: [[&str; 4]; 4] = [
    ["flux", "Deployment", "helm-controller", "manager"],
    [
        "cluster-api",
        "Deployment",
        "capi-controller-manager",
        "manager",
    ],
    [
        "argocd",
        "StatefulSet",
        "argocd-application-controller",
        "argocd-application-controller",
    ],
    [
        "argocd-server",
        "Deployment",
        "argocd-server",
        "argocd-server",
    ],
];

fn shipped(patch: &str) -> String {
    std::fs::read_to_string(in_repository(&format!("deploy/patches/{patch}.yaml"))).unwrap()
}

/// A controller whose `HTTPS_PROXY` names the hub itself.
fn controller(kind: &str, name: &str, container: &str) -> Value {
    let url = json!({"secretKeyRef": {"name": "clusterhub-proxy", "key": "url"}});
    let env = json!([{"name": "HTTPS_PROXY", "valueFrom": url}]);
    let pod = json!({"containers": [{"name": container, "image": "controller", "env": env}]});
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}

#[track_caller]
fn assert_protected(controller: &Value) {
    let pod = &controller["spec"]["template"]["spec"];
    let [container] = &pod["containers"].as_array().unwrap()[..] else {
        panic!("the patch has added a container: {pod}");
    };
    let proxy = json!({"name": "HTTPS_PROXY", "value": "http://127.0.0.1:3128"});
    assert_eq!(container["env"][0], proxy);
    let sidecar = &pod["initContainers"][0];
    assert_eq!(sidecar["restartPolicy"], "Always");
    assert_eq!(
        sidecar["env"][0]["valueFrom"]["secretKeyRef"]["optional"],
        true
    );
}

#[tokio::test]
async fn each_patch_applies_with_kubectl_and_builds_with_kustomize() {
    let kubectl = Kubectl::direct(&Kubeconfig::of(&ApiServer::shared().url(), "admin"));
    kubectl
        .run(&["create", "namespace", "patched"])
        .await
        .unwrap();
    for [patch, kind, name, container] in PATCHES {
        let folder = Scratch::default();
        let file = folder.write(
            "controller.json",
            controller(kind, name, container).to_string(),
        );
        kubectl
            .run(&["-n=patched", "create", "-f", &file])
            .await
            .unwrap();
        let named = shipped(patch).replace("CONTROLLER", name);
        let args = [
            "-n=patched",
            "patch",
            kind,
            name,
            "-o=json",
            "--patch",
            &named,
        ];
        assert_protected(&kubectl.run(&args).await.unwrap().parse().unwrap());

        folder.write("patch.yaml", shipped(patch));
        let kustomization = json!({
            "resources": ["controller.json"],
            "patches": [{"path": "patch.yaml", "target": {"kind": kind, "name": name}}],
        });
        folder.write("kustomization.yaml", kustomization.to_string());
        let built = kubectl.run(&["kustomize", &folder.path("")]).await.unwrap();
        let built = &documents(built.as_bytes())[0];
        assert_protected(built);
        assert_eq!(built["metadata"]["name"], name);
    }
}

#[test]
fn the_values_for_argo_cds_chart_have_the_same_sidecar_as_its_patches() {
    let values = documents(shipped("argocd-values").as_bytes()).remove(0);
    for (component, patch) in [("controller", "argocd"), ("server", "argocd-server")] {
        let patch = documents(shipped(patch).as_bytes()).remove(0);
        let pod = &patch["spec"]["template"]["spec"];
        assert_eq!(values[component]["initContainers"], pod["initContainers"]);
        assert_eq!(values[component]["env"][1], pod["containers"][0]["env"][1]);
    }
}
