//! The soak's servers, clusters and replicas: what can go wrong with them, and what they must come to.

use std::{path::Path, time::Duration};

use serde_json::json;
use testbed::{
    Api, ApiServer, Caller, ControllerManager, Fault, Kubeconfig, Proxy,
    backup::{Backup, Tool},
    fixtures::*,
    mock::{Mock, Reply, reply},
    until, until_eq,
};

use super::{
    callers::{Callers, Doors},
    discovered::Discovered,
    holders::Holders,
    moving::Kept,
    replicas::Replicas,
    sites::{SITE_USER, SITES, Servers, Sites},
    witnesses::Witnesses,
};
use crate::{
    fleet::{Fleet, mebibytes, name},
    report::pause,
};

const CLUSTERS_IN_SOAK: usize = 8;
/// How every service account token begins, also those that only an agent and the hub know.
pub const TOKEN_PREFIX: &str = "eyJhbGci";
const USER: &str = "system:serviceaccount:default:hub";
/// The owner's two, for itself and for the gateway, and those on which each proxy pings and reads.
const MOST_SOCKETS: usize = 6;

pub struct World<'a> {
    pub management: ApiServer,
    pub workload: ApiServer,
    uplink: Proxy,
    uplink_fault: Fault,
    fleet: Fleet,
    pub sites: Sites<'a>,
    discovered: Discovered,
    pub replicas: Replicas<'a>,
    pub callers: Callers,
    /// Of each replica.
    doors: Vec<Doors>,
    throttler: Mock,
    nodes: usize,
    revision: usize,
}

async fn credentials(workload: &Api, link: &Proxy) -> Kubeconfig {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let token = workload.account("hub", rules).await;
    assert!(token.starts_with(TOKEN_PREFIX));
    Kubeconfig::with_token(&link.url(), &token)
}

impl<'a> World<'a> {
    pub async fn new(binary: &'a Path) -> Self {
        let (management, workload) = tokio::join!(ApiServer::start(), ApiServer::start());
        let api = management.api();
        let uplink = Proxy::to(management.address);
        let fleet = Fleet::new(&workload, CLUSTERS_IN_SOAK);
        install_own(&api, binary).await;
        install_foreign(&workload.api(), "hostendpoints.projectcalico.org").await;
        workload.api().post(NODES, &node(0)).await;
        workload
            .api()
            .post(SERVICES, &load_balancer("web", "Cluster"))
            .await;
        for (number, link) in fleet.links.iter().enumerate() {
            let labels = if number == 0 {
                json!({"writes": "yes"})
            } else {
                json!({})
            };
            register(
                &api,
                &name(number),
                &credentials(&workload.api(), link).await,
                labels,
            )
            .await;
        }
        let spec = json!({
            "clusterSelector": {"matchLabels": {"writes": "yes"}},
            "deletionPolicy": "Delete",
        });
        put_set(&api, "set", &config_maps(["a", "b", "c"], "0"), spec).await;
        let profile = json!({
            "apiVersion": "clusterhub.dev/v1alpha1",
            "kind": "LinkProfile",
            "spec": {
                "clusterSelector": {"matchLabels": {"writes": "yes"}},
                "limits": {"qps": 50},
            },
        });
        api.apply(&format!("{LINK_PROFILES}/busy"), &profile).await;
        let renewing = json!({"spec": {"renewToken": true}});
        api.patch(&format!("{CLUSTERS}/{}", name(0)), &renewing)
            .await;
        let discovered = Discovered::create(&api, &workload).await;
        let callers = Callers::new(&api, &workload.api()).await;
        let replicas = Replicas::start(binary, &uplink, &callers.token).await;
        let mut doors = Vec::new();
        for hub in &replicas.hubs {
            doors.push(callers.doors(hub).await);
        }
        let servers = Servers {
            management: &management,
            workload: &workload,
        };
        let sites = Sites::join(binary, servers, replicas.tunnel_addresses).await;
        let throttler = Mock::new(|_| {
            Some(Reply {
                retry_after: Some(1),
                ..reply(429, "")
            })
        })
        .await;
        Self {
            management,
            workload,
            uplink,
            uplink_fault: Fault::None,
            fleet,
            sites,
            discovered,
            replicas,
            callers,
            doors,
            throttler,
            nodes: 1,
            revision: 0,
        }
    }

    pub async fn misfortune(
        &mut self,
        rng: &mut fastrand::Rng,
        may_restart: bool,
        witnesses: &mut Witnesses,
        holders: &mut Holders,
    ) {
        let had_a_fault = self.uplink_fault != Fault::None;
        self.call_and_afflict(rng, may_restart, witnesses, holders)
            .await;
        if had_a_fault || self.uplink_fault != Fault::None {
            witnesses.note_a_management_fault();
        }
    }

