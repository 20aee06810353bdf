//! Random faults against the whole product; then everything is healed and checked.

mod sites;
mod witnesses;

use std::{net::SocketAddr, path::Path, time::Duration};

use serde_json::json;
use sites::{SITE_USER, SITES, Servers, Sites};
use testbed::{
    Api, ApiServer, Fault, Hub, Kubeconfig, Proxy,
    fixtures::*,
    mock::{Mock, Reply, reply},
    process::free_port,
    until, until_eq,
};
use witnesses::{Counts, Witnesses};

use crate::{
    fleet::{Fleet, mebibytes, name},
    report::{Report, now, pause},
};

const CLUSTERS_IN_SOAK: usize = 8;
/// How every service account token begins, also those that only an agent and the hub know.
const TOKEN_PREFIX: &str = "eyJhbGci";
const USER: &str = "system:serviceaccount:default:hub";
/// All clusters are one server, so only the first gets the reconcilers that write.
const ARGS: [&str; 7] = [
    "--leader-elect",
    "--host-endpoints=writes",
    "--load-balancers=writes",
    "--load-balancer-backend-cidrs=198.18.0.0/16",
    "--backoff-max=3s",
    "--retry-max=5s",
    "--log-level=trace",
];

struct World<'a> {
    binary: &'a Path,
    management: ApiServer,
    workload: ApiServer,
    uplink: Proxy,
    fleet: Fleet,
    sites: Sites<'a>,
    /// The same for each hub.
    tunnel_address: SocketAddr,
    hub: Hub,
    throttler: Mock,
    /// Of the hubs that were killed or stopped.
    logs: String,
    nodes: usize,
    revision: usize,
}

async fn credentials(workload: &Api, link: &Proxy) -> Kubeconfig {
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let token = workload.account("hub", rules).await;
    assert!(token.starts_with(TOKEN_PREFIX));
    Kubeconfig::with_token(&link.url(), &token)
}

async fn start_hub(binary: &Path, uplink: &Proxy, tunnel_address: SocketAddr) -> Hub {
    let listen = format!("--tunnel-listen={tunnel_address}");
    let args = [&ARGS[..], &[&listen]].concat();
    Hub::start(binary, &Kubeconfig::of(&uplink.url(), "hub"), &args, &[]).await
}

impl<'a> World<'a> {
    async fn new(binary: &'a Path) -> Self {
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
        let tunnel_address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let hub = start_hub(binary, &uplink, tunnel_address).await;
        let servers = Servers {
            management: &management,
            workload: &workload,
        };
        let sites = Sites::join(binary, servers, hub.tunnel_address().await).await;
        let throttler = Mock::new(|_| {
            Some(Reply {
                retry_after: Some(1),
                ..reply(429, "")
            })
        })
        .await;
        Self {
            binary,
            management,
            workload,
            uplink,
            fleet,
            sites,
            tunnel_address,
            hub,
            throttler,
            logs: String::new(),
            nodes: 1,
            revision: 0,
        }
    }

    async fn misfortune(
        &mut self,
        rng: &mut fastrand::Rng,
        may_restart: bool,
        witnesses: &mut Witnesses,
    ) {
        if rng.u32(..4) == 0 {
            let servers = Servers {
                management: &self.management,
                workload: &self.workload,
            };
            if rng.u32(..30) > 0 {
                return self.sites.misfortune(servers, rng).await;
            }
            self.uplink.set(Fault::None);
            // Only a hub that has its Lease tracks a cluster.
            let tracked = format!("/api/v1/clusters/default/{}/nodes", name(0));
            until_eq(async || self.hub.code("GET", &tracked).await, 200).await;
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
            44..47 => self.uplink.set(faults[rng.usize(..4)]),
            47..59 => self.uplink.set(Fault::None),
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
            91 => self.workload.restart(|_| {}).await,
            92 => self.management.restart(|_| {}).await,
            93 if may_restart => {
                self.hub.process.signal(rustix::process::Signal::KILL);
                // The next hub needs its port.
                until(async || self.hub.process.exited(), Option::is_some).await;
                self.replace_hub(witnesses).await;
            }
            94 | 95 if may_restart => {
                self.hub.stop().await;
                self.replace_hub(witnesses).await;
            }
            _ => heartbeat(&workload, rng.usize(..self.nodes), rng.bool()).await,
        }
    }

    async fn replace_hub(&mut self, witnesses: &mut Witnesses) {
        self.logs += &self.hub.process.log();
        self.hub = start_hub(self.binary, &self.uplink, self.tunnel_address).await;
        witnesses.note_a_restart();
    }

