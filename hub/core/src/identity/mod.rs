//! Decides from identities what the hub may delete, adopt or take over. No I/O.
//!
//! A name can be used again, and no restore keeps an object's UID, so neither says that two things
//! are the same.
//!
//! | thing | is known by | kept in |
//! |---|---|---|
//! | a workload cluster | the UID of its `kube-system` | `status.clusterUid`, or an annotation |
//! | a set | the UID that it had when first seen | an annotation, and each inventory |
//! | a set's revision | a *stamp*, with a number that only grows | an annotation, and each inventory |
//! | an enrolment | the digest of its join token | the join Secret, and the certificate |
//! | an installation | its name and its `kube-system` UID | inventories, and load balancers |
//!
//! Each cluster judges a prune or a revert by its own inventory, since a status may be lost or old.
//! Only the leader sees how many clusters a set is leaving, so it orders withdrawals.

pub mod cluster;
pub mod confirmation;
pub mod enrolment;
pub mod garbage;
pub mod installation;
pub mod object;
pub mod set;
