//! The command line.

mod check;
pub mod flags;
pub mod output;
mod release;
mod remote;
mod views;

use std::process::ExitCode;

use clap::{Command, CommandFactory, FromArgMatches, Parser, Subcommand};
use output::{plain, print};

use crate::management;

/// Tracks many Kubernetes clusters, so that the unreachable ones delay no others
#[derive(Parser)]
#[command(
    name = "clusterhub",
    bin_name = "clusterhub",
    version,
    max_term_width = 110
)]
struct Cli {
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Run the hub
    #[command(after_help = "Examples:
  clusterhub run --standalone --context 'prod-*'
  clusterhub run --discover capi,argocd --listen 0.0.0.0:8443 --auth kubernetes

Every flag can also be set by a variable: --log-level by CLUSTERHUB_LOG_LEVEL.")]
    Run(Box<flags::Run>),
    /// List a hub's clusters
    #[command(after_help = "Examples:
  clusterhub status --state unreachable -o wide
  clusterhub status -l region=north --watch")]
    Status(remote::Status),
    /// Show one cluster with its caches and recent transitions
    #[command(after_help = "Example:\n  clusterhub describe edge/store-17")]
    Describe {
        /// The form of the output
        #[arg(
            long,
            short,
            value_name = "FORMAT",
            default_value = "table",
            ignore_case = true
        )]
        output: remote::Format,
        #[command(flatten)]
        target: remote::Target,
    },
    /// Probe a cluster now; exits 1 if that fails
    #[command(after_help = "Example:\n  clusterhub probe store-17")]
    Probe(remote::Target),
    /// Close a cluster's connection and park its work
    #[command(after_help = "Example:\n  clusterhub suspend store-17 -n edge")]
    Suspend(remote::Target),
    /// End a suspension
    #[command(after_help = "Example:\n  clusterhub resume store-17 -n edge")]
    Resume(remote::Target),
    /// Test every context of a kubeconfig, with no hub; exits 1 if any fails
    #[command(after_help = "Example:\n  clusterhub check --context 'prod-*'")]
    Check(check::Check),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(clusterhub completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  clusterhub crds | kubectl apply --server-side -f -")]
    Crds,
    /// Remove the hub's pauses and finalizers, after stopping it for an uninstall or a move
    #[command(after_help = "Example:\n  clusterhub release --dry-run")]
    Release(release::Release),
}

/// Gives every flag a `CLUSTERHUB_*` variable.
fn command() -> Command {
    Cli::command().mut_subcommands(|task| {
        task.mut_args(|arg| {
            match arg
                .get_long()
                .map(|long| long.to_uppercase().replace('-', "_"))
            {
                Some(name) if arg.get_action().takes_values() => {
                    arg.env(format!("CLUSTERHUB_{name}")).hide_env(true)
                }
                Some(name) => arg
                    .env(format!("CLUSTERHUB_{name}"))
                    .hide_env(true)
                    .value_parser(clap::builder::BoolishValueParser::new()),
                None => arg,
            }
        })
    })
}

pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    raise_open_file_limit();
    let outcome = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(perform(cli.task));
            runtime.shutdown_timeout(std::time::Duration::from_secs(1));
            outcome
        });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

async fn perform(task: Task) -> anyhow::Result<ExitCode> {
    let code = |passed: bool| {
        if passed {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    };
    match task {
        Task::Status(status) => status.run().await?,
        Task::Describe { output, target } => target.describe(output).await?,
        Task::Probe(target) => return target.probe().await.map(code),
        Task::Suspend(target) => target.act("suspend", "suspended").await?,
        Task::Resume(target) => target.act("resume", "resumed").await?,
        Task::Check(check) => return check.run().await.map(code),
        Task::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "clusterhub", &mut script);
            print(&String::from_utf8_lossy(&script))?;
        }
        Task::Run(flags) => crate::run::run(*flags).await?,
        Task::Crds => print(&management::crds()?)?,
        Task::Release(release) => {
            release
                .run(|line| print(&format!("{}\n", plain(line))))
                .await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Each cluster takes a socket, and the usual soft limit is 1,024.
fn raise_open_file_limit() {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Nofile).maximum;
    // If this is refused, a cluster that finds no socket says so in its message.
    let _ = setrlimit(
        Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
