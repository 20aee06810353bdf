//! The HTTP server. Each audience has a router of its own, with its own guards and limits.

mod auth;
mod certificate;
pub mod dashboard;
pub mod gateway;
pub mod guard;
mod listener;
mod overflow;
mod problem;
pub mod proxy;
pub mod rest;
pub mod state;
pub mod tunnel;

pub use listener::Listener;
