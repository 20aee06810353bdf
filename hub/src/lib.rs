//! The `clusterhub` program. To build on its machinery, use the `cluster-tracker` crate.

/// Builds one of the API's non-exhaustive structs, leaving the other fields at their defaults.
macro_rules! build {
    ($($type:ident)::+ { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut built = $($type)::+::default();
        $(built.$field = build!(@value $field $($value)?);)*
        built
    }};
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

mod cli;
mod client;
mod coordination;
mod fleet;
mod kubeconfig;
mod management;
mod marks;
mod metrics;
mod objects;
mod quantity;
mod reconcilers;
mod run;
mod selector;
mod server;
mod standalone;

/// Runs the command line.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cli::main()
}
