//! Sockets, threads and the HTTP client that the hub's ports share.

pub mod client;
mod connector;
pub mod runtime;
pub mod socket;
pub mod tls;
pub mod waiting;
