//! Exec credential plugins, and the credentials that one context has from its plugin.

mod invocation;
mod login;
mod process;
mod terminal;
mod unattended;

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use invocation::{Credential, Invocation};
use jiff::Timestamp;
pub(super) use login::Logins;
use login::{Login, Runner, renewal_time};
use parking_lot::Mutex;
use serde_json::{Value, json};
use terminal::InteractiveMode;
use tokio::time::Instant;
pub(crate) use unattended::PluginSlots;

use super::{
    AccessError, BuiltInPlugins, ClientCertificate, ExecCommand, Issued,
    fields::{Fields, member},
    tls::BadPair,
};

pub(super) struct Plugin {
    login: Arc<Login>,
    last: Mutex<LastRun>,
}

#[derive(Clone, Default)]
struct LastRun {
    /// Which of its login's runs it was.
    number: u64,
    issued: Option<Issued>,
    renew_at: Option<Instant>,
}

/// Where the plugins of a kubeconfig's users come from.
#[derive(Clone, Copy)]
pub(super) struct PluginSources<'a> {
    pub logins: &'a Logins,
    pub built_in: Option<&'a dyn BuiltInPlugins>,
}

impl PartialEq for Plugin {
    fn eq(&self, other: &Self) -> bool {
        self.login.invocation == other.login.invocation
    }
}

impl Plugin {
    pub fn from_user<'a>(
        user: &Fields<'a>,
        exec: &'a Value,
        cluster: &Fields,
        sources: PluginSources,
    ) -> Result<Self, AccessError> {
        let fields = user.within("exec", exec);
        let command = ExecCommand::read(&fields);
        let found = sources.built_in.zip(command.as_ref().ok());
        let built_in = match found.and_then(|(plugins, command)| plugins.find(command)) {
            Some(Ok(source)) => Some(source),
            _ if user.trust.exec => None,
            Some(Err(problem)) => return Err(user.error("exec", problem)),
            None => {
                return Err(
                    user.error("exec", "plugins are not allowed in an untrusted kubeconfig")
                );
            }
        };
        let invocation = Invocation {
            command: command?,
            request: match built_in {
                Some(_) => Value::Null,
                None => request(&fields, cluster)?,
            },
            is_attended: user.trust.attended,
        };
        let runner = match built_in {
            Some(source) => Runner::BuiltIn(source),
            None => process_runner(&fields)?,
        };
        Ok(Self {
            login: sources.logins.find_or_add(invocation, runner),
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
            let run = self.login.run_after(last.number, slots).await;
            last.number = run.number;
            match run
                .result
                .and_then(|credential| add_credential(base, credential))
            {
                Ok(issued) => last.issued = Some(issued),
                Err(error) => {
                    let program = &self.login.invocation.command.command;
                    problem = format!("exec plugin {program:?} {error}");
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
}

fn add_credential(mut issued: Issued, credential: Credential) -> Result<Issued, String> {
    let present = |text: Option<String>| text.filter(|text| !text.is_empty());
    let token = present(credential.token);
    if let Some(token) = &token {
        issued
            .set_token(token)
            .map_err(|problem| format!("gave a token that {problem}"))?;
    }
    match present(credential.client_certificate_data).zip(credential.client_key_data) {
        Some((certificate, key)) => issued.set_certificate(
            ClientCertificate::from_pem(certificate.as_bytes(), key.as_bytes()).map_err(|bad| {
                match bad {
                    BadPair::Certificate(problem) => {
                        format!("gave clientCertificateData that {problem}")
                    }
                    BadPair::Key(problem) => format!("gave clientKeyData that {problem}"),
                }
            })?,
        ),
        None if token.is_none() => {
            return Err("gave neither a token nor a certificate and key".into());
        }
        None => {}
    }
    issued.expire_by(credential.expiration_timestamp);
    Ok(issued)
}

fn process_runner(exec: &Fields) -> Result<Runner, AccessError> {
    let refused = |problem: &str| exec.error("interactiveMode", problem);
    let mode = exec.text("interactiveMode")?;
    let mode = mode.map_or(Ok(InteractiveMode::IfAvailable), |mode| mode.parse());
    match mode.map_err(|_| refused("must be Never, IfAvailable or Always"))? {
        InteractiveMode::Always if !exec.trust.attended || !terminal::is_available() => {
            Err(refused("is Always, but there is no terminal to ask on"))
        }
        mode if exec.trust.attended => Ok(Runner::Attended {
            mode,
            install_hint: exec.text("installHint")?,
        }),
        _ => Ok(Runner::Unattended),
    }
}

/// The ExecCredential that tells a plugin what is wanted.
fn request(exec: &Fields, cluster: &Fields) -> Result<Value, AccessError> {
    let mut request = json!({
        "apiVersion": exec.required("apiVersion")?,
        "kind": "ExecCredential",
    });
    if exec.flag("provideClusterInfo")? {
        request["spec"]["cluster"] = cluster_info(cluster)?;
    }
    Ok(request)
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
}
