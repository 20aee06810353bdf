//! `clusterhub get`: asks every cluster at once, and prints the answers as they arrive.

mod discovery;
mod endpoint;
mod pages;
mod printer;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use clap::Args;
use cluster_tracker::{Settings, Tracker, Trust};
use clusterhub_core::{
    config::{durations, tracker_options},
    credentials::{contexts, kubeconfig},
    kubernetes::{conditions::clip, selector},
};
use discovery::Wanted;
use endpoint::Endpoint;
use kube::core::Selector;
use pages::{Answered, Asker, Query, Scope};
use printer::{Format, Printer};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
};

use crate::{
    gateway::{GatewayClient, MAX_ANSWER_BYTES, gateway_url},
    output::{Progress, plain},
};

/// Within what a gateway allows one user by default. A cluster that is known to be down is answered
/// at once, so only those lost a moment ago hold a permit for long.
const AT_ONCE_THROUGH_A_GATEWAY: usize = 900;

#[derive(Args)]
pub struct Get {
    /// As kubectl takes it, such as pods, deploy, deploy/web or certificates.cert-manager.io
    resource: String,
    /// Only the objects of this name
    #[arg(conflicts_with_all = ["selector", "field_selector"])]
    name: Option<String>,
    /// The namespace within each cluster; by default that of its context
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Only objects with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    selector: Option<String>,
    /// Only objects with these fields, such as status.phase!=Running
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<String>,
    /// The form of the output
    #[arg(
        long,
        short,
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    output: Format,
    #[command(flatten, next_help_heading = "Which clusters")]
    fleet: FleetFlags,
}

#[derive(Args)]
struct FleetFlags {
    /// Ask through a hub's gateway; without it, ask the contexts of the kubeconfig
    #[arg(long, value_name = "URL", value_parser = gateway_url)]
    gateway: Option<String>,
    /// With --gateway, only the clusters with these labels
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse, requires = "gateway")]
    clusters: Option<Selector>,
    /// With --gateway, the CA that signed its certificate; by default the system's
    #[arg(long, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
    /// The kubeconfig; by default $KUBECONFIG, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The contexts to ask, as a glob that may be repeated; with --gateway, the management
    /// cluster's
    #[arg(long, value_name = "GLOB")]
    context: Vec<String>,
    /// Without --gateway, the limit on DNS, TCP, proxy and TLS together
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = durations::from_flag)]
    connect_timeout: Duration,
}

struct Fleet {
    endpoints: Vec<Endpoint>,
    at_once: usize,
    /// Tracks the contexts that are asked directly.
    tracker: Option<Tracker>,
    may_prompt: bool,
}

#[derive(Default)]
struct Tally {
    answered: usize,
    without_the_kind: Vec<String>,
    /// Each cluster with the cause.
    unanswered: Vec<(String, String)>,
}

impl FleetFlags {
    async fn open(&self) -> anyhow::Result<Fleet> {
        let Some(url) = &self.gateway else {
            return self.contexts();
        };
        ensure!(
            self.context.len() <= 1,
            "with --gateway, --context names the management cluster; use --clusters"
        );
        let context = self.context.first().map(String::as_str);
        let authority = self.certificate_authority.as_deref();
        let gateway = Arc::new(
            GatewayClient::open(url, authority, self.kubeconfig.as_deref(), context).await?,
        );
        let clusters = gateway.clusters(self.clusters.as_ref()).await?;
        Ok(Fleet {
            endpoints: clusters
                .into_iter()
                .map(|id| Endpoint::Gateway(gateway.clone(), id))
                .collect(),
            at_once: AT_ONCE_THROUGH_A_GATEWAY,
            tracker: None,
            may_prompt: false,
        })
    }

    fn contexts(&self) -> anyhow::Result<Fleet> {
        let settings = Settings::default()
            .with_connect_timeout(self.connect_timeout)
            .with_keepalive_timeout(self.connect_timeout)
            .with_failure_threshold(1)
            .with_check_identity(false)
            .with_qps(100.0)
            .with_max_cache_bytes(MAX_ANSWER_BYTES);
        let tracker = Tracker::new(tracker_options());
        let contexts = contexts::read_contexts(
            &kubeconfig::paths(self.kubeconfig.as_deref()),
            &self.context,
            Trust::person(),
        )?;
        let may_prompt = contexts.iter().any(contexts::Context::may_prompt);
        let track = |context: contexts::Context| {
            Endpoint::Direct(context.track(&tracker, settings.clone()))
        };
        let endpoints: Vec<Endpoint> = contexts.into_iter().map(track).collect();
        Ok(Fleet {
            at_once: endpoints.len(),
            endpoints,
            tracker: Some(tracker),
            may_prompt,
        })
    }
}

