//! The soak's joined clusters, whose links fail and whose agents are killed.

use std::{net::SocketAddr, path::Path, time::Duration};

use serde_json::json;
use testbed::{ApiServer, Fault, Proxy, agent::Agent, fixtures::*, until_eq};

use super::output::assert_log_is_clean;

pub const SITES: usize = 3;
/// Whom the workload server's audit log names for the hub's work in the one site that gets a set.
pub const SITE_USER: &str = "system:serviceaccount:agent-site-0:clusterhub";
const SET: &str = "joined";

pub struct Sites<'a> {
    binary: &'a Path,
    sites: Vec<Site>,
    revision: usize,
}

struct Site {
    /// Between the agent and the hub.
    link: Proxy,
    agent: Agent,
}

/// The two servers of the soak. One plays all workload clusters.
#[derive(Clone, Copy)]
pub struct Servers<'a> {
    pub management: &'a ApiServer,
    pub workload: &'a ApiServer,
}

fn name(number: usize) -> String {
    format!("site-{number}")
}

fn manifests(revision: usize) -> String {
    config_maps([SET], &revision.to_string())
}

async fn join(binary: &Path, servers: Servers<'_>, number: usize, link: &Proxy) -> Agent {
    let args = [
        &format!("--hub-url=wss://{}", link.address),
        &format!("--label=site={number}"),
        "--allow=delivery",
    ];
    Agent::join(
        binary,
        servers.management,
        servers.workload,
        &name(number),
        &args,
    )
    .await
}

impl<'a> Sites<'a> {
    pub async fn join(binary: &'a Path, servers: Servers<'_>, replicas: [SocketAddr; 2]) -> Self {
        let mut sites = Vec::new();
        for number in 0..SITES {
            let link = Proxy::to(replicas[number % 2]);
            let agent = join(binary, servers, number, &link).await;
            sites.push(Site { link, agent });
        }
        let spec = json!({"clusterSelector": {"matchLabels": {"site": "0"}}});
        put_set(&servers.management.api(), SET, &manifests(0), spec).await;
        Self {
            binary,
            sites,
            revision: 0,
        }
    }

    pub async fn misfortune(&mut self, servers: Servers<'_>, rng: &mut fastrand::Rng) {
        let number = rng.usize(..SITES);
        let site = &mut self.sites[number];
        let api = servers.management.api();
        match rng.u32(..20) {
            0 | 1 => site.link.set(Fault::BlackHole),
            2 => site.link.set(Fault::Refuse),
            3 => site.link.set(Fault::Delay(Duration::from_millis(400))),
            4 => site.link.set(Fault::Throttle(20_000)),
            5 => site.link.silence_open_connections(),
            6 => site.link.reset_open_connections(),
            7 => site.agent.kill().await,
            8 | 9 => {
                assert_log_is_clean(&site.agent.process);
                site.agent.restart().await;
            }
            10..13 => {
                self.revision += 1;
                put_source(&api, SET, &manifests(self.revision)).await;
            }
            _ => site.link.set(Fault::None),
        }
    }

    /// Deletes a site's WorkloadCluster and joins it anew. The hub must be at work, since `join`
    /// waits for it.
    pub async fn join_one_again(&mut self, servers: Servers<'_>, rng: &mut fastrand::Rng) {
        // The first keeps its set.
        let number = rng.usize(1..SITES);
        let site = &mut self.sites[number];
        site.agent.kill().await;
        assert_log_is_clean(&site.agent.process);
        let path = format!("{CLUSTERS}/{}", name(number));
        servers.management.api().delete(&path).await;
        site.agent = join(self.binary, servers, number, &site.link).await;
    }

    pub async fn heal(&mut self) {
        for site in &mut self.sites {
            site.link.set(Fault::None);
            if let Some(status) = site.agent.process.exited() {
                assert_eq!(status.code(), None, "an agent ended without being killed");
                assert_log_is_clean(&site.agent.process);
                site.agent.restart().await;
            }
        }
    }

    /// Waits until each has its status and one connection, and the set has arrived.
    pub async fn converge(&self, servers: Servers<'_>, nodes: usize) {
        let api = servers.management.api();
        for (number, site) in self.sites.iter().enumerate() {
            let status = json!({"status": {"state": "Healthy", "nodes": {"total": nodes}}});
            api.shows(&format!("{CLUSTERS}/{}", name(number)), status)
                .await;
            until_eq(async || site.link.open_connections(), 1).await;
        }
        let delivered = json!({"data": {"value": self.revision.to_string()}});
        let path = format!("{CONFIG_MAPS}/{SET}");
        servers.workload.api().shows(&path, delivered).await;
    }

    /// Those of earlier agents were checked when they ended.
    pub fn assert_logs_are_clean(&self) {
        for site in &self.sites {
            assert_log_is_clean(&site.agent.process);
        }
    }
}
