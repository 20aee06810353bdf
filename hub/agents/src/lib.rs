//! Clusters that the hub cannot dial: the agent, the tunnel protocol, and the hub's end of it.

pub mod agent;
pub mod joined;
pub mod port;
pub mod protocol;
pub mod stored;
