//! Plugins for a person, by client-go's rules: they may prompt, and have no deadline.
//!
//! kubectl signs in to one cluster at a time, and plugins rely on that: they prompt, or listen on a
//! fixed port. So a program runs alone until it has succeeded once. It has then cached the login, and
//! several run at once without standard input. One that fails so is run again alone.

use std::{collections::BTreeSet, io::IsTerminal, path::PathBuf};

use tokio::sync::{RwLock, Semaphore};

use super::{
    invocation::{Credential, Invocation},
    process::{self, Streams},
};

/// The programs that have succeeded. A plugin that runs alone holds the write lock.
static SIGNED_IN: RwLock<BTreeSet<PathBuf>> = RwLock::const_new(BTreeSet::new());
static AT_ONCE: Semaphore = Semaphore::const_new(6);

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum InteractiveMode {
    Never,
    IfAvailable,
    Always,
}

pub fn is_available() -> bool {
    std::io::stdin().is_terminal()
}

pub async fn run(
    invocation: &Invocation,
    mode: InteractiveMode,
    install_hint: Option<&str>,
) -> Result<Credential, String> {
    let program = &invocation.command.command;
    let mut alone = SIGNED_IN.write().await;
    if alone.contains(program) && mode != InteractiveMode::Always {
        // Not a downgrade, which would keep those that wait for the write lock waiting.
        drop(alone);
        let together = (AT_ONCE.acquire().await, SIGNED_IN.read().await);
        if let Ok(credential) = process::run(invocation, Streams::Errors, None).await {
            return Ok(credential);
        }
        drop(together);
        alone = SIGNED_IN.write().await;
    }
    let streams = if mode != InteractiveMode::Never && is_available() {
        Streams::InputAndErrors
    } else {
        Streams::Errors
    };
    let credential = process::run(invocation, streams, install_hint).await?;
    alone.insert(program.clone());
    Ok(credential)
}
