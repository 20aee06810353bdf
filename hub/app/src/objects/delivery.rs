//! How one ManifestSet stands on one cluster.

use clusterhub_api::HeldChange;

use super::conditions::clip;

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// The ManifestSet's name.
    pub set: String,
    /// The revision that was last applied or tried.
    pub revision: String,
    pub state: DeliveryState,
    /// The object and the cause, unless all is well.
    pub message: String,
    /// None until the whole revision is applied.
    pub health: Option<WorkloadHealth>,
    /// It failed before any write, for want of a value to substitute.
    pub lacks_value: bool,
    /// The set's current revision waits for a person, and the cluster keeps its own meanwhile.
    pub held: Option<HeldChange>,
}

const MISSING_VALUE: &str = "MissingValue";

/// Of a set's worst workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkloadHealth {
    Healthy,
    Progressing,
    Unhealthy,
}

impl WorkloadHealth {
    fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "Healthy",
            Self::Progressing => "Progressing",
            Self::Unhealthy => "Unhealthy",
        }
    }

    fn named(name: &str) -> Option<Self> {
        let known = [Self::Healthy, Self::Progressing, Self::Unhealthy];
        known.into_iter().find(|health| health.as_str() == name)
    }
}

impl Delivery {
    pub fn new(set: &str, revision: &str, state: DeliveryState, message: &str) -> Self {
        Self {
            set: set.into(),
            revision: revision.into(),
            state,
            message: clip(message),
            health: None,
            lacks_value: false,
            held: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeliveryState {
    Applied,
    /// Applied in a rollout, and a workload is not healthy yet.
    Progressing,
    Failed,
    Conflict,
    /// For the cluster to return, for its turn in a rollout, or for writes that are under way or
    /// will be tried again.
    Waiting,
    Removed,
    /// Stored by a later release, and passed on as it is.
    Other(String),
}

impl DeliveryState {
    fn as_str(&self) -> &str {
        match self {
            Self::Applied => "Applied",
            Self::Progressing => "Progressing",
            Self::Failed => "Failed",
            Self::Conflict => "Conflict",
            Self::Waiting => "Waiting",
            Self::Removed => "Removed",
            Self::Other(name) => name,
        }
    }

    fn named(name: &str) -> Self {
        let known = [
            Self::Applied,
            Self::Progressing,
            Self::Failed,
            Self::Conflict,
            Self::Waiting,
            Self::Removed,
        ];
        let found = known.into_iter().find(|state| state.as_str() == name);
        found.unwrap_or_else(|| Self::Other(name.into()))
    }
}

impl From<&clusterhub_api::Delivery> for Delivery {
    fn from(stored: &clusterhub_api::Delivery) -> Self {
        Self {
            set: stored.name.clone(),
            revision: stored.revision.clone(),
            state: DeliveryState::named(&stored.state),
            message: stored.message.clone(),
            health: stored.health.as_deref().and_then(WorkloadHealth::named),
            lacks_value: stored.reason.as_deref() == Some(MISSING_VALUE),
            held: stored.held.clone(),
        }
    }
}

impl From<Delivery> for clusterhub_api::Delivery {
    fn from(delivery: Delivery) -> Self {
        Self {
            name: delivery.set,
            revision: delivery.revision,
            state: delivery.state.as_str().into(),
            message: delivery.message,
            health: delivery.health.map(|health| health.as_str().into()),
            reason: delivery.lacks_value.then(|| MISSING_VALUE.into()),
            held: delivery.held,
        }
    }
}
