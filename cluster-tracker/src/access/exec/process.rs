//! Runs a plugin's process, and reads its ExecCredential.

use std::process::Stdio;

use serde::Deserialize;
use tokio::{io::AsyncReadExt, process::Command};

use super::invocation::{Credential, Invocation};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Which of this process's standard streams the plugin gets.
#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    /// Its errors may hold credentials, and so cannot go into a log or a status.
    None,
    Errors,
    InputAndErrors,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

pub async fn run(
    invocation: &Invocation,
    streams: Streams,
    install_hint: Option<&str>,
) -> Result<Credential, String> {
    let mut child = command(invocation, streams).spawn().map_err(|error| {
        let hint = install_hint.map(|hint| format!("; {}", hint.trim()));
        format!("cannot be started: {error}{}", hint.unwrap_or_default())
    })?;
    let mut output = Vec::new();
    let stdout = child.stdout.take().ok_or("has no output")?;
    let mut stdout = stdout.take(MAX_OUTPUT_BYTES);
    let read = stdout.read_to_end(&mut output).await;
    read.map_err(|error| format!("cannot be read: {error}"))?;
    if stdout.limit() == 0 {
        return Err("printed more than 1 MiB".into());
    }
    let ended = child.wait().await;
    match ended.map_err(|error| format!("was lost: {error}"))? {
        status if status.success() => serde_json::from_slice::<ExecCredential>(&output)
            .map(|printed| printed.status)
            .map_err(|_| "did not print an ExecCredential".into()),
        status if streams == Streams::None => {
            Err(format!("failed ({status}); run it by hand to see why"))
        }
        status => Err(format!("failed ({status})")),
    }
}

fn command(invocation: &Invocation, streams: Streams) -> Command {
    let is_interactive = streams == Streams::InputAndErrors;
    let mut request = invocation.request.clone();
    request["spec"]["interactive"] = is_interactive.into();
    let inherit_if = |wanted: bool| {
        if wanted {
            Stdio::inherit()
        } else {
            Stdio::null()
        }
    };
    let mut command = Command::new(&invocation.command.command);
    command
        .args(&invocation.command.args)
        .envs(invocation.command.env.iter().cloned())
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(inherit_if(is_interactive))
        .stdout(Stdio::piped())
        .stderr(inherit_if(streams != Streams::None))
        .kill_on_drop(true);
    command
}
