//! Lets a program do the work of some exec plugins itself.

use std::{path::PathBuf, sync::Arc};

use futures::future::BoxFuture;
use jiff::Timestamp;

/// What a kubeconfig's `exec` would run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ExecCommand {
    /// The program.
    pub command: PathBuf,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The variables that are added to its environment.
    pub env: Vec<(String, String)>,
}

/// A bearer token.
#[derive(Clone)]
pub struct Token {
    /// The token itself.
    pub value: String,
    /// When it stops working.
    pub expires: Timestamp,
}

/// Stands in for one plugin. Its tokens are kept and renewed as the plugin's would be.
pub trait TokenSource: Send + Sync {
    /// The error goes into the cluster's health, so it must hold no credential.
    fn token(&self) -> BoxFuture<'_, Result<Token, String>>;
}

/// The plugins that a program has built in.
pub trait BuiltInPlugins {
    /// None for an unknown plugin. After an error, the plugin is run if [`Trust`](crate::Trust) allows
    /// that.
    fn find(&self, command: &ExecCommand) -> Option<Result<Arc<dyn TokenSource>, String>>;
}
