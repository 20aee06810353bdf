//! The command line.

mod actions;
mod adding;
mod agent;
mod check;
mod flags;
mod gateway;
mod get;
mod log;
mod management;
mod outages;
mod output;
mod release;
mod remote;
mod run;
mod sets;
mod sidecar;
mod signals;
mod status;
mod target;
mod variables;
mod views;

use std::process::ExitCode;

use clap::{Command, CommandFactory, FromArgMatches, Parser, Subcommand};
use clusterhub_api::{LinkProfile, ManifestSet, WorkloadCluster};
use clusterhub_core::net::tls;
use kube::CustomResourceExt;
use output::{plain, print};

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
    subcommand: Subcommands,
}

#[derive(Subcommand)]
enum Subcommands {
    /// Run the hub
    #[command(after_help = "Examples:
  clusterhub run --standalone --context 'prod-*'
  clusterhub run --discover capi,argocd --listen 0.0.0.0:8443 --auth kubernetes

--help lists all flags. Each can also be set by a variable: --log-level by CLUSTERHUB_LOG_LEVEL.")]
    Run(Box<flags::Run>),
    /// Add clusters that the hub can dial, with tokens that it renews; exits 1 if any fails
    #[command(after_help = "Examples:
  clusterhub register store-17 -n edge --from-context store-17
  clusterhub register -n edge --from-context 'store-*' --allow delivery --dry-run")]
    Register(adding::Register),
    /// Add a cluster that the hub cannot dial, and print the manifests of its agent
    #[command(after_help = "Example:
  clusterhub join store-18 -n edge --hub-url wss://hub.example:8444 | kubectl --context store-18 apply -f -")]
    Join(adding::Join),
    /// Delete a cluster's registration, and leave its add-ons
    #[command(
        after_help = "Example:\n  clusterhub remove store-17 -n edge --from-context store-17"
    )]
    Remove(adding::Remove),
    /// Run in a joined cluster, and keep its tunnel to the hub open
    #[command(after_help = "`clusterhub join` prints the manifests that run it.")]
    Agent(agent::Agent),
    /// Serve a proxy for one pod's controller, which keeps working without the hub
    #[command(after_help = "Example:
  clusterhub sidecar &
  HTTPS_PROXY=http://127.0.0.1:3128 kubectl get nodes")]
    Sidecar(sidecar::Sidecar),
    /// List a hub's clusters
    #[command(after_help = "Examples:
  clusterhub status --state unreachable -o wide
  clusterhub status -l region=north --watch")]
    Status(status::Status),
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
        output: output::Format,
        #[command(flatten)]
        target: target::Target,
    },
    /// Probe clusters now; exits 1 if any fails
    #[command(after_help = "Example:\n  clusterhub probe store-17")]
    Probe(target::Targets),
    /// Close the connection to clusters, and park their work
    #[command(after_help = "Example:\n  clusterhub suspend store-17 -n edge")]
    Suspend(target::Targets),
    /// End a suspension
    #[command(after_help = "Example:\n  clusterhub resume store-17 -n edge")]
    Resume(target::Targets),
    /// Show which clusters were down, for how long, and why
    #[command(after_help = "Examples:
  clusterhub outages --since 12h
  clusterhub outages store-17 --since 7d
  clusterhub outages --since 2027-01-01 --until 2027-02-01 --by region -o csv")]
    Outages(outages::Outages),
    /// Expect clusters to be offline for a time, so that they raise no alert
    #[command(after_help = "Examples:
  clusterhub maintenance store-17 --for 2h --note 'new router'
  clusterhub maintenance -l region=north --end")]
    Maintenance(actions::Maintenance),
    /// List a resource in every cluster; exits 1 if any gives no answer
    #[command(after_help = "Examples:
  clusterhub get pods -A --field-selector status.phase!=Running --context 'prod-*'
  clusterhub get deploy web -n shop -o wide --gateway https://hub.example:8445")]
    Get(get::Get),
    /// Print a kubeconfig with a context for each cluster that you may reach through a gateway
    #[command(after_help = "Example:
  clusterhub kubeconfig --gateway https://hub.example:8445 >~/.kube/fleet")]
    Kubeconfig(gateway::PrintKubeconfig),
    /// Pack rendered manifests, and switch a ManifestSet to them in one step
    #[command(after_help = "Examples:
  helm template addons ./chart --include-crds | clusterhub deliver addons -n edge -f - --dry-run
  clusterhub deliver addons -n edge -f manifests/ --clusters region=north --wait")]
    Deliver(sets::Deliver),
    /// Follow, list, undo and confirm the revisions of a ManifestSet
    #[command(
        subcommand,
        after_help = "Examples:
  clusterhub rollout status addons -n edge
  clusterhub rollout undo addons -n edge"
    )]
    Rollout(sets::Rollout),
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

/// The commands and their flags.
pub fn command() -> Command {
    Cli::command().mut_subcommands(|subcommand| {
        let subcommand = variables::add_to(subcommand);
        if subcommand.get_name() == "run" {
            subcommand.mut_args(flags::only_in_long_help_unless_common)
        } else {
            subcommand
        }
    })
}

/// Runs the command line.
pub fn main() -> ExitCode {
    tls::install_provider();
    let matches = command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    raise_open_file_limit();
    let checked = variables::check(&matches);
    match checked.and_then(|()| block_on(perform(cli.subcommand))) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {}", plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    // A read of a file that hangs must not keep the process from ending.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}

async fn perform(subcommand: Subcommands) -> anyhow::Result<ExitCode> {
    match subcommand {
        Subcommands::Run(flags) => {
            let config = flags.config()?;
            let _log = flags.log.start();
            clusterhub_server::run(config).await?;
        }
        Subcommands::Register(register) => return register.run().await,
        Subcommands::Join(join) => join.run().await?,
        Subcommands::Remove(remove) => remove.run().await?,
        Subcommands::Agent(agent) => agent.run().await?,
        Subcommands::Sidecar(sidecar) => sidecar.run().await?,
        Subcommands::Status(status) => status.run().await?,
        Subcommands::Describe { output, target } => target.describe(output).await?,
        Subcommands::Probe(targets) => return actions::probe(&targets).await,
        Subcommands::Suspend(targets) => {
            return actions::post(&targets, "suspend", "suspended").await;
        }
        Subcommands::Resume(targets) => return actions::post(&targets, "resume", "resumed").await,
        Subcommands::Outages(outages) => outages.run().await?,
        Subcommands::Maintenance(maintenance) => return maintenance.run().await,
        Subcommands::Get(get) => return get.run().await,
        Subcommands::Kubeconfig(kubeconfig) => kubeconfig.run().await?,
        Subcommands::Deliver(deliver) => deliver.run().await?,
        Subcommands::Rollout(rollout) => rollout.run().await?,
        Subcommands::Check(check) => return check.run().await,
        Subcommands::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "clusterhub", &mut script);
            print(&String::from_utf8_lossy(&script))?;
        }
        Subcommands::Crds => {
            let documents = [
                serde_saphyr::to_string(&WorkloadCluster::crd())?,
                serde_saphyr::to_string(&ManifestSet::crd())?,
                serde_saphyr::to_string(&LinkProfile::crd())?,
            ];
            print(&documents.join("---\n"))?;
        }
        Subcommands::Release(release) => release.run().await?,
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
