//! Asks the management cluster who a token belongs to, and what that user may do.

use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use cluster_tracker::{Cluster, Error, Stage};
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{
        NonResourceAttributes, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
    },
};

use super::{
    answers::Answers,
    pace::{Pace, Paces},
};
use crate::{
    management::Management,
    objects::{marks::digest, requests},
    server::problem::Problem,
};

/// A namespace is empty for all of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Right {
    List {
        namespace: String,
    },
    Patch {
        namespace: String,
    },
    Metrics,
    /// Use a cluster's API through the gateway. The name is empty for all of the namespace.
    Proxy {
        namespace: String,
        name: String,
        verb: ProxyVerb,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProxyVerb {
    /// For reads.
    Get,
    /// For all else.
    Create,
}

impl ProxyVerb {
    fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Create => "create",
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List { namespace } => {
                write!(f, "list workloadclusters in namespace {namespace:?}")
            }
            Self::Patch { namespace } => {
                write!(f, "patch workloadclusters in namespace {namespace:?}")
            }
            Self::Metrics => f.write_str("get /metrics"),
            Self::Proxy {
                namespace,
                name,
                verb,
            } => {
                let verb = verb.as_str();
                write!(
                    f,
                    "{verb} workloadclusters/proxy of {name:?} in namespace {namespace:?}"
                )
            }
        }
    }
}

impl Right {
    /// Only these outlast an outage of the management cluster.
    fn only_reads(&self) -> bool {
        !matches!(
            self,
            Self::Patch { .. }
                | Self::Proxy {
                    verb: ProxyVerb::Create,
                    ..
                }
        )
    }
}

/// A bearer token. Answers are remembered by its digest, so that no token is kept beyond its
/// request.
pub struct Token {
    text: String,
    digest: String,
}

impl Token {
    pub fn new(text: &str) -> Self {
        Self {
            text: text.into(),
            digest: digest(text, 64),
        }
    }
}

/// Whoever holds a token that was accepted.
#[derive(Clone)]
pub struct Holder {
    /// The token's.
    pub digest: String,
    user: Arc<UserInfo>,
}

pub struct Reviewer {
    /// The only namespace that the hub serves; empty if it serves all.
    pub served_namespace: String,
    management: Cluster,
    users: Answers<String, Arc<UserInfo>>,
    rights: Answers<(String, Right), ()>,
    /// For tokens, whose users are not known yet.
    strangers_pace: Pace,
    paces: Paces,
}

impl Reviewer {
    /// It has a connection of its own, with this name.
    pub fn new(management: &Management, connection: &str, grace: Duration) -> Self {
        Self {
            served_namespace: management.namespace.clone(),
            management: management.connections.dedicated(connection),
            users: Answers::new(grace),
            rights: Answers::new(grace),
            strangers_pace: Pace::new(),
            paces: Paces::new(),
        }
    }

    /// Whose token it is, for a caller that wants this right.
    pub async fn user(&self, token: &Token, wanted: &Right) -> Result<Arc<UserInfo>, Problem> {
        let user = self
            .decide(&self.users, &token.digest, wanted, self.identify(token))
            .await?;
        user.ok_or_else(|| {
            Problem::unauthorized("the management cluster does not accept this token")
        })
    }

    pub async fn holder(&self, token: &Token, wanted: &Right) -> Result<Holder, Problem> {
        Ok(Holder {
            user: self.user(token, wanted).await?,
            digest: token.digest.clone(),
        })
    }

    pub async fn allows(&self, token: &Token, right: &Right) -> Result<bool, Problem> {
        self.grants(&self.holder(token, right).await?, right).await
    }

    pub async fn grants(&self, holder: &Holder, right: &Right) -> Result<bool, Problem> {
        let question = (holder.digest.clone(), right.clone());
        let allowed = self
            .decide(
                &self.rights,
                &question,
                right,
                self.authorize(&holder.user, right),
            )
            .await?;
        Ok(allowed.is_some())
    }

