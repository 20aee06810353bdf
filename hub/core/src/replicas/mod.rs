//! Shares the clusters among replicas, and picks the one that runs the fleet-wide jobs.

mod elector;
mod handover;
mod leader;
mod lease;
mod ownership;
mod peers;
mod protocol;
mod sole_hub;

pub use elector::Elector;
pub use leader::LeaderOnly;
pub use lease::{Contact, Leases};
pub use ownership::{Ownership, Role};
pub use peers::{FORWARDED, PeerClients};
pub use protocol::{MAX_WITNESSES, Reach};
pub use sole_hub::stay_alone;
