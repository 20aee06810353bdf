//! The state of one ManifestSet on one cluster.

use clusterhub_api::HeldChange;
use strum::{Display, EnumString};

use crate::kubernetes::conditions::clip;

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
    /// The delivery failed before any write, because a variable has no value.
    pub lacks_value: bool,
    /// The set's current revision waits for a confirmation, and the cluster keeps its own
    /// meanwhile.
    pub held: Option<HeldChange>,
}

const MISSING_VALUE: &str = "MissingValue";

/// Of a set's worst workload.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString)]
pub enum WorkloadHealth {
    Healthy,
    Progressing,
    Unhealthy,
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

#[derive(Clone, Debug, PartialEq, Display, EnumString)]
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
    #[strum(default)]
    Other(String),
}

impl From<&clusterhub_api::Delivery> for Delivery {
    fn from(stored: &clusterhub_api::Delivery) -> Self {
        Self {
            set: stored.name.clone(),
            revision: stored.revision.clone(),
            state: stored.state.as_str().into(),
            message: stored.message.clone(),
            health: stored.health.as_ref().and_then(|name| name.parse().ok()),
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
            state: delivery.state.to_string(),
            message: delivery.message,
            health: delivery.health.map(|health| health.to_string()),
            reason: delivery.lacks_value.then(|| MISSING_VALUE.into()),
            held: delivery.held,
        }
    }
}
