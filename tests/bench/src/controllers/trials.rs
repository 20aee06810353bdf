//! The scenarios that every controller gets, and their targets.

use rustix::process::Signal;

use super::{Subject, object_name};

/// Seconds.
const LONG_OUTAGE: f64 = 600.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Protection {
    None,
    Pausing,
    /// `HTTPS_PROXY` names the hub.
    Proxy,
    SidecarWithHub,
    SidecarAlone,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    /// Four of the clusters go silent.
    BlackHole,
    /// The same four answer pings, and hold every request.
    FrozenEtcd,
    /// The hub gets this signal, and every cluster stays healthy.
    Hub(Signal),
}

/// The order in which the dead clusters' changes are queued.
#[derive(Clone, Copy)]
pub enum Order {
    /// All of one cluster's come before the next one's, so workers meet the clusters in turn.
    Grouped,
    Interleaved,
}

pub struct Trial {
    pub name: &'static str,
    pub protection: Protection,
    pub failure: Failure,
    pub order: Order,
    /// Seconds without work before the fault.
    pub quiet: f64,
    /// Seconds after the fault for which changes are made and awaited.
    pub length: f64,
    /// Seconds after the fault at which the clusters return. None if their return is not measured.
    pub outage: Option<f64>,
}

/// In seconds.
#[derive(Clone, Copy)]
pub struct Targets {
    /// How much longer than usual a healthy change may take.
    pub extra: f64,
    /// From how long after the fault it must take about its usual time.
    pub normal_from: f64,
    /// What "about" allows, beyond 1.5 times the usual.
    pub slack: f64,
}

impl Protection {
    pub fn releases_callers(self) -> bool {
        !matches!(self, Self::None | Self::Pausing)
    }
}

impl Order {
    pub fn objects(self, clusters: std::ops::Range<usize>, each: usize) -> Vec<String> {
        let count = clusters.len();
        let nth = |place: usize| match self {
            Self::Grouped => object_name(clusters.start + place / each, place % each),
            Self::Interleaved => object_name(clusters.start + place % count, place / count),
        };
        (0..count * each).map(nth).collect()
    }
}

impl Trial {
    pub fn new(name: &'static str, protection: Protection, failure: Failure) -> Self {
        Self {
            name,
            protection,
            failure,
            order: Order::Grouped,
            quiet: 0.0,
            length: if protection == Protection::None {
                90.0
            } else {
                30.0
            },
            outage: None,
        }
    }

    /// `own` are the trials of one controller only. Those without protection come last, since
    /// they leave failed work behind.
    pub fn all_with<S: Subject>(own: impl IntoIterator<Item = Self>) -> Vec<Self> {
        use Failure::{BlackHole, FrozenEtcd, Hub};
        use Protection::{Proxy, SidecarAlone, SidecarWithHub};
        let returning = |outage, trial| Self {
            outage: Some(outage),
            ..trial
        };
        let long_outage = if S::IS_CAUGHT_UP {
            LONG_OUTAGE
        } else {
            S::GIVES_UP_AFTER
        };
        let protected = [
            returning(35.0, Self::new("black-hole", SidecarWithHub, BlackHole)),
            returning(35.0, Self::new("frozen-etcd", SidecarWithHub, FrozenEtcd)),
            returning(long_outage, Self::new("return", SidecarWithHub, BlackHole)),
            Self::new("hub-killed", SidecarWithHub, Hub(Signal::KILL)),
            Self::new("hub-frozen", SidecarWithHub, Hub(Signal::STOP)),
            Self {
                order: Order::Interleaved,
                ..Self::new("black-hole-no-sidecar", Proxy, BlackHole)
            },
            Self::new("black-hole-no-hub", SidecarAlone, BlackHole),
            Self::new("frozen-etcd-no-hub", SidecarAlone, FrozenEtcd),
        ];
        let alone = [
            Self::new("frozen-etcd-alone", Protection::None, FrozenEtcd),
            returning(
                S::GIVES_UP_AFTER,
                Self::new("black-hole-alone", Protection::None, BlackHole),
            ),
        ];
        protected.into_iter().chain(own).chain(alone).collect()
    }

    pub fn targets(&self, for_a_black_hole: Targets) -> Targets {
        match self.failure {
            Failure::BlackHole => for_a_black_hole,
            Failure::FrozenEtcd => Targets {
                extra: 10.0,
                normal_from: 12.0,
                ..for_a_black_hole
            },
            Failure::Hub(_) => Targets {
                extra: 2.0,
                ..for_a_black_hole
            },
        }
    }
}