impl Get {
    pub async fn run(&self) -> anyhow::Result<ExitCode> {
        let query = self.query()?;
        let names_an_object = query.name.is_some();
        let fleet = self.fleet.open().await?;
        let total = fleet.endpoints.len();
        let longest_name = fleet
            .endpoints
            .iter()
            .map(|endpoint| endpoint.name().len())
            .max();
        let mut printer = Printer::new(self.output, self.all_namespaces, longest_name.unwrap_or(0));
        let progress = Progress::new(fleet.may_prompt);
        let (sender, mut pages) = mpsc::channel(1);
        let mut asking = ask_all(fleet, Asker::new(query, sender));

        let mut tally = Tally::default();
        loop {
            let waiting = asking.len();
            progress.show(&format!("waiting for {waiting} of {total} clusters"));
            tokio::select! {
                biased;
                Some(page) = pages.recv() => {
                    progress.show("");
                    printer.page(page)?;
                }
                Some(ended) = asking.join_next() => {
                    let (cluster, result) = ended?;
                    tally.note(cluster, result);
                }
                else => break,
            }
        }
        progress.show("");
        printer.finish()?;
        Ok(self.conclude(tally, printer.printed, names_an_object))
    }

    fn query(&self) -> anyhow::Result<Query> {
        ensure!(
            !self.resource.contains(',') && self.resource != "all",
            "ask for one kind of resource at a time"
        );
        let (resource, name) = match (self.resource.split_once('/'), &self.name) {
            (None, name) => (self.resource.as_str(), name.clone()),
            (Some((resource, name)), None)
                if self.selector.is_none() && self.field_selector.is_none() =>
            {
                (resource, Some(name.into()))
            }
            (Some(_), _) => bail!(
                "{} names an object, so it takes no other name and no selector",
                self.resource
            ),
        };
        for part in [Some(resource), name.as_deref(), self.namespace.as_deref()]
            .into_iter()
            .flatten()
        {
            ensure!(
                !part.is_empty() && !part.contains('/'),
                "{part:?} is not a name"
            );
        }
        let scope = match &self.namespace {
            _ if self.all_namespaces => Scope::All,
            Some(namespace) => Scope::Namespace(namespace.clone()),
            None => Scope::Default,
        };
        Ok(Query {
            wanted: Wanted::new(resource),
            name,
            scope,
            labels: self.selector.clone(),
            fields: self.field_selector.clone(),
            as_table: !self.output.is_data(),
        })
    }

    /// Says on standard error what the output lacks.
    fn conclude(&self, mut tally: Tally, printed: usize, names_an_object: bool) -> ExitCode {
        let warn = |line: String| eprintln!("{}", plain(&line));
        tally.without_the_kind.sort();
        tally.unanswered.sort();
        if !tally.without_the_kind.is_empty() {
            warn(format!(
                "no resource {} in: {}",
                self.resource,
                tally.without_the_kind.join(", ")
            ));
        }
        if printed == 0 && tally.answered > 0 {
            warn(format!(
                "no {} found in the clusters that answered",
                self.resource
            ));
        }
        for (cluster, cause) in &tally.unanswered {
            warn(format!("error: {cluster}: {cause}"));
        }
        let is_whole = tally.unanswered.is_empty() && tally.answered > 0;
        if is_whole && (printed > 0 || !names_an_object) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}

fn ask_all(fleet: Fleet, asker: Asker) -> JoinSet<(String, anyhow::Result<Answered>)> {
    let asker = Arc::new(asker);
    let permits = Arc::new(Semaphore::new(fleet.at_once));
    let mut asking = JoinSet::new();
    for endpoint in fleet.endpoints {
        let asker = asker.clone();
        let permits = permits.clone();
        let tracker = fleet.tracker.clone();
        asking.spawn(async move {
            let _permit = permits.acquire().await;
            let result = asker.ask(&endpoint).await;
            if let (Endpoint::Direct(cluster), Some(tracker)) = (&endpoint, tracker) {
                tracker.remove(cluster.id());
            }
            (endpoint.name(), result)
        });
    }
    asking
}

impl Tally {
    fn note(&mut self, cluster: String, result: anyhow::Result<Answered>) {
        match result {
            Ok(Answered::InFull) => self.answered += 1,
            Ok(Answered::WithoutTheKind) => self.without_the_kind.push(cluster),
            Err(error) => self.unanswered.push((cluster, clip(&format!("{error:#}")))),
        }
    }
}
