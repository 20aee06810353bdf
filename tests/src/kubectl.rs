//! The real kubectl.

use std::process::Command;

use crate::{
    Caller, Kubeconfig,
    process::{Process, Scratch},
    tools,
};

pub struct Kubectl {
    folder: Scratch,
    proxy_url: Option<String>,
}

impl Kubectl {
    /// With `HTTPS_PROXY` set. The kubeconfig's servers must be named as by [`Kubeconfig::for_go`].
    pub fn new(kubeconfig: &Kubeconfig, caller: &Caller) -> Self {
        Self::direct(kubeconfig).through(caller)
    }

    pub fn through(self, caller: &Caller) -> Self {
        Self {
            proxy_url: Some(caller.url()),
            ..self
        }
    }

    pub fn direct(kubeconfig: &Kubeconfig) -> Self {
        Self::with_text(&kubeconfig.text())
    }

    pub fn with_text(kubeconfig: &str) -> Self {
        let folder = Scratch::default();
        folder.write("kubeconfig", kubeconfig);
        Self {
            folder,
            proxy_url: None,
        }
    }

    pub fn kubeconfig_path(&self) -> String {
        self.folder.path("kubeconfig")
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(tools::program("kubectl"));
        use_proxy(&mut command, self.proxy_url.as_deref());
        command
            .args(args)
            .env("HOME", self.folder.path(""))
            .env("KUBECONFIG", self.kubeconfig_path());
        command
    }

    /// Gives what it printed, or if it fails, its errors.
    pub async fn run(&self, args: &[&str]) -> Result<String, String> {
        let mut command = tokio::process::Command::from(self.command(args));
        let output = command.kill_on_drop(true).output().await.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&output.stderr))
        }
    }

    pub async fn apply(&self, manifests: &str) -> Result<String, String> {
        let file = self.folder.write("manifests.yaml", manifests);
        self.run(&["apply", "-f", &file]).await
    }

    pub async fn apply_server_side(
        &self,
        manifests: &str,
        namespace: &str,
    ) -> Result<String, String> {
        let file = self.folder.write("manifests.yaml", manifests);
        self.run(&["apply", "--server-side", "-n", namespace, "-f", &file])
            .await
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        let log = self.folder.path(&format!("log-{}", fastrand::u32(..)));
        Process::spawn(&mut self.command(args), log)
    }
}

/// Replaces whatever proxy this machine has.
pub fn use_proxy(command: &mut Command, url: Option<&str>) {
    for name in ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    if let Some(url) = url {
        command.env("HTTPS_PROXY", url);
    }
}
