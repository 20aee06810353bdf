//! End-to-end tests, against real API servers wherever one can show the behaviour.

mod access;
mod access_control;
mod bed;
mod cache;
mod chart;
mod compatibility;
mod discovery;
mod host_endpoints;
mod layout;
mod load_balancers;
mod management;
mod manifest_sets;
mod misbehaviour;
mod node_reconcilers;
mod observer;
mod on_call;
mod pauses;
mod queue;
mod reasons;
mod replicas;
mod secrets;
mod server;
mod standalone;
mod support;
mod testbed_itself;
mod tracker;