    /// A recent answer, else a new one, else for reading in an outage an old one within the grace.
    async fn decide<K, V>(
        &self,
        answers: &Answers<K, V>,
        question: &K,
        wanted: &Right,
        review: impl Future<Output = Result<Option<V>, Error>>,
    ) -> Result<Option<V>, Problem>
    where
        K: Clone + Eq + Hash + Send + Sync + 'static,
        V: Clone + Send + Sync + 'static,
    {
        let error = match self.management.client() {
            // A recent answer is not used either, so that an outage stops every write at once.
            Err(unavailable) => Arc::new(unavailable.into()),
            Ok(_) => match answers.recent_or(question, review).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            },
        };
        tracing::debug!(%error, "access review failed");
        if wanted.only_reads()
            && is_outage(&error)
            && let Some(answer) = answers.last(question).await
        {
            return Ok(answer);
        }
        Err(Problem::unavailable(match error.code() {
            Some(403) => {
                "the hub may not create tokenreviews or subjectaccessreviews; grant it that"
            }
            _ => "the management cluster cannot confirm your access at the moment",
        }))
    }

    async fn identify(&self, token: &Token) -> Result<Option<Arc<UserInfo>>, Error> {
        let spec = TokenReviewSpec {
            token: Some(token.text.clone()),
            audiences: None,
        };
        let review = TokenReview {
            spec,
            ..TokenReview::default()
        };
        let asking = requests::create(&self.management, &review);
        let review = self.strangers_pace.run(asking).await?;
        let status = review.status.unwrap_or_default();
        if status.authenticated != Some(true) {
            return Ok(None);
        }
        Ok(status.user.map(Arc::new))
    }

    async fn authorize(&self, user: &UserInfo, right: &Right) -> Result<Option<()>, Error> {
        let mut spec = SubjectAccessReviewSpec {
            user: user.username.clone(),
            uid: user.uid.clone(),
            groups: user.groups.clone(),
            extra: user.extra.clone(),
            ..SubjectAccessReviewSpec::default()
        };
        match right {
            Right::List { namespace } => {
                spec.resource_attributes = Some(on_workload_clusters("list", namespace))
            }
            Right::Patch { namespace } => {
                spec.resource_attributes = Some(on_workload_clusters("patch", namespace))
            }
            Right::Proxy {
                namespace,
                name,
                verb,
            } => {
                spec.resource_attributes = Some(ResourceAttributes {
                    subresource: Some("proxy".into()),
                    name: Some(name.clone()),
                    ..on_workload_clusters(verb.as_str(), namespace)
                });
            }
            Right::Metrics => {
                spec.non_resource_attributes = Some(NonResourceAttributes {
                    verb: Some("get".into()),
                    path: Some("/metrics".into()),
                });
            }
        }
        let review = SubjectAccessReview {
            spec,
            ..SubjectAccessReview::default()
        };
        let pace = self
            .paces
            .of(user.username.as_deref().unwrap_or_default())
            .await;
        let review = pace
            .run(requests::create(&self.management, &review))
            .await?;
        let allowed = review.status.is_some_and(|status| status.allowed);
        Ok(allowed.then_some(()))
    }
}

fn on_workload_clusters(verb: &str, namespace: &str) -> ResourceAttributes {
    ResourceAttributes {
        verb: Some(verb.into()),
        group: Some("clusterhub.dev".into()),
        resource: Some("workloadclusters".into()),
        namespace: Some(namespace.into()),
        ..ResourceAttributes::default()
    }
}

/// Whether the management cluster could answer nobody. A refusal of the hub's own credentials does
/// not count, and nor does a flood of reviews, which a caller with a revoked token could cause.
fn is_outage(error: &Error) -> bool {
    match error {
        Error::Unavailable(unavailable) => !matches!(
            unavailable.reason.stage(),
            Some(Stage::Config | Stage::Auth)
        ),
        Error::Connection { .. } | Error::Timeout(_) => true,
        Error::Api(status) => status.code >= 500,
        _ => false,
    }
}