    pub fn proxies(&self) -> [&Caller; 2] {
        [&self.doors[0].proxy, &self.doors[1].proxy]
    }

    fn set_uplink(&mut self, fault: Fault) {
        self.uplink.set(fault);
        self.uplink_fault = fault;
    }

    async fn call_and_afflict(
        &mut self,
        rng: &mut fastrand::Rng,
        may_restart: bool,
        witnesses: &mut Witnesses,
        holders: &mut Holders,
    ) {
        let replica = rng.usize(..2);
        let called = rng.usize(..CLUSTERS_IN_SOAK);
        self.callers
            .call(&self.doors[replica], called, &self.fleet.links[called]);
        if rng.u32(..20) == 0 {
            return self.discovered.misfortune(rng);
        }
        if rng.u32(..4) == 0 {
            let joins_again = rng.u32(..30) == 0;
            if joins_again {
                self.set_uplink(Fault::None);
            }
            let servers = Servers {
                management: &self.management,
                workload: &self.workload,
            };
            if !joins_again {
                return self.sites.misfortune(servers, rng).await;
            }
            // Only a hub that has its Lease tracks a cluster.
            let tracked = format!("/api/v1/clusters/default/{}/nodes", name(0));
            let hub = &self.replicas.hubs[replica];
            until_eq(async || hub.code("GET", &tracked).await, 200).await;
            return self.sites.join_one_again(servers, rng).await;
        }
        // The first cluster, where there is most to lose, is hit as often as all others together.
        let number = if rng.bool() {
            0
        } else {
            rng.usize(1..CLUSTERS_IN_SOAK)
        };
        let link = &self.fleet.links[number];
        let api = self.management.api();
        let workload = self.workload.api();
        let faults = [
            Fault::BlackHole,
            Fault::Refuse,
            Fault::Delay(Duration::from_millis(400)),
            Fault::Throttle(20_000),
        ];
        match rng.u32(..100) {
            ..15 => link.set(faults[rng.usize(..4)]),
            15..35 => {
                link.set(Fault::None);
                link.retarget(self.workload.address);
            }
            35..40 => link.silence_open_connections(),
            40..44 => link.retarget(self.throttler.address),
            44..47 => self.set_uplink(faults[rng.usize(..4)]),
            47..59 => self.set_uplink(Fault::None),
            59..67 => {
                put_secret(
                    &api,
                    &name(number),
                    json!({"value": credentials(&workload, link).await.text()}),
                )
                .await
            }
            67..75 if number > 0 => {
                api.delete(&format!("{CLUSTERS}/{}", name(number))).await;
                register(
                    &api,
                    &name(number),
                    &credentials(&workload, link).await,
                    json!({}),
                )
                .await;
            }
            75..85 => {
                self.revision += 1;
                put_source(
                    &api,
                    "set",
                    &config_maps(["a", "b", "c"], &self.revision.to_string()),
                )
                .await;
            }
            85..91 => {
                workload.post(NODES, &node(self.nodes)).await;
                self.nodes += 1;
            }
            91 => {
                holders.let_go();
                self.workload.restart(|_| {}).await;
            }
            92 => {
                self.management.restart(|_| {}).await;
                witnesses.note_a_management_fault();
            }
            93 if may_restart => {
                holders.let_go();
                self.replicas.kill_and_replace(replica).await;
                self.note_a_restart(replica, witnesses).await;
            }
            94 | 95 if may_restart => {
                holders.let_go();
                self.replicas.stop_and_replace(replica).await;
                self.note_a_restart(replica, witnesses).await;
            }
            _ => heartbeat(&workload, rng.usize(..self.nodes), rng.bool()).await,
        }
    }

    async fn note_a_restart(&mut self, replica: usize, witnesses: &mut Witnesses) {
        self.doors[replica] = self.callers.doors(&self.replicas.hubs[replica]).await;
        witnesses.note_a_restart();
    }

    /// Stops both replicas, starts two more in an empty management cluster, and applies a backup
    /// there in a random order. Gives that cluster's garbage collector.
    pub async fn move_to_a_new_management_cluster(
        &mut self,
        rng: &mut fastrand::Rng,
    ) -> ControllerManager {
        let old = self.management.api();
        let kept = Kept::of(&old, &self.replicas.hubs[0]).await;
        self.replicas.stop_all().await;
        let mut backup = Backup::of(&old).await;
        backup.shuffle(rng);

        self.management = ApiServer::start().await;
        let api = self.management.api();
        install_own(&api, self.replicas.binary).await;
        Discovered::install_crds(&api).await;
        let collector = ControllerManager::start(&self.management, "garbagecollector");
        self.uplink.retarget(self.management.address);
        self.callers.sign_in(&api).await;
        self.replicas.replace_all(&self.callers.token).await;
        for replica in 0..2 {
            self.doors[replica] = self.callers.doors(&self.replicas.hubs[replica]).await;
        }
        backup.restore(&api, Tool::Kubectl).await;
        self.converge().await;
        kept.assert_is_in(&api, &self.replicas.hubs[0]).await;
        collector
    }

