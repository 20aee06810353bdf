//! `clusterhub register`, `clusterhub join`, and the agent.

mod admission;
mod authority;
mod managed;
mod publishing;
mod register;
mod renewal;
mod rights;
mod tunnels;

use std::{net::SocketAddr, path::Path};

use serde_json::json;
use testbed::{
    Api, Hub, Proxy,
    agent::{Agent, Manifests},
};

use crate::{bed::*, support::*};

const LISTEN: &str = "--tunnel-listen=127.0.0.1:0";
const AGENT_SECRET: &str = "/api/v1/namespaces/clusterhub-agent/secrets/clusterhub-agent";

/// A hub, and its joined cluster `a`. One server plays both clusters.
struct Joined {
    bed: Bed,
    hub: Hub,
    /// Between the agent and the hub.
    link: Proxy,
    manifests: Manifests,
    agent: Agent,
}

impl Joined {
    async fn start(hub_args: &[&str], join_args: &[&str]) -> Self {
        let bed = Bed::new(&[]).await;
        let hub = bed.hub(&[&[LISTEN], hub_args].concat()).await;
        let link = Proxy::to(hub.tunnel_address().await);
        let manifests = join(&bed, "a", link.address, join_args).await;
        let agent = deploy(&bed, &manifests).await;
        hub.reaches("a", "Healthy").await;
        Self {
            bed,
            hub,
            link,
            manifests,
            agent,
        }
    }
}

async fn join(bed: &Bed, name: &str, hub: SocketAddr, args: &[&str]) -> Manifests {
    let url = format!("--hub-url=ws://{hub}");
    let mut args = [&[name, &url], args].concat();
    if !args.iter().any(|arg| arg.starts_with("--agent-namespace")) {
        args.push("--agent-namespace=clusterhub-agent");
    }
    Manifests::join(Path::new(BINARY), &bed.server, &args).await
}

async fn deploy(bed: &Bed, manifests: &Manifests) -> Agent {
    manifests
        .deploy(Path::new(BINARY), bed, &bed.server.url())
        .await
}

async fn outages(hub: &Hub) -> Vec<serde_json::Value> {
    hub.items("/api/v1/clusters/default/a/outages?since=1h")
        .await
}

/// Creates a service account again, which revokes all its tokens.
async fn recreate_account(api: &Api, namespace: &str, name: &str) {
    let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
    api.delete(&format!("{accounts}/{name}")).await;
    api.post(&accounts, &json!({"metadata": {"name": name}}))
        .await;
}
