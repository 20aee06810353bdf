//! A fleet for the browser tests, with two replicas of the hub.
//!
//! It prints one line of JSON with their URLs and the callers' tokens. Then it takes commands, one to
//! a line, and answers each with a line of JSON.

use std::{net::SocketAddr, path::PathBuf, process::Command};

use futures::StreamExt;
use serde_json::{Value, json};
use testbed::{
    Api, ApiServer, Fault, Hub, Kubeconfig, Proxy,
    clock::WallClock,
    fixtures::*,
    hub,
    mock::{Mock, reply},
    pki::AUTHORITY,
    ports::free_port,
    process::Scratch,
    webhook::Webhook,
};

const REGIONS: [&str; 8] = [
    "north", "south", "islands", "east", "west", "coast", "hills", "plain",
];

const REVIEWED: &str = "--auth=kubernetes";

struct Bed {
    binary: PathBuf,
    /// Holds the hubs' certificate.
    folder: Scratch,
    api: Api,
    /// Between the hubs and the management cluster.
    uplink: Proxy,
    links: Vec<Proxy>,
    ports: [u16; 2],
    hubs: [Option<Hub>; 2],
    server: SocketAddr,
    clock: WallClock,
    webhook: Webhook,
    maintenance_page: Mock,
}

#[tokio::main]
async fn main() {
    let size: usize = std::env::args().nth(1).unwrap().parse().unwrap();
    let binary = hub::build_for_tests();
    let server = ApiServer::start().await;
    let folder = Scratch::default();
    let pair = AUTHORITY.issue("hub");
    folder.write("crt", pair.certificate);
    folder.write("key", pair.key);
    let mut bed = Bed {
        binary,
        folder,
        api: server.api(),
        uplink: Proxy::to(server.address),
        links: (0..size).map(|_| Proxy::to(server.address)).collect(),
        ports: [free_port(), free_port()],
        hubs: [None, None],
        server: server.address,
        clock: WallClock::default(),
        webhook: Webhook::start().await,
        maintenance_page: Mock::new(|_| Some(reply(200, "<html>Back soon</html>"))).await,
    };
    bed.populate().await;
    let mut tokens = json!({});
    for (account, verbs) in [
        ("on-call", json!(["list", "patch"])),
        ("viewer", json!(["list"])),
        ("leaver", json!(["list"])),
        ("expiring", json!(["list"])),
    ] {
        let rules = json!([{"apiGroups": ["clusterhub.dev"], "resources": ["*"], "verbs": verbs}]);
        tokens[account] = bed.api.account(account, rules).await.into();
    }
    for replica in 0..2 {
        bed.start(replica, REVIEWED).await;
    }
    let urls = bed.ports.map(|port| format!("https://127.0.0.1:{port}"));
    println!("{}", json!({"urls": urls, "tokens": tokens}));

    for line in std::io::stdin().lines().map_while(Result::ok) {
        let command: Vec<Value> = serde_json::from_str(&line).unwrap();
        println!("{}", bed.perform(&command).await);
    }
}

impl Bed {
    async fn populate(&self) {
        let api = &self.api;
        install_own(api, &self.binary).await;
        install_foreign(api, "machines.cluster.x-k8s.io").await;
        api.post_all(NODES, (0..3).map(node)).await;
        let hostile = json!({"status": {"nodeInfo": {"kubeletVersion": "<img src=x>"}}});
        api.patch(&format!("{NODES}/node-2/status"), &hostile).await;
        let add = async |(number, link): (usize, &Proxy)| {
            let labels =
                json!({"region": REGIONS[number % REGIONS.len()], "store": number.to_string()});
            let kubeconfig = Kubeconfig::of(&link.url(), "hub");
            register(api, &format!("store-{number}"), &kubeconfig, labels).await;
        };
        futures::stream::iter(self.links.iter().enumerate())
            .for_each_concurrent(8, add)
            .await;
        capi_machine(api, "store-1", 0).await;
        let spec = json!({"clusterSelector": {"matchLabels": {"store": "1"}}});
        put_set(api, "prices", &config_maps(["price-list"], "1"), spec).await;
    }

    async fn start(&mut self, replica: usize, auth: &str) {
        let args = [
            &format!("--listen=127.0.0.1:{}", self.ports[replica]),
            &format!("--replica-id=hub-{replica}"),
            "--leader-elect",
            auth,
            &format!("--tls-cert-file={}", self.folder.path("crt")),
            &format!("--tls-key-file={}", self.folder.path("key")),
            "--backoff-max=2s",
            "--probe-interval=2s",
            "--proxy-listen=127.0.0.1:0",
            &self.webhook.flag(),
            "--notify-after=10s",
        ];
        let kubeconfig = Kubeconfig::of(&self.uplink.url(), "hub");
        let variables = self.clock.variables();
        self.hubs[replica] = Some(Hub::start(&self.binary, &kubeconfig, &args, &variables).await);
    }

    async fn perform(&mut self, command: &[Value]) -> Value {
        let word = |index: usize| command[index].as_str().unwrap();
        let number = |index: usize| command[index].as_u64().unwrap() as usize;
        match word(0) {
            "cut" => self.afflict(word(1), Fault::BlackHole),
            "refuse" => self.afflict(word(1), Fault::Refuse),
            "restore" => self.afflict(word(1), Fault::None),
            "page" => self.links[number(1)].retarget(self.maintenance_page.address),
            "unpage" => self.links[number(1)].retarget(self.server),
            "clock" => self.clock.set(word(1)),
            "messages" => return self.webhook.messages().into(),
            "clusterhub" => {
                let server = format!("--server=https://127.0.0.1:{}", self.ports[0]);
                let mut program = Command::new(&self.binary);
                program.args((1..command.len()).map(word));
                let output = program
                    .args([&server, "--insecure-skip-tls-verify"])
                    .output()
                    .unwrap();
                return String::from_utf8([output.stdout, output.stderr].concat())
                    .unwrap()
                    .into();
            }
            "kill" => self.hubs[number(1)] = None,
            "stop" => self.hubs[number(1)].take().unwrap().stop().await,
            "start" => {
                self.start(
                    number(1),
                    command.get(2).and_then(Value::as_str).unwrap_or(REVIEWED),
                )
                .await
            }
            "call" => {
                let caller = self.hubs[0].as_ref().unwrap().caller().await;
                return caller
                    .refusal(&self.links[number(1)].address.to_string())
                    .await
                    .into();
            }
            method => return self.api.request(method, word(1), command.get(2)).await.1,
        }
        Value::Null
    }

    /// `place` is a region, `all` of them, or `management`.
    fn afflict(&self, place: &str, fault: Fault) {
        if place == "management" {
            self.uplink.set(fault);
        }
        for (link, region) in self.links.iter().zip(REGIONS.iter().cycle()) {
            if place == *region || place == "all" {
                link.set(fault);
            }
        }
    }
}
