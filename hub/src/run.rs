//! Wires the hub together, and runs it until a signal.

use std::sync::Arc;

use anyhow::ensure;
use cluster_tracker::Tracker;
use futures::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    cli::{
        flags::{Auth, LogFormat, Run},
        output::wants_colour,
    },
    config::kubeconfig,
    fleet::Fleet,
    management::Management,
    publish::metrics::{Host, Metrics},
    reconcilers,
    replicas::{self, Standing},
    server::{Hub, Server},
    sources::standalone::Standalone,
};

pub async fn run(flags: Run) -> anyhow::Result<()> {
    ensure!(
        !(flags.standalone && flags.server.auth == Some(Auth::Kubernetes)),
        "--auth kubernetes needs a management cluster, and --standalone has none"
    );
    start_log(&flags);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let server = Server::bind(&flags.server).await?;
    let metrics = Metrics::new();
    let standing = Standing::new(flags.replicas.leader_elect);
    let options = |host| {
        let mut options = crate::config::tracker_options();
        let standing = standing.clone();
        // Renewals and access reviews must go on when all other writes have stopped.
        let exempt = [
            "/apis/coordination.k8s.io/",
            "/apis/authentication.k8s.io/",
            "/apis/authorization.k8s.io/",
        ];
        options.admit_write = Arc::new(move |path| {
            standing.may_write()
                || (host == Host::Management && exempt.iter().any(|group| path.starts_with(group)))
        });
        options.dial_qps = flags.clusters.dial_qps;
        options.observer = metrics.observer(host);
        options
    };
    let fleet = Fleet::new(
        Tracker::new(options(Host::Workload)),
        flags.replica_id.clone(),
        flags.reconcilers.queue(),
    );
    let management = (!flags.standalone)
        .then(|| Management::connect(&flags, options(Host::Management), &fleet, standing.clone()));
    let management = management.transpose()?;
    let manifests = reconcilers::start(&flags, &fleet, management.as_ref());
    match &management {
        Some(management) => management.start(),
        None => {
            let paths = kubeconfig::paths(flags.kubeconfig.as_deref());
            let settings = flags.clusters.settings();
            tokio::spawn(
                Standalone {
                    fleet: fleet.clone(),
                    paths,
                    globs: flags.context.clone(),
                    settings,
                }
                .start()?,
            );
        }
    }
    tokio::spawn(metrics.clone().keep_history(fleet.tracker.clone()));

    let leave = CancellationToken::new();
    let electing = management.as_ref().filter(|_| flags.replicas.leader_elect);
    let elector = electing
        .map(|management| replicas::elect(&flags.replicas, management, &server, leave.clone()));
    let elector = elector.transpose()?.map(tokio::spawn);

    let hub = Arc::new(Hub::new(
        &flags.server,
        fleet,
        management,
        manifests,
        metrics,
    ));
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("shutting down");
        leave.cancel();
        OptionFuture::from(elector).await;
    };
    server.serve(hub, stop).await;
    Ok(())
}

fn start_log(flags: &Run) {
    // Only our own lines: the libraries below us log headers and bodies, which hold credentials.
    let ours = Targets::new().with_default(LevelFilter::OFF).with_targets([
        ("clusterhub", flags.log_level),
        ("cluster_tracker", flags.log_level),
    ]);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    let lines = match flags.log_format {
        LogFormat::Text => lines.with_ansi(wants_colour(&std::io::stderr())).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(ours))
        .init();
}
