//! The flags of `clusterhub run`.

mod common;
mod gateway;
mod notify;
mod proxy;
mod tunnel;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, ValueEnum, value_parser};
use cluster_tracker::{QueueOptions, Settings};
use clusterhub_core::{config::durations, kubernetes::selector};
pub use common::only_in_long_help_unless_common;
use kube::core::Selector;

#[derive(Args)]
pub struct Run {
    /// Track the kubeconfig's contexts, with no management cluster
    #[arg(long)]
    pub standalone: bool,
    /// The kubeconfig; by default $KUBECONFIG, then the pod's service account, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// With --standalone, the contexts to track, as a glob that may be repeated; else the
    /// management cluster's
    #[arg(long, value_name = "GLOB")]
    pub context: Vec<String>,
    /// With --standalone, keep history, suspensions and maintenance in this folder; without it,
    /// nothing is written to disk
    #[arg(long, value_name = "DIR", requires = "standalone")]
    pub state_dir: Option<PathBuf>,
    /// Marks what this hub owns; two hubs that share a cluster need different names
    #[arg(long, value_name = "NAME", default_value = "clusterhub", value_parser = hub_name)]
    pub hub_name: String,
    /// This process's name among the replicas; by default the host name
    #[arg(long, value_name = "NAME", default_value_t = host_name(), hide_default_value = true)]
    pub replica_id: String,
    /// The memory that this process may use; all namespaces share half of it for their caches and manifests
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..))]
    pub memory_limit: Option<u32>,
    #[command(flatten)]
    pub log: super::log::LogFlags,
    #[command(flatten, next_help_heading = "Server")]
    pub server: Server,
    #[command(flatten, next_help_heading = "Proxy")]
    pub proxy: proxy::Proxy,
    #[command(flatten, next_help_heading = "Gateway")]
    pub gateway: gateway::Gateway,
    #[command(flatten, next_help_heading = "Agents")]
    pub tunnel: tunnel::Tunnel,
    #[command(flatten, next_help_heading = "Notifications")]
    pub notify: notify::Notify,
    #[command(flatten, next_help_heading = "Each cluster")]
    pub clusters: Clusters,
    #[command(flatten, next_help_heading = "Reconcilers")]
    pub reconcilers: Reconcilers,
    #[command(flatten, next_help_heading = "Management cluster")]
    pub management: Management,
    #[command(flatten, next_help_heading = "Replicas")]
    pub replicas: Replicas,
}

#[derive(Args)]
pub struct Replicas {
    /// Share the clusters with other replicas, through Leases
    #[arg(long, conflicts_with = "standalone")]
    pub leader_elect: bool,
    /// Where the Leases are; by default the pod's namespace, else default
    #[arg(long, value_name = "NAME")]
    pub leader_elect_namespace: Option<String>,
    /// How long a Lease must go unrenewed before its clusters are taken over
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = durations::from_flag)]
    pub leader_elect_lease_duration: Duration,
    /// How long after its last renewal a replica stops writing
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = durations::from_flag)]
    pub leader_elect_renew_deadline: Duration,
    /// Time between renewals
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = durations::from_flag)]
    pub leader_elect_retry_period: Duration,
    /// The address at which other replicas reach this one; by default that of --listen
    #[arg(long, value_name = "IP")]
    pub advertise_address: Option<std::net::IpAddr>,
}

#[derive(Args)]
pub struct Server {
    /// Where to serve REST, the dashboard, metrics and probes
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = listen)]
    pub listen: SocketAddr,
    /// How callers are checked; must be given unless --listen is loopback
    #[arg(long, value_name = "MODE", ignore_case = true)]
    pub auth: Option<Auth>,
    /// How long callers keep their read access while the management cluster cannot confirm it
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = durations::from_flag)]
    pub auth_grace: Duration,
    /// The serving certificate, reloaded on change; by default self-signed under --auth kubernetes
    #[arg(
        long,
        value_name = "FILE",
        requires = "tls_key_file",
        group = "certificate"
    )]
    pub tls_cert_file: Option<PathBuf>,
    /// The serving certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    pub tls_key_file: Option<PathBuf>,
    /// In place of those files, a Secret in the hub's namespace in which it keeps a certificate of
    /// its own making
    #[arg(
        long,
        value_name = "NAME",
        group = "certificate",
        conflicts_with = "standalone"
    )]
    #[arg(requires = "tls_names", value_parser = crate::management::object_name)]
    pub tls_secret: Option<String>,
    /// The host names and addresses for that certificate, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "tls_secret", value_parser = tls_name)]
    pub tls_names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Auth {
    Kubernetes,
    None,
}

