//! What the gateway's requests share.

use std::sync::Arc;

use clusterhub_core::{
    fleet::Fleet,
    management::Management,
    replicas::{Ownership, PeerClients},
};
use tokio_util::sync::CancellationToken;

use super::{audit::Audit, limits::Limits};
use crate::auth::ListAuthorizers;

pub struct GatewayState {
    pub fleet: Arc<Fleet>,
    pub management: Arc<Management>,
    pub ownership: Arc<Ownership>,
    /// Separate from REST's, so that the gateway's callers delay no review for the dashboard.
    pub list_authorizers: Arc<ListAuthorizers>,
    pub limits: Arc<Limits>,
    pub peers: PeerClients,
    pub audit: Audit,
    pub stopping: CancellationToken,
}
