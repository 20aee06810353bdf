//! How the hub is set up: its flags as plain structs, and the files that they name.

pub mod allow;
pub mod durations;
pub mod files;
pub mod timings;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use allow::AllowPattern;
use cluster_tracker::{QueueOptions, Settings, TrackerOptions, Trust};
use http::HeaderValue;
use ipnet::IpNet;
use kube::core::Selector;

/// The flags of `clusterhub run`, checked against each other.
pub struct Config {
    /// Marks what this hub owns.
    pub hub_name: String,
    pub replica_id: String,
    pub mode: Mode,
    pub server: ServerConfig,
    pub proxy: Option<ProxyConfig>,
    pub gateway: Option<GatewayConfig>,
    /// Where agents connect.
    pub tunnel_listen: Option<SocketAddr>,
    /// What each cluster's own settings start from.
    pub cluster_defaults: Settings,
    pub dial_qps: f64,
    /// The memory that all namespaces together can make the hub hold. None if there is no limit.
    pub memory_budget: Option<cluster_tracker::MemoryBudget>,
    pub reconcilers: ReconcilerConfig,
    pub notify: Option<NotifyConfig>,
}

pub struct NotifyConfig {
    pub url_file: PathBuf,
    /// How long trouble must last before it is told.
    pub after: Duration,
}

#[derive(Clone)]
pub enum Mode {
    Standalone(StandaloneConfig),
    Management(Arc<ManagementConfig>),
}

#[derive(Clone)]
pub struct StandaloneConfig {
    pub kubeconfig: Option<PathBuf>,
    pub context_globs: Vec<String>,
    pub state_dir: Option<PathBuf>,
}

pub struct ManagementConfig {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub qps: f64,
    pub burst: u32,
    /// The only namespace to serve.
    pub namespace: Option<String>,
    /// The WorkloadClusters to serve.
    pub selector: Selector,
    /// What kubeconfigs from Secrets may do.
    pub trust: Trust,
    /// Registrations there may use the pod's own AWS, Google or Azure identity.
    pub cloud_identity_namespaces: Vec<String>,
    /// How long a cluster outlives its Secret or its origin.
    pub credentials_grace: Duration,
    pub discover: DiscoverConfig,
    pub catch_up: CatchUpConfig,
    pub pause: PauseConfig,
    pub publish_cluster_profiles: bool,
    /// Where callers reach the gateway, for the ClusterProfiles.
    pub gateway_url: Option<String>,
    pub load_balancers: Option<LoadBalancerConfig>,
    pub manifest_sets: bool,
    /// The namespace of the Leases for the election and for the replicas' uptime.
    pub lease_namespace: String,
    /// None if this is the only replica.
    pub election: Option<ElectionConfig>,
}

#[derive(Clone, Copy)]
pub struct DiscoverConfig {
    pub capi: bool,
    pub argocd: bool,
    pub flux: bool,
    pub secrets: bool,
}

/// Which controllers are asked to try again when a cluster returns.
#[derive(Clone, Copy)]
pub struct CatchUpConfig {
    pub flux: bool,
    pub argocd: bool,
}

#[derive(Clone, Copy)]
pub struct PauseConfig {
    pub capi_after: Option<Duration>,
    pub argocd_after: Option<Duration>,
    pub max_fraction: f64,
}

pub struct ElectionConfig {
    pub timings: LeaseTimings,
    /// Where the other replicas reach this one.
    pub advertise_address: IpAddr,
}

#[derive(Clone, Copy, Debug)]
pub struct LeaseTimings {
    /// How long a Lease must go unrenewed before its clusters are taken over.
    pub lease: Duration,
    /// How long after its last renewal a replica stops writing.
    pub renew_deadline: Duration,
    /// Time between renewals.
    pub retry: Duration,
}

pub struct ServerConfig {
    pub listen: SocketAddr,
    /// None if anyone may call.
    pub access_review: Option<AccessReviewConfig>,
    pub certificate: Option<CertificateSource>,
}

#[derive(Clone)]
pub struct ProxyConfig {
    pub listen: SocketAddr,
    /// None if anyone may call.
    pub passwords: Option<PasswordSource>,
    pub allow: Vec<AllowPattern>,
    pub max_streams: usize,
    pub max_cluster_streams: usize,
}

#[derive(Clone)]
pub enum PasswordSource {
    File(PathBuf),
    Secret(PasswordSecret),
}

/// A Secret in the hub's namespace, which the hub makes if it is missing.
#[derive(Clone)]
pub struct PasswordSecret {
    pub name: String,
    /// `HOST:PORT`, at which controllers reach the proxy.
    pub service: String,
    /// Each gets a Secret with the proxy's URL.
    pub url_namespaces: Vec<String>,
}

pub struct GatewayConfig {
    pub listen: SocketAddr,
    pub access_review: AccessReviewConfig,
    pub max_streams: usize,
    pub max_cluster_streams: usize,
}

#[derive(Clone, Copy)]
pub struct AccessReviewConfig {
    /// How long callers keep their read access while the management cluster cannot confirm it.
    pub grace: Duration,
}

#[derive(Clone)]
pub enum CertificateSource {
    Files(CertificateFiles),
    Secret(CertificateSecret),
}

/// A Secret in the hub's namespace, which the hub makes and renews.
#[derive(Clone)]
pub struct CertificateSecret {
    pub name: String,
    /// The host names and addresses that the certificate must have.
    pub names: Vec<String>,
}

#[derive(Clone)]
pub struct CertificateFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// The reconcilers that run with or without a management cluster.
pub struct ReconcilerConfig {
    pub queue: QueueOptions,
    pub sriov: bool,
    pub host_endpoints: Option<HostEndpointConfig>,
}

#[derive(Clone)]
pub struct HostEndpointConfig {
    pub clusters: Selector,
    pub resync: Duration,
}

#[derive(Clone)]
pub struct LoadBalancerConfig {
    pub clusters: Selector,
    pub backend_cidrs: Vec<IpNet>,
    pub annotation_globs: Vec<String>,
    /// The most that one cluster may have.
    pub limit: usize,
}

/// What every tracker of the hub starts from.
pub fn tracker_options() -> TrackerOptions {
    let mut options = TrackerOptions::default();
    options.user_agent =
        HeaderValue::from_static(concat!("clusterhub/", env!("CARGO_PKG_VERSION")));
    options
}
