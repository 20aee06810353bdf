//! An installation that uses every format which 21ea79c brought to a management cluster.
//!
//! One server is the management cluster and both workload clusters, `registered` and `joined`. No
//! stored credential names a port: the hub reaches `registered` through `HTTPS_PROXY`, and `joined`
//! through its agent.

mod checks;
mod populate;
mod recording;

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
pub use recording::Recording;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    QUICK_ELECTION, QUICK_FLAGS,
    history::Report,
    objects::{self, Listing, Objects, listing},
};
use crate::{
    Api, ApiServer, Hub, Kubeconfig, Proxy,
    agent::Agent,
    fixtures::{CLUSTERS, install_own},
    pki::AUTHORITY,
    process::Scratch,
};

const REGISTERED: &str = "registered";
const JOINED: &str = "joined";
const AGENT_SECRET: &str = "/api/v1/namespaces/clusterhub-agent/secrets/clusterhub-agent";
const AGENT_DEPLOYMENT: &str =
    "/apis/apps/v1/namespaces/clusterhub-agent/deployments/clusterhub-agent";

/// All that the hub, its commands and its agent have written, and what that refers to.
const STORED: [Listing; 16] = [
    listing(
        "/apis/clusterhub.dev/v1alpha1/workloadclusters",
        "clusterhub.dev/workloadclusters",
    ),
    listing(
        "/apis/clusterhub.dev/v1alpha1/manifestsets",
        "clusterhub.dev/manifestsets",
    ),
    listing(
        "/apis/clusterhub.dev/v1alpha1/linkprofiles",
        "clusterhub.dev/linkprofiles",
    ),
    listing(
        "/apis/coordination.k8s.io/v1/namespaces/default/leases",
        "leases",
    ),
    listing("/api/v1/namespaces", "namespaces"),
    listing("/api/v1/secrets", "secrets"),
    listing("/api/v1/serviceaccounts", "serviceaccounts"),
    listing("/api/v1/namespaces/default/configmaps", "configmaps"),
    listing(
        "/api/v1/namespaces/kube-system/configmaps?labelSelector=clusterhub.dev/hub",
        "configmaps",
    ),
    listing("/apis/apps/v1/deployments", "deployments"),
    listing("/apis/batch/v1/jobs", "jobs"),
    listing("/api/v1/nodes", "minions"),
    listing(
        "/apis/rbac.authorization.k8s.io/v1/roles?labelSelector=!kubernetes.io/bootstrapping",
        "roles",
    ),
    listing(
        "/apis/rbac.authorization.k8s.io/v1/rolebindings?labelSelector=!kubernetes.io/bootstrapping",
        "rolebindings",
    ),
    listing(
        "/apis/rbac.authorization.k8s.io/v1/clusterroles?labelSelector=!kubernetes.io/bootstrapping",
        "clusterroles",
    ),
    listing(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings?labelSelector=!kubernetes.io/bootstrapping",
        "clusterrolebindings",
    ),
];

/// What the API server proves itself and signs tokens with, in PEM. Stored credentials depend on it.
#[derive(Clone, Deserialize, Serialize)]
struct ServerKeys {
    authority: String,
    certificate: String,
    key: String,
}

/// What is stored at one moment, and what the hub then reports of each cluster's past.
#[derive(Deserialize, Serialize)]
pub struct Snapshot {
    histories: Vec<Report>,
    objects: Objects,
}

pub struct Fleet {
    pub server: ApiServer,
    api: Api,
    keys: ServerKeys,
    /// The hub's `HTTPS_PROXY`.
    link: Proxy,
    folder: Scratch,
}

impl Fleet {
    /// A server with the CRDs of this binary, and none of the hub's objects.
    pub async fn new(binary: &Path) -> Self {
        let pair = AUTHORITY.issue("kube-apiserver");
        let keys = ServerKeys {
            authority: AUTHORITY.pem(),
            certificate: pair.certificate,
            key: pair.key,
        };
        Self::with_keys(binary, keys).await
    }

