//! `--discover flux`, and clusters that several sources know.

use serde_json::{Value, json};
use testbed::{Kubeconfig, fixtures::*, until_eq};

use crate::{bed::*, support::*};

pub struct Kind {
    api_version: &'static str,
    name: &'static str,
}

pub const KUSTOMIZATION: Kind = Kind {
    api_version: "kustomize.toolkit.fluxcd.io/v1",
    name: "Kustomization",
};
pub const RELEASE: Kind = Kind {
    api_version: "helm.toolkit.fluxcd.io/v2",
    name: "HelmRelease",
};

impl Kind {
    pub fn path(&self, name: &str) -> String {
        let plural = format!("{}s", self.name.to_lowercase());
        format!(
            "/apis/{}/namespaces/default/{plural}/{name}",
            self.api_version
        )
    }

    async fn install(&self, bed: &Bed) {
        let (group, version) = self.api_version.split_once('/').unwrap();
        let crd = format!("{}s.{group}", self.name.to_lowercase());
        bed.install_crd(&open_crd(&crd, self.name, version, "Namespaced"))
            .await;
    }

    pub async fn put(&self, bed: &Bed, name: &str, secret_ref: Value) {
        let spec = json!({"kubeConfig": {"secretRef": secret_ref}});
        let object = json!({"apiVersion": self.api_version, "kind": self.name, "spec": spec});
        bed.apply(&self.path(name), &object).await;
    }
}

pub async fn bed_with_flux() -> Bed {
    let bed = Bed::new(&["clusters.cluster.x-k8s.io"]).await;
    KUSTOMIZATION.install(&bed).await;
    RELEASE.install(&bed).await;
    bed
}

async fn until_registered(bed: &Bed, names: &[&str]) {
    let name = |cluster: &Value| cluster["metadata"]["name"].as_str().unwrap().to_owned();
    until_eq(
        async || {
            bed.items(CLUSTERS)
                .await
                .iter()
                .map(name)
                .collect::<Vec<_>>()
        },
        names,
    )
    .await;
}

#[tokio::test]
async fn a_cluster_lasts_as_long_as_anything_of_flux_names_its_secret() {
    let bed = Bed::new(&[]).await;
    KUSTOMIZATION.install(&bed).await;
    let text = Kubeconfig::of(&bed.server.url(), "shop").text();
    put_secret(&bed, "shop", json!({"value.yaml": text, "Other_Key": text})).await;
    KUSTOMIZATION
        .put(&bed, "apps", json!({"name": "shop"}))
        .await;
    KUSTOMIZATION
        .put(&bed, "base", json!({"name": "shop", "key": "value.yaml"}))
        .await;
    KUSTOMIZATION.put(&bed, "local", Value::Null).await;
    let hub = bed
        .hub(&["--discover=flux", "--credentials-grace=1s"])
        .await;
    let first = bed.status("shop", json!({"state": "Healthy"})).await;

    RELEASE.install(&bed).await;
    RELEASE.put(&bed, "ingress", json!({"name": "shop"})).await;
    RELEASE
        .put(&bed, "other", json!({"name": "shop", "key": "Other_Key"}))
        .await;
    bed.status("shop-other-key", json!({"state": "Healthy"}))
        .await;
    for name in ["apps", "base"] {
        bed.delete(&KUSTOMIZATION.path(name)).await;
    }
    bed.delete(&RELEASE.path("other")).await;
    until_registered(&bed, &["shop"]).await;
    settle(&hub, "shop").await;
    assert_eq!(
        bed.get(&cluster("shop")).await["metadata"]["uid"],
        first["metadata"]["uid"]
    );

    bed.delete(&RELEASE.path("ingress")).await;
    until_registered(&bed, &[]).await;
}

#[tokio::test]
async fn sources_that_share_a_secret_register_one_cluster_and_others_are_twins() {
    let bed = bed_with_flux().await;
    let link = bed.capi_cluster("shop").await;
    let as_argo = json!({"name": "argo-shop", "server": link.url(), "config": "{}"});
    let mut argo_secret = labelled(json!({"argocd.argoproj.io/secret-type": "cluster"}));
    argo_secret["stringData"] = as_argo;
    bed.patch(&secret("shop-kubeconfig"), &argo_secret).await;
    KUSTOMIZATION
        .put(&bed, "apps", json!({"name": "shop-kubeconfig"}))
        .await;
    put_secret(
        &bed,
        "copy",
        json!({"value": Kubeconfig::of(&link.url(), "copy").text()}),
    )
    .await;
    RELEASE.put(&bed, "ingress", json!({"name": "copy"})).await;
    let hub = bed.hub(&["--discover=capi,argocd,flux"]).await;
    hub.cluster_shows("shop", json!({"twins": ["default/copy"]}))
        .await;
    settle(&hub, "shop").await;
    until_registered(&bed, &["copy", "shop"]).await;
    assert_eq!(bed.count("hub", "create", "workloadclusters"), 2);
    let (_, described) = command(&["describe", "copy", "--server", &hub.url]).await;
    assert!(
        described.contains("Twins:            default/shop\n"),
        "{described}"
    );
}

#[tokio::test]
async fn a_persons_registration_takes_the_place_of_the_discovered_one_or_its_name() {
    let bed = bed_with_flux().await;
    let kubeconfig = Kubeconfig::of(&bed.server.url(), "shop");
    put_secret(&bed, "shop", json!({"value": kubeconfig.text()})).await;
    let by_hand = |secret| own_object("WorkloadCluster", json!({"secretRef": {"name": secret}}));
    bed.apply(&cluster("shop"), &by_hand("unrelated")).await;
    KUSTOMIZATION
        .put(&bed, "apps", json!({"name": "shop"}))
        .await;
    let _hub = bed.hub(&["--discover=flux"]).await;
    let clusters = testbed::until(async || bed.items(CLUSTERS).await, |all| all.len() == 2).await;
    assert_eq!(clusters[0]["spec"]["secretRef"]["name"], "unrelated");
    assert_says(&clusters[1]["metadata"]["name"], "shop-");

    bed.apply(&cluster("mine"), &by_hand("shop")).await;
    until_registered(&bed, &["mine", "shop"]).await;
}
