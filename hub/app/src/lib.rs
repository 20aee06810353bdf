//! The `clusterhub` program. To build on its machinery, use the `cluster-tracker` crate.

mod agent;
mod cli;
mod config;
mod fleet;
mod identity;
mod management;
mod net;
mod objects;
mod publish;
mod reconcilers;
mod replicas;
mod run;
mod server;
mod sources;
mod tunnel;

// For the tests.
#[doc(hidden)]
pub use {cli::command, config::timings::Timings};

/// Runs the command line.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    config::tls::install_provider();
    cli::main(run::run)
}
