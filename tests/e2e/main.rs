//! End-to-end tests, against real API servers wherever one can show the behaviour.

mod access;
mod access_control;
mod bed;
mod cache;
mod compatibility;
mod discovery;
mod load_balancers;
mod management;
mod manifest_sets;
mod misbehaviour;
mod node_reconcilers;
mod on_call;
mod queue;
mod replicas;
mod standalone;
mod support;
mod testbed_itself;
mod tracker;
