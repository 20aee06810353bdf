//! The protocol between an agent and the hub, which both ends share.
//!
//! A connection has four layers:
//!
//! 1. A WebSocket, which passes HTTP ingresses and corporate proxies ([`wire`]).
//! 2. Mutual TLS inside it, under the hub's own CA, so that nothing which carries the WebSocket
//!    need be trusted. Its ALPN name, `clusterhub-tunnel/1`, is the protocol's version ([`tls`]).
//! 3. One greeting and one reply in JSON, which make the connection a join, a renewal or a tunnel
//!    ([`messages`]).
//! 4. For a tunnel, HTTP/2 with the hub as the client, and one CONNECT for each stream to the API
//!    server ([`streams`]).
//!
//! A tunnel has no pings of its own while the tracker's pings pass through it.

pub mod dial;
pub mod identity;
pub mod messages;
pub mod streams;
pub mod tls;
pub mod wire;
