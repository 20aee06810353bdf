//! The hub as a child process.

use std::{
    net::SocketAddr,
    ops::Deref,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    Api, Caller, Kubeconfig,
    process::{Process, Scratch},
    until,
};

/// A metric with labels is not shown until it has a series.
const FIRST_SERIES_TIME: Duration = Duration::from_secs(10);

/// Derefs to a client of its REST API.
pub struct Hub {
    pub url: String,
    pub process: Process,
    pub folder: Scratch,
    /// Other files that it reads while it runs.
    pub mounted: Option<Scratch>,
    api: Api,
}

/// The cargo that started this program, ready to be run again.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these for us, and some build scripts run again when they change.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Builds the `clusterhub` binary in the running program's profile.
pub fn build() -> PathBuf {
    // With the workspace's features the dependencies are built already, but a benchmark must measure
    // the hub as it is released.
    let packages = if cfg!(debug_assertions) {
        "--workspace"
    } else {
        "--package=clusterhub"
    };
    build_binary(packages, "clusterhub")
}

/// The same without its allocator, which is slow to build and needs `make`.
pub fn build_for_tests() -> PathBuf {
    build_binary("--package=testbed", "hub-under-test")
}

/// Builds a released commit from git, in the running program's profile.
pub fn build_release(commit: &str) -> PathBuf {
    let mut unpack = Command::new(crate::in_repository("tests/compat/unpack"));
    let unpacked = unpack
        .arg(commit)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(unpacked.status.success());
    let source = PathBuf::from(String::from_utf8(unpacked.stdout).unwrap().trim());
    eprintln!("building {commit} in {}", source.display());
    let mut cargo = cargo();
    cargo.current_dir(&source);
    cargo.args([
        "build",
        "--quiet",
        "--locked",
        "--bin=clusterhub",
        "--target-dir=target",
    ]);
    let mut binary = "target/debug/clusterhub";
    if !cfg!(debug_assertions) {
        cargo.args(["--release", "--package=clusterhub"]);
        binary = "target/release/clusterhub";
    }
    assert!(cargo.status().unwrap().success());
    source.join(binary)
}

fn build_binary(packages: &str, name: &str) -> PathBuf {
    let mut cargo = cargo();
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--quiet", "--bin", name, packages]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    assert!(cargo.status().unwrap().success());
    std::env::current_exe().unwrap().with_file_name(name)
}

/// The flags for a gateway on a free port. The files are `tls.crt`, `tls.key` and `ca.crt`.
pub fn gateway_flags(folder: &Scratch) -> [String; 3] {
    let pair = crate::pki::AUTHORITY.issue("hub");
    folder.write("ca.crt", crate::pki::AUTHORITY.pem());
    [
        "--gateway-listen=127.0.0.1:0".into(),
        format!(
            "--tls-cert-file={}",
            folder.write("tls.crt", pair.certificate)
        ),
        format!("--tls-key-file={}", folder.write("tls.key", pair.key)),
    ]
}

impl Hub {
    /// Runs `clusterhub run` on a free port unless `args` name one, and waits until it listens.
    pub async fn start(
        binary: &Path,
        kubeconfig: &Kubeconfig,
        args: &[&str],
        env: &[(&str, &str)],
    ) -> Self {
        Self::start_with(Command::new(binary), kubeconfig, args, env).await
    }

