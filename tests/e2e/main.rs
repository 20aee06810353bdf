//! End-to-end tests, against real API servers wherever one can show the behaviour.

mod access;
mod cache;
mod misbehaviour;
mod queue;
mod standalone;
mod support;
mod testbed_itself;
mod tracker;
