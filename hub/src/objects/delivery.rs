//! How one ManifestSet stands on one cluster.

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    /// The ManifestSet's name.
    pub set: String,
    /// The revision that was last applied or tried.
    pub revision: String,
    pub state: DeliveryState,
    /// The object and the cause, unless all is well.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeliveryState {
    Applied,
    /// Applied, and a workload is not healthy yet.
    Progressing,
    Failed,
    Conflict,
    /// For the cluster to return, or for its turn in a rollout.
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
        }
    }
}

impl From<Delivery> for clusterhub_api::Delivery {
    fn from(delivery: Delivery) -> Self {
        build!(Self {
            name: delivery.set,
            revision: delivery.revision,
            state: delivery.state.as_str().into(),
            message: delivery.message,
        })
    }
}