    /// The resources of what the hub has deleted in either cluster. Its own Leases and its copies
    /// of the sets' old revisions are left out, since it is meant to delete those.
    fn deleted(&self) -> Vec<String> {
        let mut requests = self.management.audit("hub");
        requests
            .retain(|request| request.resource != "leases" && !request.name.contains("-revision-"));
        requests.extend(self.workload.audit(USER));
        requests.extend(self.workload.audit(SITE_USER));
        requests.retain(|request| request.verb == "delete");
        requests.into_iter().map(|one| one.resource).collect()
    }

    /// Gives the hub cause to delete in both clusters, since a silent audit log proves nothing.
    async fn assert_a_deletion_would_show(&self) {
        let without_c = config_maps(["a", "b"], "last");
        put_source(&self.management.api(), "set", &without_c).await;
        self.workload.api().delete(&format!("{SERVICES}/web")).await;
        for resource in ["configmaps", "services"] {
            let shows = |deleted: &Vec<String>| deleted.iter().any(|one| one == resource);
            until(async || self.deleted(), shows).await;
        }
    }

    /// Heals everything, waits for it to converge, and gives the hub's memory and tasks.
    async fn converge(&mut self) -> (f64, f64) {
        self.sites.heal().await;
        self.uplink.set(Fault::None);
        for link in &self.fleet.links {
            link.set(Fault::None);
            link.retarget(self.workload.address);
        }
        let api = self.management.api();
        let workload = self.workload.api();
        self.hub
            .shows(
                "/api/v1/summary",
                json!({"states": {"Healthy": CLUSTERS_IN_SOAK + SITES}, "stale": 0}),
            )
            .await;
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
            |open| open.iter().all(|count| *count == 1),
        )
        .await;
        let servers = Servers {
            management: &self.management,
            workload: &self.workload,
        };
        self.sites.converge(servers, self.nodes).await;
        let mut tasks = f64::MAX;
        for _ in 0..20 {
            pause(0.2).await;
            tasks = self.hub.metric("clusterhub_tasks", "").await.min(tasks);
        }
        (mebibytes(&self.hub.process, "VmRSS"), tasks)
    }
}

fn report_verdicts(counts: &Counts, report: &mut Report) {
    assert!(counts.verdicts > 0, "the hub never gave a verdict to judge");
    for (measure, count) in [
        ("verdicts judged, none of them wrong", counts.verdicts),
        ("outages followed from start to end", counts.outages),
        (
            "restarts of the hub in an outage",
            counts.restarts_in_an_outage,
        ),
        ("API servers drained", counts.rolls),
    ] {
        report.one(measure, f64::from(count), "", None);
    }
}

pub async fn run(binary: &Path, seed: u64, duration: Duration, report: &mut Report) {
    let mut world = World::new(binary).await;
    let mut rng = fastrand::Rng::with_seed(seed);
    let (memory_before, tasks_before) = world.converge().await;
    let api = world.management.api();
    let mut witnesses = Witnesses::register(&api).await;
    let started = now();
    let mut faults = 0;
    while now() - started < duration.as_secs_f64() {
        // The last hub lives through the second half, so that a leak has time to show.
        let may_restart = now() - started < duration.as_secs_f64() / 2.0;
        world
            .misfortune(&mut rng, may_restart, &mut witnesses)
            .await;
        witnesses.step(&world.hub, &api, &mut rng).await;
        faults += 1;
        pause(rng.f64()).await;
    }
    report_verdicts(&witnesses.unregister(&api).await, report);
    let (memory, tasks) = world.converge().await;

    let deleted = world.deleted();
    assert!(deleted.is_empty(), "nothing should be gone: {deleted:?}");
    world.assert_a_deletion_would_show().await;

    let hub = &world.hub;
    let shown = [
        hub.get("/api/v1/clusters").await,
        hub.get("/metrics").await,
        api.get(CLUSTERS).await,
        api.get(SETS).await,
        api.get("/api/v1/events").await,
    ];
    let output = [
        world.logs.clone(),
        hub.process.log(),
        world.sites.logs(),
        json!(shown).to_string(),
    ]
    .concat();
    assert!(
        !output.contains("panicked at") && !output.contains(TOKEN_PREFIX),
        "a panic or a credential is in the output"
    );
    assert!(
        tasks <= tasks_before && memory <= memory_before * 1.5,
        "tasks went from {tasks_before} to {tasks}, and MiB from {memory_before} to {memory}"
    );
    report.one(
        &format!("faults and changes survived, seed {seed}"),
        f64::from(faults),
        "",
        None,
    );
    report.compare(
        "memory",
        &[("after", memory), ("before", memory_before)],
        "MiB",
        None,
    );
    report.compare(
        "tasks",
        &[("after", tasks), ("before", tasks_before)],
        "",
        None,
    );
}
