//! What the tracker is told about one cluster.

use std::collections::BTreeMap;

use crate::{Access, Reason, Settings, setters::setters, verdict::Failure};

/// What the tracker is told about one cluster.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Registration {
    pub(crate) access: Result<Access, Failure>,
    /// The way to the server without credentials, if `access` is an error.
    pub(crate) anonymous: Option<Access>,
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

    /// Has an [unusable](Self::unusable) cluster probed without credentials. It is then `Invalid`
    /// only while its server answers, and otherwise `Unreachable`.
    #[cfg(feature = "hub")]
    #[must_use]
    pub fn located_at(self, location: &crate::Location) -> Self {
        let is_unusable = matches!(&self.access, Err(failure) if failure.reason != Reason::Pending);
        Self {
            anonymous: location.anonymous_access().filter(|_| is_unusable),
            ..self
        }
    }

    /// What the prober uses; none if nothing is probed.
    pub(crate) fn probed(&self) -> Option<&Access> {
        self.access.as_ref().ok().or(self.anonymous.as_ref())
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
            anonymous: None,
            settings: Settings::default(),
            suspended: false,
            standby: false,
            labels: BTreeMap::new(),
        }
    }
}
