//! The soak's Cluster API cluster, which the leader discovers, and pauses while it is cut off.

use serde_json::json;
use testbed::{Api, ApiServer, Fault, Kubeconfig, Proxy, fixtures::*};

const NAME: &str = "discovered";

pub struct Discovered {
    link: Proxy,
}

impl Discovered {
    pub async fn install_crds(management: &Api) {
        for crd in [
            "clusters.cluster.x-k8s.io",
            "machines.cluster.x-k8s.io",
            "clusterprofiles.multicluster.x-k8s.io",
        ] {
            install_foreign(management, crd).await;
        }
    }

    pub async fn create(management: &Api, workload: &ApiServer) -> Self {
        Self::install_crds(management).await;
        let link = Proxy::to(workload.address);
        capi_cluster(
            management,
            NAME,
            &Kubeconfig::of(&link.url(), NAME),
            json!({}),
        )
        .await;
        capi_machine(management, NAME, 0).await;
        Self { link }
    }

    pub fn misfortune(&self, rng: &mut fastrand::Rng) {
        self.link
            .set([Fault::None, Fault::Refuse, Fault::BlackHole][rng.usize(..3)]);
    }

    pub fn heal(&self) {
        self.link.set(Fault::None);
    }

    /// Waits until it has its status and its ClusterProfile, and no pause is left behind.
    pub async fn converge(&self, management: &Api) {
        let status = json!({"status": {"state": "Healthy", "machines": {"total": 1}}});
        management
            .shows(&format!("{CLUSTERS}/{NAME}"), status)
            .await;
        let resumed = json!({"spec": {"paused": null}});
        management
            .shows(&format!("{CAPI}/clusters/{NAME}"), resumed)
            .await;
        management
            .shows(&format!("{PROFILES}/{NAME}"), json!({}))
            .await;
    }
}
