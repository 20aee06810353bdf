//! What `clusterhub run` runs. Each folder is one feature, and `run` wires them together.

mod auth;
mod cluster_profiles;
mod dashboard;
mod dependents;
mod gateway;
mod handlers;
mod history;
mod host_endpoints;
mod listener;
mod load_balancers;
mod metrics;
mod nodes;
mod open_files;
mod own_secrets;
mod problem;
mod proxy;
mod registry;
mod renewal;
mod rest;
mod run;
mod secret_fetcher;
mod standalone;
mod status;

pub use proxy::sidecar;
pub use run::run;
