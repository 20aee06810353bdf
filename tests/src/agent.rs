//! `clusterhub join`, and the agent as a child process.

use std::{net::SocketAddr, path::Path, process::Command};

use serde_json::Value;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    Api, ApiServer, Kubeconfig,
    fixtures::documents,
    kubectl::use_proxy,
    process::{Process, Scratch},
    until,
};

/// What `clusterhub join` has printed.
#[derive(Clone)]
pub struct Manifests(pub String);

impl Manifests {
    /// Runs `clusterhub join` as an administrator.
    pub async fn join(binary: &Path, management: &ApiServer, args: &[&str]) -> Self {
        let folder = Scratch::default();
        let kubeconfig = folder.write("config", Kubeconfig::of(&management.url(), "admin").text());
        let mut command = tokio::process::Command::new(binary);
        command
            .args(["join", "--kubeconfig", &kubeconfig])
            .args(args);
        let output = command.kill_on_drop(true).output().await.unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{errors}");
        Self(String::from_utf8(output.stdout).unwrap())
    }

    pub async fn apply(&self, cluster: &Api) {
        for object in documents(self.0.as_bytes()) {
            let text = |pointer: &str| object.pointer(pointer).and_then(Value::as_str);
            let mut path = match text("/apiVersion").unwrap() {
                "v1" => "/api/v1".to_owned(),
                version => format!("/apis/{version}"),
            };
            if let Some(namespace) = text("/metadata/namespace") {
                path += &format!("/namespaces/{namespace}");
            }
            let kind = text("/kind").unwrap().to_lowercase();
            let ending = if kind.ends_with('s') { "es" } else { "s" };
            path += &format!("/{kind}{ending}/{}", text("/metadata/name").unwrap());
            cluster.apply(&path, &object).await;
        }
    }

    /// Applies them, and runs their agent. It reaches its API server at `url`.
    pub async fn deploy(&self, binary: &Path, cluster: &Api, url: &str) -> Agent {
        self.apply(cluster).await;
        self.run(binary, cluster, url).await
    }

    /// Runs their agent, which reaches its API server at `url`.
    pub async fn run(&self, binary: &Path, cluster: &Api, url: &str) -> Agent {
        let deployment = documents(self.0.as_bytes()).pop().unwrap();
        let with_token = |token: &str| Kubeconfig::with_token(url, token);
        Agent::of_deployment(binary, &deployment, cluster, with_token).await
    }
}

pub struct Agent {
    pub process: Process,
    command: Command,
    folder: Scratch,
}

impl Agent {
    /// Runs the agent as the kubelet would: with the Deployment's arguments, variables and account.
    pub async fn of_deployment(
        binary: &Path,
        deployment: &Value,
        cluster: &Api,
        with_token: impl Fn(&str) -> Kubeconfig,
    ) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let pod = &deployment["spec"]["template"]["spec"];
        let namespace = text(&deployment["metadata"]["namespace"]);
        let token = cluster
            .token(&namespace, &text(&pod["serviceAccountName"]))
            .await;
        let folder = Scratch::default();
        let kubeconfig = folder.write("config", with_token(&token).text());
        let container = &pod["containers"][0];
        let mut command = Command::new(binary);
        command.args(container["args"].as_array().unwrap().iter().map(text));
        command.args(["--kubeconfig", &kubeconfig]);
        for variable in container["env"].as_array().unwrap() {
            command.env(text(&variable["name"]), text(&variable["value"]));
        }
        use_proxy(&mut command, None);
        Self {
            process: Process::spawn(&mut command, folder.path("log")),
            command,
            folder,
        }
    }

    /// Joins a cluster and runs its agent. That has a namespace of its own, so one server can play
    /// many clusters.
    pub async fn join(
        binary: &Path,
        management: &ApiServer,
        cluster: &ApiServer,
        name: &str,
        args: &[&str],
    ) -> Self {
        let namespace = format!("--agent-namespace=agent-{name}");
        let args = [&[name, &namespace], args].concat();
        let manifests = Manifests::join(binary, management, &args).await;
        manifests
            .deploy(binary, &cluster.api(), &cluster.url())
            .await
    }

    pub async fn kill(&mut self) {
        self.process.signal(rustix::process::Signal::KILL);
        until(async || self.process.exited(), Option::is_some).await;
    }

    /// Kills it if it runs, and starts it again with an empty log.
    pub async fn restart(&mut self) {
        self.kill().await;
        self.process = Process::spawn(&mut self.command, self.folder.path("log"));
    }

    /// Waits until the log contains `text`.
    pub async fn logs(&self, text: &str) {
        until(async || self.process.log(), |log| log.contains(text)).await;
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.process.log());
        }
    }
}

/// Opens a WebSocket at the agents' port, sends this many bytes of empty frames, and returns when the
/// hub has closed the connection.
pub async fn flood_as_a_stranger(port: SocketAddr, bytes: usize) {
    const UPGRADE: &str = "GET / HTTP/1.1\r\nHost: hub\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                           Sec-WebSocket-Version: 13\r\n\
                           Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    /// Final, masked with zeros, and without contents.
    const PONG: [u8; 6] = [0x8a, 0x80, 0, 0, 0, 0];
    let flood = async {
        let mut socket = TcpStream::connect(port).await?;
        socket.write_all(UPGRADE.as_bytes()).await?;
        socket.read_u8().await?;
        socket.write_all(&PONG.repeat(bytes / PONG.len())).await?;
        tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
    };
    // A reset is as good as a close.
    let _ = flood.await;
}
