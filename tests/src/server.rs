//! A real kube-apiserver on its own etcd, with an audit log.

use std::{
    net::SocketAddr,
    process::Command,
    sync::OnceLock,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::{Access, Trust};
use serde_json::{Value, json};

use crate::{
    Api,
    audit::{self, AuditLog, Audited},
    pki::{AUTHORITY, Pair},
    ports::free_port,
    process::{Process, Scratch},
    tools,
};

/// A dozen servers share the cores during the tests. So each does without the caches of kinds that
/// nothing watches, and gives its etcd longer before it calls itself unready. The benchmarks, which
/// are optimised, measure against servers as they come.
const IS_FOR_TESTS: bool = cfg!(debug_assertions);
const UNWATCHED_KINDS: &str = "certificatesigningrequests.certificates.k8s.io controllerrevisions.apps \
    cronjobs.batch csidrivers.storage.k8s.io csinodes.storage.k8s.io \
    csistoragecapacities.storage.k8s.io deviceclasses.resource.k8s.io endpoints \
    flowschemas.flowcontrol.apiserver.k8s.io ingressclasses.networking.k8s.io limitranges \
    persistentvolumeclaims persistentvolumes podtemplates priorityclasses.scheduling.k8s.io \
    prioritylevelconfigurations.flowcontrol.apiserver.k8s.io replicationcontrollers \
    resourceclaims.resource.k8s.io resourceclaimtemplates.resource.k8s.io resourcequotas \
    resourceslices.resource.k8s.io runtimeclasses.node.k8s.io volumeattachments.storage.k8s.io \
    volumeattributesclasses.storage.k8s.io";

pub struct ApiServer {
    pub address: SocketAddr,
    pub process: Process,
    pub etcd: Process,
    pub etcd_url: String,
    options: Options,
    audit: AuditLog,
    folder: Scratch,
}

struct Options {
    flags: Vec<String>,
    has_one_thread: bool,
}

impl ApiServer {
    pub async fn start() -> Self {
        Self::with_flags(&[]).await
    }

    /// One server for the tests that leave each other alone by using their own namespaces and
    /// users.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<ApiServer> = OnceLock::new();
        let start = || {
            tokio::runtime::Runtime::new()
                .unwrap()
                .block_on(Self::start())
        };
        SHARED.get_or_init(|| std::thread::spawn(start).join().unwrap())
    }

    pub async fn with_flags(flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self::launch(Options {
            flags,
            has_one_thread: false,
        })
        .await
    }

    /// For a test that freezes etcd, and waits until the server says so.
    pub async fn quick_to_miss_etcd() -> Self {
        Self::with_flags(&[
            "--etcd-healthcheck-timeout=2s",
            "--etcd-readycheck-timeout=2s",
        ])
        .await
    }

    /// It costs less while it idles, and is slower under load.
    pub(crate) async fn on_one_thread() -> Self {
        Self::launch(Options {
            flags: Vec::new(),
            has_one_thread: true,
        })
        .await
    }

    async fn launch(options: Options) -> Self {
        let folder = Scratch::default();
        let serving = AUTHORITY.issue("kube-apiserver");
        for (name, contents) in [
            ("ca", &AUTHORITY.pem()),
            ("crt", &serving.certificate),
            ("key", &serving.key),
        ] {
            folder.write(name, contents);
        }
        folder.write("policy", audit::POLICY);
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let etcd = launch_etcd(&folder, &etcd_url);
        let process = launch_server(&folder, address, &etcd_url, &options);
        let mut server = Self {
            address,
            process,
            etcd,
            etcd_url,
            options,
            audit: AuditLog::new(folder.path("audit")),
            folder,
        };
        server.ready().await;
        server
    }

    async fn ready(&mut self) {
        let api = self.api();
        let started = Instant::now();
        for path in [
            "/readyz",
            "/api/v1/namespaces/default",
            "/api/v1/namespaces/kube-system",
        ] {
            while api.request("GET", path, None).await.0 != 200 {
                let alive = self.process.exited().is_none() && self.etcd.exited().is_none();
                assert!(
                    alive && started.elapsed().as_secs() < 120,
                    "{}\n{}",
                    self.etcd.log(),
                    self.process.log()
                );
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    /// Kills both processes, hands etcd's data folder to `meanwhile`, and starts them again.
    pub async fn restart(&mut self, meanwhile: impl FnOnce(&str)) {
        for process in [&mut self.process, &mut self.etcd] {
            process.signal(rustix::process::Signal::KILL);
            crate::until(async || process.exited(), Option::is_some).await;
        }
        meanwhile(&self.folder.path("etcd"));
        self.etcd = launch_etcd(&self.folder, &self.etcd_url);
        self.process = launch_server(&self.folder, self.address, &self.etcd_url, &self.options);
        self.ready().await;
    }

    /// Starts another kube-apiserver on the same etcd, as a rolling upgrade does, and is that one
    /// from now on. Gives the old one, which still runs.
    pub async fn roll(&mut self) -> Process {
        self.address.set_port(free_port());
        let new = launch_server(&self.folder, self.address, &self.etcd_url, &self.options);
        let old = std::mem::replace(&mut self.process, new);
        self.ready().await;
        old
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// An administrator whose requests stay out of the audit log.
    pub fn api(&self) -> Api {
        Api::new(&self.url(), Some(&AUTHORITY.issue("admin")))
    }

    /// A user's requests so far, each once. A watch appears when it starts. Panics if the user has
    /// made none.
    #[track_caller]
    pub fn audit(&self, user: &str) -> Vec<Audited> {
        self.audit.requests_of(user)
    }

    /// Leaves all requests so far out of [`Self::audit`].
    pub(crate) fn forget_requests(&self) {
        self.audit.forget_requests();
    }
}

fn launch_etcd(folder: &Scratch, clients: &str) -> Process {
    let peers = format!("http://127.0.0.1:{}", free_port());
    let mut etcd = Command::new(tools::program("etcd"));
    if IS_FOR_TESTS {
        etcd.env("GOMAXPROCS", "1");
    }
    etcd.args(["--data-dir", &folder.path("etcd"), "--unsafe-no-fsync"]);
    if !IS_FOR_TESTS {
        etcd.arg(format!("--quota-backend-bytes={}", 8_u64 << 30));
    }
    etcd.args([
        "--listen-client-urls",
        clients,
        "--advertise-client-urls",
        clients,
        "--listen-peer-urls",
        &peers,
    ]);
    Process::spawn(&mut etcd, folder.path("etcd.log"))
}

fn launch_server(
    folder: &Scratch,
    address: SocketAddr,
    clients: &str,
    options: &Options,
) -> Process {
    let mut server = Command::new(tools::program("kube-apiserver"));
    if options.has_one_thread {
        server.env("GOMAXPROCS", "1");
    }
    server.args([
        "--etcd-servers",
        clients,
        "--secure-port",
        &address.port().to_string(),
    ]);
    for (flag, file) in [
        ("--client-ca-file", "ca"),
        ("--tls-cert-file", "crt"),
        ("--tls-private-key-file", "key"),
        ("--service-account-key-file", "crt"),
        ("--service-account-signing-key-file", "key"),
        ("--audit-policy-file", "policy"),
        ("--audit-log-path", "audit"),
    ] {
        server.args([flag, &folder.path(file)]);
    }
    server.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        // A webhook's Service is then looked up by its endpoints, so no cluster IP is dialled.
        "--enable-aggregator-routing",
        "--service-account-issuer=https://testbed.invalid",
        "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
        "--authorization-mode=RBAC",
        "--disable-admission-plugins=ServiceAccount",
        "--enable-priority-and-fairness=false",
        "--max-requests-inflight=0",
        "--max-mutating-requests-inflight=0",
        "--audit-log-maxsize=0",
    ]);
    if IS_FOR_TESTS {
        let sizes = Vec::from_iter(UNWATCHED_KINDS.split(' ').map(|kind| format!("{kind}#0")));
        server.args(["--watch-cache-sizes", &sizes.join(",")]);
        server.args([
            "--etcd-healthcheck-timeout=15s",
            "--etcd-readycheck-timeout=15s",
        ]);
    }
    let log = folder.path(&format!("server-{}.log", address.port()));
    Process::spawn(server.args(&options.flags), log)
}

/// A kubeconfig under construction.
#[derive(Clone, Default)]
pub struct Kubeconfig(Vec<(String, Value, Value)>);

impl Kubeconfig {
    /// One context, for an administrator with a client certificate of this name.
    pub fn of(url: &str, user: &str) -> Self {
        Self::default().with("default", url, certificate_user(&AUTHORITY.issue(user)))
    }

    /// The same for a Go program that is to obey `HTTPS_PROXY`. Go skips that for loopback
    /// addresses and for `localhost`, but not for `LOCALHOST`.
    pub fn for_go(server: SocketAddr, user: &str) -> Self {
        Self::of(&format!("https://LOCALHOST:{}", server.port()), user)
            .set("tls-server-name", "localhost")
    }

    pub fn with_token(url: &str, token: &str) -> Self {
        Self::default().with("default", url, json!({"token": token}))
    }

    pub fn with(mut self, context: &str, url: &str, user: Value) -> Self {
        let cluster =
            json!({"server": url, "certificate-authority-data": STANDARD.encode(AUTHORITY.pem())});
        self.0.push((context.into(), cluster, user));
        self
    }

    /// Sets a field of the last context's cluster.
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0.last_mut().unwrap().1[field] = value.into();
        self
    }

    pub fn text(&self) -> String {
        let section = |body: fn(&(String, Value, Value)) -> (&'static str, Value)| -> Vec<Value> {
            self.0
                .iter()
                .map(|entry| json!({"name": entry.0, body(entry).0: body(entry).1}))
                .collect()
        };
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.0[0].0,
            "clusters": section(|entry| ("cluster", entry.1.clone())),
            "users": section(|entry| ("user", entry.2.clone())),
            "contexts": section(|entry| ("context", json!({"cluster": entry.0, "user": entry.0}))),
        });
        config.to_string()
    }

    pub fn access(&self) -> Access {
        cluster_tracker::Kubeconfig::parse(self.text().as_bytes())
            .unwrap()
            .access(None, Trust::operator())
            .unwrap()
    }
}

pub fn certificate_user(pair: &Pair) -> Value {
    json!({
        "client-certificate-data": STANDARD.encode(&pair.certificate),
        "client-key-data": STANDARD.encode(&pair.key),
    })
}
