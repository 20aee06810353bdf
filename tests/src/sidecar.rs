//! `clusterhub sidecar` as a child process.

use std::{path::Path, process::Command};

use serde_json::Value;

use crate::{
    Caller,
    kubectl::use_proxy,
    process::{Process, Scratch},
    until,
};

pub struct Sidecar {
    pub process: Process,
    pub caller: Caller,
    _folder: Scratch,
}

impl Sidecar {
    /// With the hub's URL in the variable that the shipped patches set.
    pub async fn start(binary: &Path, hub: Option<&Caller>) -> Self {
        let mut command = Command::new(binary);
        use_proxy(&mut command, None);
        command.envs(hub.map(|hub| ("CLUSTERHUB_HUB_PROXY", hub.url())));
        Self::start_with(command).await
    }

    /// `command` names the binary, and may set variables.
    pub async fn start_with(mut command: Command) -> Self {
        let folder = Scratch::default();
        command.args(["sidecar", "--listen=127.0.0.1:0", "--log-format=json"]);
        let process = Process::spawn(&mut command, folder.path("log"));
        let log = until(async || process.log(), |log| log.contains('\n')).await;
        let first_line = log.lines().next().unwrap();
        let line: Value = first_line.parse().unwrap_or_else(|_| panic!("{log}"));
        Self {
            caller: Caller::of(line["address"].as_str().unwrap().parse().unwrap()),
            process,
            _folder: folder,
        }
    }

    /// Waits until the log contains `text`.
    pub async fn logs(&self, text: &str) {
        until(async || self.process.log(), |log| log.contains(text)).await;
    }
}
