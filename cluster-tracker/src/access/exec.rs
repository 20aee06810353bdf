//! Exec credential plugins: never interactive, a few at a time, with a deadline.

use std::{process::Stdio, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::AsyncReadExt,
    process::Command,
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{
    AccessError, BuiltInPlugins, ClientCertificate, ExecCommand, Issued, Token, TokenSource,
    fields::{Fields, member},
    tls::BadPair,
};

const DEADLINE: Duration = Duration::from_secs(20);
/// A plugin that is still running after this gives up its slot, so that hung ones cannot starve the
/// others.
const SLOT_TIME: Duration = Duration::from_secs(3);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// Bounds how many plugins start at once. Those that failed last time wait in a queue of their own.
pub(crate) struct PluginSlots {
    working: Semaphore,
    failing: Semaphore,
}

impl Default for PluginSlots {
    fn default() -> Self {
        Self {
            working: Semaphore::new(6),
            failing: Semaphore::new(2),
        }
    }
}

pub(super) struct Plugin {
    invocation: ExecCommand,
    /// If there is one, no process is started.
    built_in: Option<Arc<dyn TokenSource>>,
    last: Mutex<LastRun>,
}

#[derive(Clone, Default)]
struct LastRun {
    issued: Option<Issued>,
    renew_at: Option<Instant>,
    failed: bool,
}

#[derive(Deserialize)]
struct Output {
    status: OutputStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OutputStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        self.invocation == other.invocation && self.built_in.is_some() == other.built_in.is_some()
    }
}

impl Plugin {
    pub fn from_user<'a>(
        user: &Fields<'a>,
        exec: &'a Value,
        cluster: &Fields,
        built_in: Option<&dyn BuiltInPlugins>,
    ) -> Result<Self, AccessError> {
        let fields = user.within("exec", exec);
        let invocation = ExecCommand::read(&fields);
        let found = built_in.zip(invocation.as_ref().ok());
        let built_in = match found.and_then(|(plugins, invocation)| plugins.find(invocation)) {
            Some(Ok(source)) => Some(source),
            _ if user.trust.exec => None,
            Some(Err(problem)) => return Err(user.error("exec", problem)),
            None => {
                return Err(
                    user.error("exec", "plugins are not allowed in an untrusted kubeconfig")
                );
            }
        };
        let mut invocation = invocation?;
        if built_in.is_none() {
            invocation
                .env
                .push(("KUBERNETES_EXEC_INFO".into(), request(&fields, cluster)?));
        }
        Ok(Self {
            invocation,
            built_in,
            last: Mutex::default(),
        })
    }

    /// The credentials to use now, and how soon they need renewal. The plugin runs only if the last
    /// ones are expiring or were rejected.
    pub async fn issue(
        &self,
        base: Issued,
        slots: &PluginSlots,
        rejected: bool,
    ) -> Result<(Issued, Option<Duration>), String> {
        let mut last = self.last.lock().clone();
        if rejected {
            last.issued = None;
        }
        let is_due = last.renew_at.is_some_and(|at| at <= Instant::now());
        let mut problem = String::new();
        if last.issued.is_none() || is_due {
            let slots = if last.failed {
                &slots.failing
            } else {
                &slots.working
            };
            let ran = self.run(base, slots).await;
            last.failed = ran.is_err();
            match ran {
                Ok(issued) => last.issued = Some(issued),
                Err(error) => {
                    problem = format!("exec plugin {:?} {error}", self.invocation.command);
                    // The old credentials stay in use until they expire.
                    last.issued
                        .take_if(|old| old.expires.is_none_or(|time| time <= Timestamp::now()));
                }
            }
            let expires = last.issued.as_ref().and_then(|issued| issued.expires);
            last.renew_at = expires.map(renewal_time);
        }
        *self.last.lock() = last.clone();
        let renew_in = last
            .renew_at
            .map(|at| at.saturating_duration_since(Instant::now()));
        Ok((last.issued.ok_or(problem)?, renew_in))
    }

    async fn run(&self, mut issued: Issued, slots: &Semaphore) -> Result<Issued, String> {
        let slot = slots.acquire().await;
        let mut running = Box::pin(timeout(DEADLINE, self.status()));
        let early = timeout(SLOT_TIME, &mut running).await;
        drop(slot);
        let output = match early {
            Ok(output) => output,
            Err(_) => running.await,
        };
        let status = output.map_err(|_| format!("did not finish within {DEADLINE:?}"))??;
        let present = |text: Option<String>| text.filter(|text| !text.is_empty());
        let token = present(status.token);
        if let Some(token) = &token {
            issued
                .set_token(token)
                .map_err(|problem| format!("gave a token that {problem}"))?;
        }
        match present(status.client_certificate_data).zip(status.client_key_data) {
            Some((certificate, key)) => issued.set_certificate(
                ClientCertificate::from_pem(certificate.as_bytes(), key.as_bytes()).map_err(
                    |bad| match bad {
                        BadPair::Certificate(problem) => {
                            format!("gave clientCertificateData that {problem}")
                        }
                        BadPair::Key(problem) => format!("gave clientKeyData that {problem}"),
                    },
                )?,
            ),
            None if token.is_none() => {
                return Err("gave neither a token nor a certificate and key".into());
            }
            None => {}
        }
        issued.expire_by(status.expiration_timestamp);
        Ok(issued)
    }

    async fn status(&self) -> Result<OutputStatus, String> {
        let Some(source) = &self.built_in else {
            let output: Output = serde_json::from_slice(&self.invocation.output().await?)
                .map_err(|_| "did not print an ExecCredential")?;
            return Ok(output.status);
        };
        let token = source.token().await;
        let Token { value, expires } =
            token.map_err(|problem| format!("is built in, and {problem}"))?;
        Ok(OutputStatus {
            token: Some(value),
            expiration_timestamp: Some(expires),
            ..OutputStatus::default()
        })
    }
}

