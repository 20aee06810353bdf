//! The soak's callers of the proxy and the gateway. A call may fail, but a write that the gateway
//! has confirmed must be there.

use std::time::Duration;

use serde_json::json;
use testbed::{Api, Caller, Hub, Proxy, fixtures::*, until_eq};
use tokio::{task::JoinSet, time::timeout};

use crate::fleet::name;

/// Longer than the hub takes to release a caller of a dead cluster.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Callers {
    pub token: String,
    calls: JoinSet<Call>,
    sent: usize,
    confirmed: Vec<String>,
    pub streams: usize,
}

/// What came of a call.
enum Call {
    Wrote(String),
    Streamed,
    Failed,
}

/// The two ways through one replica.
pub struct Doors {
    pub proxy: Caller,
    gateway: Api,
}

async fn token_of_caller(management: &Api) -> String {
    let rules = json!([
        {"apiGroups": ["clusterhub.dev"], "resources": ["*"], "verbs": ["*"]},
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]);
    management.account("caller", rules).await
}

impl Callers {
    /// Makes an account that may use REST and the gateway, and administers the workload server.
    pub async fn new(management: &Api, workload: &Api) -> Self {
        let binding = json!({
            "metadata": {"name": "through-the-gateway"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": "clusterhub:system:serviceaccount:default:caller"}],
        });
        let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        workload.post(bindings, &binding).await;
        Self {
            token: token_of_caller(management).await,
            calls: JoinSet::new(),
            sent: 0,
            confirmed: Vec::new(),
            streams: 0,
        }
    }

    /// Makes the account again, in another management cluster.
    pub async fn sign_in(&mut self, management: &Api) {
        self.token = token_of_caller(management).await;
    }

    pub async fn doors(&self, hub: &Hub) -> Doors {
        Doors {
            proxy: hub.caller().await,
            gateway: Api::new(&hub.gateway_url().await, None).with_token(&self.token),
        }
    }

    /// Starts one call through each door, and waits for neither.
    pub fn call(&mut self, doors: &Doors, cluster: usize, link: &Proxy) {
        while let Some(ended) = self.calls.try_join_next() {
            self.note(ended.unwrap());
        }
        self.sent += 1;
        let object = format!("by-gateway-{}", self.sent);
        let gateway = doors.gateway.clone();
        self.calls.spawn(async move {
            let body = json!({"metadata": {"name": object}});
            let path = config_maps_of(cluster);
            match timeout(PATIENCE, gateway.request("POST", &path, Some(&body))).await {
                Ok((201, _)) => Call::Wrote(object),
                _ => Call::Failed,
            }
        });
        let proxy = doors.proxy.clone();
        let target = link.address.to_string();
        self.calls.spawn(async move {
            match timeout(PATIENCE, proxy.connect(&target)).await {
                Ok(Ok(_)) => Call::Streamed,
                _ => Call::Failed,
            }
        });
    }

    fn note(&mut self, call: Call) {
        match call {
            Call::Wrote(object) => self.confirmed.push(object),
            Call::Streamed => self.streams += 1,
            Call::Failed => {}
        }
    }

    /// Waits until both doors lead to every cluster.
    pub async fn converge(doors: &Doors, links: &[Proxy]) {
        for (cluster, link) in links.iter().enumerate() {
            let path = config_maps_of(cluster) + "?limit=1";
            until_eq(async || doors.gateway.code("GET", &path).await, 200).await;
            let target = link.address.to_string();
            until_eq(async || doors.proxy.connect(&target).await.err(), None).await;
        }
    }

    /// Gives the number of confirmed writes.
    pub async fn assert_nothing_is_lost(&mut self, workload: &Api) -> usize {
        while let Some(ended) = self.calls.join_next().await {
            self.note(ended.unwrap());
        }
        assert!(
            !self.confirmed.is_empty() && self.streams > 0,
            "no call got through"
        );
        for object in &self.confirmed {
            let path = format!("{CONFIG_MAPS}/{object}");
            assert_eq!(workload.code("GET", &path).await, 200, "{object} is lost");
        }
        self.confirmed.len()
    }
}

fn config_maps_of(cluster: usize) -> String {
    format!("/clusters/default/{}{CONFIG_MAPS}", name(cluster))
}
