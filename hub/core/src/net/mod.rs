//! Sockets, threads and the HTTP client that the hub's ports share.

pub mod client;
pub mod runtime;
pub mod socket;
pub mod tls;
pub mod waiting;
