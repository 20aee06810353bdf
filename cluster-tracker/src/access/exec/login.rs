//! One plugin's runs, shared by all the contexts of a kubeconfig that would start it alike.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    invocation::{Credential, Invocation},
    process::{self, Streams},
    terminal::{self, InteractiveMode},
    unattended::PluginSlots,
};
use crate::access::{Token, TokenSource};

/// For how long a failure also answers the other contexts, which ask at about the same time.
const FAILURE_SHARED: Duration = Duration::from_secs(5);

pub enum Runner {
    BuiltIn(Arc<dyn TokenSource>),
    Unattended,
    Attended {
        mode: InteractiveMode,
        install_hint: Option<String>,
    },
}

#[derive(Clone)]
pub struct Run {
    /// From 1.
    pub number: u64,
    pub result: Result<Credential, String>,
    shared_until: Option<Instant>,
}

pub struct Login {
    pub invocation: Invocation,
    runner: Runner,
    /// Locked during a run.
    latest: tokio::sync::Mutex<Option<Run>>,
}

#[derive(Default)]
pub struct Logins(Mutex<HashMap<Invocation, Arc<Login>>>);

impl Logins {
    pub(super) fn find_or_add(&self, invocation: Invocation, runner: Runner) -> Arc<Login> {
        let mut logins = self.0.lock();
        let login = logins.entry(invocation).or_insert_with_key(|invocation| {
            Arc::new(Login {
                invocation: invocation.clone(),
                runner,
                latest: tokio::sync::Mutex::default(),
            })
        });
        login.clone()
    }
}

impl Login {
    /// A run that is newer than the one which the caller has used up.
    pub async fn run_after(&self, used: u64, slots: &PluginSlots) -> Run {
        let mut latest = self.latest.lock().await;
        let is_fresh = |run: &&Run| run.shared_until.is_none_or(|end| Instant::now() < end);
        if let Some(run) = latest.as_ref().filter(is_fresh)
            && run.number > used
        {
            return run.clone();
        }
        let has_failed = latest.as_ref().is_some_and(|run| run.result.is_err());
        let result = match &self.runner {
            Runner::BuiltIn(source) => slots.run(has_failed, built_in(&**source)).await,
            Runner::Unattended => {
                let running = process::run(&self.invocation, Streams::None, None);
                slots.run(has_failed, running).await
            }
            Runner::Attended { mode, install_hint } => {
                terminal::run(&self.invocation, *mode, install_hint.as_deref()).await
            }
        };
        let run = Run {
            number: latest.as_ref().map_or(1, |run| run.number + 1),
            shared_until: match &result {
                Ok(credential) => credential.expires().map(renewal_time),
                Err(_) => Some(Instant::now() + FAILURE_SHARED),
            },
            result,
        };
        latest.insert(run).clone()
    }
}

async fn built_in(source: &dyn TokenSource) -> Result<Credential, String> {
    let token = source.token().await;
    let Token { value, expires } =
        token.map_err(|problem| format!("is built in, and {problem}"))?;
    Ok(Credential {
        token: Some(value),
        expiration_timestamp: Some(expires),
        ..Credential::default()
    })
}

/// A minute before expiry, or halfway there: many plugins return their cached token until it has
/// nearly expired.
pub fn renewal_time(expires: Timestamp) -> Instant {
    let left = Duration::try_from(expires.duration_since(Timestamp::now())).unwrap_or_default();
    let wait = left
        .saturating_sub(Duration::from_secs(60))
        .max(left / 2)
        .max(Duration::from_secs(1));
    Instant::now() + crate::settings::bounded(wait)
}
