//! What the tracker is told about one cluster.

use std::collections::BTreeMap;

use crate::{Access, Reason, Settings, setters::setters, verdict::Failure};

/// What the tracker is told about one cluster.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Registration {
    pub(crate) access: Result<Access, Failure>,
    /// Timeouts, health timings and limits.
    pub settings: Settings,
    /// Closes the connection and parks all work. Caches keep what they hold.
    pub suspended: bool,
    /// Connects and probes, but runs only the reconcilers that set
    /// [`RUNS_ON_STANDBY`](crate::Reconciler::RUNS_ON_STANDBY). It is for a cluster that another
    /// process works on and this one is about to take over.
    pub standby: bool,
    /// For [`Reconciler::wants`](crate::Reconciler::wants) to select by.
    pub labels: BTreeMap<String, String>,
}

impl Registration {
    /// A cluster to connect to, with default settings.
    pub fn new(access: Access) -> Self {
        Self::of(Ok(access))
    }

    /// A cluster without usable credentials. It shows as [`Invalid`](crate::State::Invalid), or as
    /// [`Connecting`](crate::State::Connecting) if the reason is [`Reason::Pending`].
    pub fn unusable(reason: Reason, message: &str) -> Self {
        Self::of(Err(Failure::new(reason, crate::id::printable(message))))
    }

    setters! {
        with_settings: settings as Settings,
        with_suspended: suspended as bool,
        with_standby: standby as bool,
        with_labels: labels as BTreeMap<String, String>,
    }

    fn of(access: Result<Access, Failure>) -> Self {
        Self {
            access,
            settings: Settings::default(),
            suspended: false,
            standby: false,
            labels: BTreeMap::new(),
        }
    }
}