#[derive(Args)]
pub struct Clusters {
    /// DNS, TCP, proxy and TLS together
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = durations::from_flag)]
    connect_timeout: Duration,
    /// How long a request may go without progress; a write gets at least 35s, and a watch is exempt
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = durations::from_flag)]
    request_timeout: Duration,
    /// Time between probes
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = durations::from_flag)]
    probe_interval: Duration,
    /// How long a probe waits for its answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = durations::from_flag)]
    probe_timeout: Duration,
    /// Silence after which the connection is pinged
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = durations::from_flag)]
    keepalive_interval: Duration,
    /// How long a ping waits for its answer, or for any other bytes
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = durations::from_flag)]
    keepalive_timeout: Duration,
    /// Failed probes or missed pings in a row that make a cluster Unreachable
    #[arg(
        long,
        value_name = "N",
        default_value = "2",
        value_parser = value_parser!(u32).range(1..),
    )]
    failure_threshold: u32,
    /// The first delay before a reconnect
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = durations::from_flag)]
    backoff_initial: Duration,
    /// The longest delay before a reconnect, jitter included
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = durations::from_flag)]
    backoff_max: Duration,
    /// Requests a second; probes and open watches are exempt
    #[arg(long, value_name = "RATE", default_value = "20", value_parser = rate)]
    cluster_qps: f64,
    /// Requests allowed at once above that rate
    #[arg(
        long,
        value_name = "N",
        default_value = "30",
        value_parser = value_parser!(u32).range(1..),
    )]
    cluster_burst: u32,
    /// Requests in flight
    #[arg(
        long,
        value_name = "N",
        default_value = "8",
        value_parser = value_parser!(u32).range(1..),
    )]
    cluster_concurrency: u32,
    /// Each watch asks for a random lifetime between this and twice this
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = durations::from_flag)]
    min_watch_timeout: Duration,
    /// The most that one cluster's caches may hold, in MiB of JSON before projection
    #[arg(
        long,
        value_name = "MIB",
        default_value = "256",
        value_parser = value_parser!(u16).range(1..),
    )]
    cache_limit: u16,
    /// Redials of unreachable clusters a second, over the whole fleet
    #[arg(long, value_name = "RATE", default_value = "250", value_parser = rate)]
    pub dial_qps: f64,
}

impl Clusters {
    pub fn settings(&self) -> Settings {
        Settings::default()
            .with_connect_timeout(self.connect_timeout)
            .with_request_timeout(self.request_timeout)
            .with_probe_interval(self.probe_interval)
            .with_probe_timeout(self.probe_timeout)
            .with_keepalive_interval(self.keepalive_interval)
            .with_keepalive_timeout(self.keepalive_timeout)
            .with_failure_threshold(self.failure_threshold)
            .with_backoff_initial(self.backoff_initial)
            .with_backoff_max(self.backoff_max)
            .with_qps(self.cluster_qps)
            .with_burst(self.cluster_burst)
            .with_concurrency(self.cluster_concurrency)
            .with_min_watch_timeout(self.min_watch_timeout)
            .with_max_cache_bytes(usize::from(self.cache_limit) << 20)
    }
}

#[derive(Args)]
pub struct Reconcilers {
    /// Reconciles running at once, per cluster and reconciler
    #[arg(
        long,
        value_name = "N",
        default_value = "4",
        value_parser = value_parser!(u32).range(1..),
    )]
    reconcile_concurrency: u32,
    /// Reconciles started a second, per cluster and reconciler
    #[arg(long, value_name = "RATE", default_value = "500", value_parser = rate)]
    reconcile_qps: f64,
    /// Reconciles that may start at once above that rate
    #[arg(
        long,
        value_name = "N",
        default_value = "1000",
        value_parser = value_parser!(u32).range(1..),
    )]
    reconcile_burst: u32,
    /// The delay after a key's first failure
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = durations::from_flag)]
    retry_initial: Duration,
    /// The longest delay after a key's failure
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = durations::from_flag)]
    retry_max: Duration,
    /// Keep a Calico HostEndpoint for each Node, on the clusters with these labels or on all
    #[arg(
        long,
        value_name = "SELECTOR",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "",
    )]
    #[arg(value_parser = selector::parse)]
    pub host_endpoints: Option<Selector>,
    /// Time between passes over all host endpoints, from the cache
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = durations::from_flag)]
    pub host_endpoint_resync: Duration,
    /// Serve LoadBalancer Services of class clusterhub.dev/hub, on the clusters with these labels
    /// or on all
    #[arg(
        long,
        value_name = "SELECTOR",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "",
    )]
    #[arg(
        value_parser = selector::parse,
        requires = "load_balancer_backend_cidrs",
        conflicts_with = "standalone",
    )]
    pub load_balancers: Option<Selector>,
    /// The only networks to which load balancers may send traffic, separated by commas
    #[arg(long, value_name = "CIDRS", value_delimiter = ',')]
    pub load_balancer_backend_cidrs: Vec<ipnet::IpNet>,
    /// The annotations to copy from a workload Service, as globs separated by commas
    #[arg(long, value_name = "GLOBS", value_delimiter = ',')]
    pub load_balancer_annotations: Vec<String>,
    /// The most load balancers that one cluster may have
    #[arg(long, value_name = "N", default_value = "100")]
    pub load_balancer_limit: usize,
    /// Watch SR-IOV node states where their CRD is served
    #[arg(long, value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    pub sriov: bool,
    /// Deliver ManifestSets
    #[arg(long, value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    pub manifest_sets: bool,
}