    /// The same, by a command that ends in the binary.
    pub async fn start_with(
        mut command: Command,
        kubeconfig: &Kubeconfig,
        args: &[&str],
        env: &[(&str, &str)],
    ) -> Self {
        let folder = Scratch::default();
        command
            .arg("run")
            .args(args)
            .env("KUBECONFIG", folder.write("kubeconfig", kubeconfig.text()));
        command
            .env("CLUSTERHUB_LISTEN", "127.0.0.1:0")
            .env("CLUSTERHUB_LOG_FORMAT", "json")
            .envs(env.iter().copied());
        let mut process = Process::spawn(&mut command, folder.path("log"));
        let listening = async || {
            assert!(
                process.exited().is_none(),
                "the hub ended: {}",
                process.log()
            );
            let log = process.log();
            let line = log.lines().find(|line| line.contains(r#""listening""#))?;
            Some(
                serde_json::from_str::<Value>(line).ok()?["url"]
                    .as_str()?
                    .to_owned(),
            )
        };
        let url = until(listening, Option::is_some).await.unwrap();
        Self {
            api: Api::new(&url, None),
            url,
            process,
            folder,
            mounted: None,
        }
    }

    /// A caller of its proxy, once that listens.
    pub async fn caller(&self) -> Caller {
        Caller::of(
            self.logged("the proxy is listening", "address")
                .await
                .parse()
                .unwrap(),
        )
    }

    /// Its gateway's URL, once that listens.
    pub async fn gateway_url(&self) -> String {
        self.logged("the gateway is listening", "url").await
    }

    /// Where it accepts agents, once it does.
    pub async fn tunnel_address(&self) -> SocketAddr {
        self.logged("listening for agents", "address")
            .await
            .parse()
            .unwrap()
    }

    async fn logged(&self, message: &str, field: &str) -> String {
        let find = async || {
            let log = self.process.log();
            let line = log.lines().find(|line| line.contains(message))?;
            Some(
                serde_json::from_str::<Value>(line).ok()?[field]
                    .as_str()?
                    .to_owned(),
            )
        };
        until(find, Option::is_some).await.unwrap()
    }

    /// Sends this token from now on.
    pub fn sign_in(&mut self, token: &str) {
        self.api = self.api.with_token(token);
    }

    /// A cluster of the namespace `default`.
    pub async fn cluster(&self, name: &str) -> Value {
        self.get(&format!("/api/v1/clusters/default/{name}")).await
    }

    /// Waits until a cluster of the namespace `default` contains `wanted`, and gives it.
    pub async fn cluster_shows(&self, name: &str, wanted: Value) -> Value {
        let path = format!("/api/v1/clusters/default/{name}");
        self.shows(&path, wanted).await
    }

    pub async fn reaches(&self, name: &str, state: &str) -> Value {
        self.cluster_shows(name, json!({"state": state})).await
    }

    pub async fn summary_shows(&self, wanted: Value) -> Value {
        self.shows("/api/v1/summary", wanted).await
    }

    /// Asks for `suspend`, `resume` or `probe`.
    pub async fn act(&self, name: &str, action: &str) -> Value {
        let path = format!("/api/v1/clusters/default/{name}/{action}");
        self.post(&path, &json!({})).await
    }

    /// Waits until the log contains `text`.
    pub async fn logs(&self, text: &str) {
        until(async || self.process.log(), |log| log.contains(text)).await;
    }

    /// How many reconciles have ended, of the reconcilers whose labels contain `reconciler`.
    pub async fn reconciles(&self, reconciler: &str) -> f64 {
        self.metric("controller_runtime_reconcile_total", reconciler)
            .await
    }

    /// Waits for this many more good probes of a cluster: a way to let time pass that stretches on
    /// a slow machine.
    pub async fn probes(&self, name: &str, count: usize) {
        let read = async || self.cluster(name).await["probe"]["lastSuccess"].clone();
        for _ in 0..count {
            let last = read().await;
            until(read, |now| *now != last).await;
        }
    }

    /// The sum of the series of a metric whose lines contain `labels`. Waits for the first, since
    /// some appear only with their first event, and panics if none comes.
    pub async fn metric(&self, name: &str, labels: &str) -> f64 {
        let read = async || (name, labels, self.series(name, labels).await);
        let (_, _, values) = until(read, |(_, _, values)| !values.is_empty()).await;
        values.iter().sum()
    }

    /// The values of those series of a metric whose lines contain `labels`. Panics if the hub has no
    /// such metric.
    pub async fn series(&self, name: &str, labels: &str) -> Vec<f64> {
        let family = name.strip_suffix("_total").unwrap_or(name);
        let declaration = format!("# TYPE {family} ");
        let started = Instant::now();
        let read = async || self.get("/metrics").await.as_str().unwrap().to_owned();
        let is_decided =
            |text: &String| text.contains(&declaration) || started.elapsed() > FIRST_SERIES_TIME;
        let text = until(read, is_decided).await;
        assert!(text.contains(&declaration), "the hub has no metric {name}");
        let is_wanted = |line: &&str| {
            let rest = line.strip_prefix(name).unwrap_or_default();
            rest.starts_with(['{', ' ']) && rest.contains(labels)
        };
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse().unwrap();
        text.lines().filter(is_wanted).map(value).collect()
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub async fn stop(&mut self) {
        self.process.signal(rustix::process::Signal::TERM);
        assert!(
            until(async || self.process.exited(), Option::is_some)
                .await
                .unwrap()
                .success()
        );
    }
}

impl Deref for Hub {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.process.log();
            eprintln!(
                "the hub's log ends:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]
            );
        }
    }
}
