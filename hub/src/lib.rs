//! The `clusterhub` program. To build on its machinery, use the `cluster-tracker` crate.

/// Builds one of `clusterhub-api`'s non-exhaustive structs, leaving the other fields at their
/// defaults.
macro_rules! build {
    ($($type:ident)::+ { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut built = $($type)::+::default();
        $(built.$field = build!(@value $field $($value)?);)*
        built
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

mod agent;
mod cli;
mod config;
mod fleet;
mod management;
mod objects;
mod publish;
mod reconcilers;
mod replicas;
mod run;
mod server;
mod sources;
mod tunnel;

/// Runs the command line.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    config::tls::install_provider();
    cli::main(run::run)
}