impl Reconcilers {
    pub fn queue(&self) -> QueueOptions {
        QueueOptions::default()
            .with_concurrency(self.reconcile_concurrency)
            .with_qps(self.reconcile_qps)
            .with_burst(self.reconcile_burst)
            .with_retry_initial(self.retry_initial)
            .with_retry_max(self.retry_max)
    }
}

#[derive(Args)]
pub struct Management {
    /// Serve only this namespace; by default all
    #[arg(long, value_name = "NAME", conflicts_with = "standalone")]
    pub namespace: Option<String>,
    /// Serve only WorkloadClusters with these labels
    #[arg(
        long,
        value_name = "SELECTOR",
        value_parser = selector::parse,
        conflicts_with = "standalone",
    )]
    pub selector: Option<Selector>,
    /// Where to find clusters, separated by commas
    #[arg(
        long,
        value_name = "SOURCES",
        default_value = "capi",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(conflicts_with = "standalone")]
    pub discover: Vec<Discover>,
    /// The controllers to ask for another try when a cluster returns, separated by commas; by
    /// default those of --discover, if the proxy is on
    #[arg(
        long,
        value_name = "SOURCES",
        value_delimiter = ',',
        ignore_case = true
    )]
    #[arg(conflicts_with = "standalone")]
    pub catch_up: Option<Vec<CatchUp>>,
    /// How long a cluster outlives its Secret or its source
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = durations::from_flag)]
    pub credentials_grace: Duration,
    /// Let kubeconfigs from Secrets run exec plugins, and so any command in the hub
    #[arg(long)]
    pub insecure_kubeconfig_exec: bool,
    /// Let kubeconfigs from Secrets use plain http or skip verifying the server
    #[arg(long)]
    pub insecure_kubeconfig_tls: bool,
    /// The namespaces whose registrations may use the pod's own AWS, Google or Azure identity,
    /// separated by commas
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        conflicts_with = "standalone"
    )]
    #[arg(value_parser = crate::management::object_name)]
    pub cloud_identity_namespaces: Vec<String>,
    /// Pause a Cluster API Cluster that has been cut off for this long
    #[arg(
        long,
        value_name = "TIME",
        value_parser = durations::from_flag,
        conflicts_with = "standalone",
    )]
    pub capi_pause_after: Option<Duration>,
    /// Make Argo CD 3.4 or later skip a cluster that has been cut off for this long
    #[arg(
        long,
        value_name = "TIME",
        value_parser = durations::from_flag,
        conflicts_with = "standalone",
    )]
    pub argocd_pause_after: Option<Duration>,
    /// The largest share of a source's clusters that the hub pauses
    #[arg(long, value_name = "FRACTION", default_value = "0.5", value_parser = fraction)]
    pub pause_max_fraction: f64,
    /// Keep a SIG Multicluster ClusterProfile for each cluster
    #[arg(long, conflicts_with = "standalone")]
    pub publish_cluster_profiles: bool,
    /// Where callers reach the gateway, such as https://hub.example:8445; each ClusterProfile then
    /// says how to connect
    #[arg(long, value_name = "URL", requires = "publish_cluster_profiles", value_parser = https_url)]
    pub gateway_url: Option<String>,
    /// Requests a second to the management cluster; Leases and access reviews are exempt
    #[arg(long, value_name = "RATE", default_value = "100", value_parser = rate)]
    pub kube_api_qps: f64,
    /// Requests allowed at once above that rate
    #[arg(
        long,
        value_name = "N",
        default_value = "200",
        value_parser = value_parser!(u32).range(1..),
    )]
    pub kube_api_burst: u32,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Discover {
    Capi,
    Argocd,
    Flux,
    Secrets,
    None,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum CatchUp {
    Flux,
    Argocd,
    None,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|rate| (0.001..=1e6).contains(rate))
        .ok_or("must be a number from 0.001 to 1000000")
}

fn tls_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_matches(['[', ']']);
    let host = name.strip_prefix("*.").unwrap_or(name);
    let is_valid = rustls::pki_types::ServerName::try_from(host).is_ok();
    is_valid
        .then(|| name.into())
        .ok_or("must be a host name or an address, without a port")
}

fn https_url(text: &str) -> Result<String, &'static str> {
    let is_valid = text
        .parse::<http::Uri>()
        .is_ok_and(|url| url.scheme_str() == Some("https"));
    is_valid
        .then(|| text.trim_end_matches('/').into())
        .ok_or("must start with https://")
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("must be a number from 0 to 1")
}

pub fn listen(text: &str) -> Result<SocketAddr, &'static str> {
    let address = match text.rsplit_once(':') {
        // Both families, where the host has IPv6.
        Some(("", port)) if std::net::UdpSocket::bind("[::]:0").is_ok() => format!("[::]:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.into(),
    };
    address
        .parse()
        .map_err(|_| "must be an IP address and a port, such as 127.0.0.1:8080")
}

pub fn hub_name(text: &str) -> Result<String, &'static str> {
    let valid = text.len() <= 40
        && !text.contains('.')
        && clusterhub_core::kubernetes::marks::is_object_name(text);
    valid
        .then(|| text.into())
        .ok_or("must be up to 40 lower-case letters, digits and inner dashes")
}

fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