    async fn with_keys(binary: &Path, keys: ServerKeys) -> Self {
        let folder = Scratch::default();
        let certificate = folder.write("server.crt", &keys.certificate);
        let key = folder.write("server.key", &keys.key);
        let server = ApiServer::with_flags(&[
            &format!("--tls-cert-file={certificate}"),
            &format!("--tls-private-key-file={key}"),
            &format!("--service-account-key-file={certificate}"),
            &format!("--service-account-signing-key-file={key}"),
        ])
        .await;
        let api = server.api();
        install_own(&api, binary).await;
        Self {
            link: Proxy::to(server.address),
            server,
            api,
            keys,
            folder,
        }
    }

    /// Runs a replica. In the audit log it is the user of its own name.
    pub async fn start_replica(&self, binary: &Path, name: &str) -> Hub {
        let own = ["--tunnel-listen=127.0.0.1:0", "--replica-id", name];
        let args = [&own[..], &QUICK_FLAGS, &QUICK_ELECTION].concat();
        let proxy_url = self.proxy_url();
        let env = [("HTTPS_PROXY", &*proxy_url), ("NO_PROXY", "127.0.0.1")];
        Hub::start(binary, &self.kubeconfig(name), &args, &env).await
    }

    /// Runs the agent of the stored Deployment.
    async fn start_agent(&self, binary: &Path) -> Agent {
        let deployment = self.api.get(AGENT_DEPLOYMENT).await;
        let with_token =
            |token: &str| self.trusting(Kubeconfig::with_token(&self.server.url(), token));
        Agent::of_deployment(binary, &deployment, &self.api, with_token).await
    }

    /// Runs the command line as an administrator, and gives what it printed.
    async fn command(&self, binary: &Path, args: &[&str]) -> String {
        let kubeconfig = self.folder.write("admin", self.kubeconfig("admin").text());
        let mut command = tokio::process::Command::new(binary);
        command.args(args).env("KUBECONFIG", kubeconfig);
        command.env("HTTPS_PROXY", self.proxy_url());
        command.env("NO_PROXY", "127.0.0.1");
        let output = command.kill_on_drop(true).output().await.unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{args:?}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn kubeconfig(&self, user: &str) -> Kubeconfig {
        self.trusting(Kubeconfig::of(&self.server.url(), user))
    }

    fn trusting(&self, kubeconfig: Kubeconfig) -> Kubeconfig {
        let authority = STANDARD.encode(&self.keys.authority);
        kubeconfig.set("certificate-authority-data", authority)
    }

    fn proxy_url(&self) -> String {
        format!("http://user:p%40ss@{}", self.link.address)
    }

    /// Waits until this replica serves both clusters and has nothing left to do.
    async fn until_settled(&self, replica: &str, hub: &Hub) {
        for name in [REGISTERED, JOINED] {
            let served = json!({"status": {"state": "Healthy", "replica": replica}});
            self.api.shows(&format!("{CLUSTERS}/{name}"), served).await;
            let applied = json!({"stale": false, "manifestSets": [{"state": "Applied"}]});
            hub.cluster_shows(name, applied).await;
        }
        // Long enough for the wait before a prune to pass.
        hub.probes(REGISTERED, 12).await;
        let idle = json!({"queue": {"ready": 0, "running": 0}});
        hub.summary_shows(idle).await;
    }

    /// Waits for the replica's next heartbeat, so that all which it has reported is stored.
    pub async fn snapshot(&self, replica: &str, hub: &Hub) -> Snapshot {
        self.until_settled(replica, hub).await;
        let mut histories = Vec::new();
        for name in [REGISTERED, JOINED] {
            histories.push(Report::of_last_week(hub, name).await);
        }
        let leases = "/apis/coordination.k8s.io/v1/leases?labelSelector=clusterhub.dev/shifts-of";
        let shifts = async || {
            let lease = &self.api.items(leases).await[0];
            let shifts = &lease["metadata"]["annotations"]["clusterhub.dev/shifts"];
            shifts.as_str().unwrap().to_owned()
        };
        histories[1].until_covered_by(shifts).await;
        Snapshot {
            histories,
            objects: objects::read(&self.api, &STORED).await,
        }
    }
}
