//! Who a caller is, and whether that caller may use a cluster, now and for as long as a stream
//! lasts.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{ClusterId, Impersonation};
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::UserInfo;
use tokio::time::{Instant, sleep};

use crate::{
    auth::{ListAuthorizer, ListAuthorizers, ProxyVerb, Reviewer, Right, Token, token_of},
    problem::Problem,
};

/// Goes before each user and group name, so that a cluster never sees a name that it already
/// trusts.
const PREFIX: &str = "clusterhub:";
/// The reviewer caches a permission for a minute, so most of these checks send no request.
const RECHECK: Duration = Duration::from_secs(5);
/// How long a stream stays open while the management cluster does not answer.
const UNCONFIRMED: Duration = Duration::from_mins(1);

pub struct GatewayUser {
    reviewer: Arc<Reviewer>,
    token: Token,
    user: Arc<UserInfo>,
    verb: ProxyVerb,
}

impl GatewayUser {
    pub async fn identify(
        reviewer: &Arc<Reviewer>,
        headers: &HeaderMap,
        verb: ProxyVerb,
    ) -> Result<Self, Problem> {
        let token = token_of(headers)?;
        let user = reviewer.user(&token, &right("", "", verb)).await?;
        Ok(Self {
            reviewer: reviewer.clone(),
            token,
            user,
            verb,
        })
    }

    pub fn name(&self) -> &str {
        self.user.username.as_deref().unwrap_or_default()
    }

    pub fn impersonation(&self) -> Result<Impersonation, Problem> {
        let groups = self
            .user
            .groups
            .iter()
            .flatten()
            .map(|group| format!("{PREFIX}{group}"));
        Impersonation::new(&format!("{PREFIX}{}", self.name()), groups).ok_or_else(|| {
            Problem::new(
                StatusCode::FORBIDDEN,
                "your name or a group's cannot be sent in a header",
            )
        })
    }

    /// Any of these lets the caller use a cluster. The widest comes first, so that a query of the
    /// fleet does not cost a review for each cluster.
    pub fn rights_to(&self, id: &ClusterId) -> Vec<Right> {
        let mut rights = Vec::new();
        if self.reviewer.served_namespace.is_empty() {
            rights.push(right("", "", self.verb));
        }
        rights.push(right(id.namespace(), "", self.verb));
        rights.push(right(id.namespace(), id.name(), self.verb));
        rights
    }

    pub async fn list_authorizer(
        &self,
        list_authorizers: &Arc<ListAuthorizers>,
    ) -> Result<ListAuthorizer, Problem> {
        list_authorizers
            .begin(&self.token, &right("", "", self.verb))
            .await
    }

    pub async fn require(&self, id: &ClusterId) -> Result<(), Problem> {
        for right in self.rights_to(id) {
            if self.reviewer.allows(&self.token, &right).await? {
                return Ok(());
            }
        }
        let right = right(id.namespace(), id.name(), self.verb);
        let message = format!(
            "the management cluster does not let {} {right}",
            self.name()
        );
        Err(Problem::new(StatusCode::FORBIDDEN, message))
    }

    /// Waits until the token or the right is gone, or cannot be confirmed any more.
    pub async fn revoked(&self, id: &ClusterId) -> Problem {
        let mut confirmed = Instant::now();
        loop {
            sleep(RECHECK).await;
            match self.require(id).await {
                Ok(()) => confirmed = Instant::now(),
                Err(unknown)
                    if unknown.status.is_server_error() && confirmed.elapsed() < UNCONFIRMED => {}
                Err(problem) => return problem,
            }
        }
    }
}

fn right(namespace: &str, name: &str, verb: ProxyVerb) -> Right {
    Right::Proxy {
        namespace: namespace.into(),
        name: name.into(),
        verb,
    }
}