/// The ExecCredential that tells a plugin what is wanted.
fn request(exec: &Fields, cluster: &Fields) -> Result<String, AccessError> {
    let mode = exec.text("interactiveMode")?;
    if mode.is_some_and(|mode| mode.eq_ignore_ascii_case("Always")) {
        return Err(exec.error(
            "interactiveMode",
            "is Always, but there is no terminal to ask on",
        ));
    }
    let mut request = json!({
        "apiVersion": exec.required("apiVersion")?,
        "kind": "ExecCredential",
        "spec": {"interactive": false},
    });
    if exec.flag("provideClusterInfo")? {
        request["spec"]["cluster"] = cluster_info(cluster)?;
    }
    Ok(request.to_string())
}

/// A minute before expiry, or halfway there: many plugins return their cached token until it has
/// nearly expired.
fn renewal_time(expires: Timestamp) -> Instant {
    let left = Duration::try_from(expires.duration_since(Timestamp::now())).unwrap_or_default();
    let wait = left
        .saturating_sub(Duration::from_secs(60))
        .max(left / 2)
        .max(Duration::from_secs(1));
    Instant::now() + crate::settings::bounded(wait)
}

fn cluster_info(cluster: &Fields) -> Result<Value, AccessError> {
    let named_for_exec = |entry: &&Value| entry["name"] == "client.authentication.k8s.io/exec";
    let authority = cluster.data("certificate-authority", &mut Vec::new())?;
    let extension = cluster.list("extensions")?.iter().find(named_for_exec);
    Ok(json!({
        "server": cluster.text("server")?,
        "tls-server-name": cluster.text("tls-server-name")?,
        "insecure-skip-tls-verify": cluster.flag("insecure-skip-tls-verify")?,
        "certificate-authority-data": authority.map(|(_, pem)| STANDARD.encode(pem)),
        "proxy-url": cluster.text("proxy-url")?,
        "disable-compression": cluster.flag("disable-compression")?,
        "config": extension.and_then(|entry| member(entry, "extension")),
    }))
}

impl ExecCommand {
    fn read(exec: &Fields) -> Result<Self, AccessError> {
        let command = exec.required("command")?;
        let mut env = Vec::new();
        for variable in exec.list("env")? {
            let variable = exec.within("env", variable);
            env.push((
                variable.required("name")?,
                variable.text("value")?.unwrap_or_default(),
            ));
        }
        Ok(Self {
            command: if command.contains('/') {
                exec.directory.join(command)
            } else {
                command.into()
            },
            args: exec.texts("args")?,
            env,
        })
    }

    async fn output(&self) -> Result<Vec<u8>, String> {
        // Standard error is dropped: it may hold credentials, and so cannot go into a status.
        let mut child = Command::new(&self.command)
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| format!("cannot be started: {error}"))?;
        let mut output = Vec::new();
        let mut stdout = child
            .stdout
            .take()
            .ok_or("has no output")?
            .take(MAX_OUTPUT_BYTES);
        stdout
            .read_to_end(&mut output)
            .await
            .map_err(|error| format!("cannot be read: {error}"))?;
        if stdout.limit() == 0 {
            return Err("printed more than 1 MiB".into());
        }
        match child
            .wait()
            .await
            .map_err(|error| format!("was lost: {error}"))?
        {
            status if status.success() => Ok(output),
            status => Err(format!("failed ({status}); run it by hand to see why")),
        }
    }
}
