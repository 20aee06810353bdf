//! Decides from identities what the hub may delete, adopt or take over. No I/O.
//!
//! A name can be used again, and no restore keeps an object's UID. So neither says that two things
//! are the same. Each module here names one identity that does, and the decisions that rest on it.

pub mod cluster;
pub mod confirmation;
pub mod enrolment;
pub mod garbage;
pub mod installation;
pub mod object;
pub mod set;