    /// The resources of what the hub has deleted in either cluster. Its own Leases, its copies
    /// of old revisions and of histories, and the ClusterProfiles and join Secrets of deleted
    /// clusters are left out, since it is meant to delete those.
    pub fn deleted(&self) -> Vec<String> {
        let mut requests = self.management.audit("hub");
        requests.retain(|request| !["leases", "clusterprofiles"].contains(&&*request.resource));
        requests.retain(|request| {
            let parts = ["-revision-", "-history-", "-join"];
            !parts.iter().any(|part| request.name.contains(part))
        });
        requests.extend(self.workload.audit(USER));
        requests.extend(self.workload.audit(SITE_USER));
        requests.retain(|request| request.verb == "delete");
        requests.into_iter().map(|one| one.resource).collect()
    }

    /// Gives the hub cause to delete in both clusters, since a silent audit log proves nothing.
    pub async fn assert_a_deletion_would_show(&self) {
        let without_c = config_maps(["a", "b"], "last");
        put_source(&self.management.api(), "set", &without_c).await;
        self.workload.api().delete(&format!("{SERVICES}/web")).await;
        for resource in ["configmaps", "services"] {
            let shows = |deleted: &Vec<String>| deleted.iter().any(|one| one == resource);
            until(async || self.deleted(), shows).await;
        }
    }

    /// Heals everything, waits for it to converge, and gives the memory and tasks of both replicas
    /// together.
    pub async fn converge(&mut self) -> (f64, f64) {
        self.sites.heal().await;
        self.discovered.heal();
        self.set_uplink(Fault::None);
        for link in &self.fleet.links {
            link.set(Fault::None);
            link.retarget(self.workload.address);
        }
        let api = self.management.api();
        let workload = self.workload.api();
        let all_well = json!({"states": {"Healthy": CLUSTERS_IN_SOAK + SITES + 1}, "stale": 0});
        for (hub, doors) in self.replicas.hubs.iter().zip(&self.doors) {
            hub.shows("/readyz", json!("ok\n")).await;
            hub.summary_shows(all_well.clone()).await;
            Callers::converge(doors, &self.fleet.links).await;
        }
        self.discovered.converge(&api).await;
        for number in 0..CLUSTERS_IN_SOAK {
            api.shows(
                &format!("{CLUSTERS}/{}", name(number)),
                json!({"status": {"state": "Healthy", "nodes": {"total": self.nodes}}}),
            )
            .await;
        }
        workload
            .shows(
                &format!("{CONFIG_MAPS}/c"),
                json!({"data": {"value": self.revision.to_string()}}),
            )
            .await;
        api.shows(
            &format!("{SETS}/set"),
            json!({"status": {"clusters": {"healthy": 1}}}),
        )
        .await;
        until_eq(
            async || {
                workload
                    .items("/apis/projectcalico.org/v3/hostendpoints")
                    .await
                    .len()
            },
            self.nodes,
        )
        .await;
        let slices = async || {
            api.items("/apis/discovery.k8s.io/v1/endpointslices?labelSelector=clusterhub.dev/hub")
                .await
        };
        until(slices, |slices| {
            slices
                .iter()
                .map(|slice| slice["endpoints"].as_array().unwrap().len())
                .sum::<usize>()
                == self.nodes
        })
        .await;
        until(
            async || {
                self.fleet
                    .links
                    .iter()
                    .map(Proxy::open_connections)
                    .collect::<Vec<_>>()
            },
            |open| open.iter().all(|count| (1..=MOST_SOCKETS).contains(count)),
        )
        .await;
        let servers = Servers {
            management: &self.management,
            workload: &self.workload,
        };
        self.sites.converge(servers, self.nodes).await;
        let mut memory = 0.0;
        let mut tasks = 0.0;
        for hub in &self.replicas.hubs {
            let mut fewest = f64::MAX;
            for _ in 0..10 {
                pause(0.2).await;
                fewest = hub.metric("clusterhub_tasks", "").await.min(fewest);
            }
            tasks += fewest;
            memory += mebibytes(&hub.process, "VmRSS");
        }
        (memory, tasks)
    }
}
