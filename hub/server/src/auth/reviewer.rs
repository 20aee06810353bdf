//! Asks the management cluster who a token belongs to, and what that user may do.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use cluster_tracker::{Cluster, Error, Stage};
use clusterhub_core::{
    kubernetes::{marks::digest, requests},
    management::Management,
};
use jiff::Timestamp;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec},
};
use parking_lot::Mutex;

use super::{
    answers::Answers,
    limiter::{ReviewLimiter, ReviewLimiters},
    right::Right,
};
use crate::problem::Problem;

/// A bearer token. Answers are cached by its digest, so that no token is kept beyond its request.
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

    /// Only a JWT states its own expiry.
    fn has_expired(&self, now: Timestamp) -> bool {
        cluster_tracker::jwt_expiry(&self.text).is_some_and(|expiry| expiry <= now)
    }
}

/// Whoever holds a token that was accepted.
#[derive(Clone)]
pub struct TokenOwner {
    /// The digest of the token.
    pub digest: String,
    user: Arc<UserInfo>,
}

pub struct Reviewer {
    /// The only namespace that the hub serves; empty if it serves all.
    pub served_namespace: String,
    management: Cluster,
    users: Answers<String, Arc<UserInfo>>,
    rights: Answers<(String, Right), ()>,
    /// When a review was last answered.
    last_answer: Mutex<Instant>,
    /// For the tokens that have never been accepted.
    unauthenticated_limiter: ReviewLimiter,
    limiters: ReviewLimiters,
}

impl Reviewer {
    /// The reviewer gets a connection of its own, which `connection` names.
    pub fn new(management: &Management, connection: &str, grace: Duration) -> Self {
        Self {
            served_namespace: management.namespace.clone(),
            management: management.connections.dedicated(connection),
            users: Answers::new(grace),
            rights: Answers::new(grace),
            last_answer: Mutex::new(Instant::now()),
            unauthenticated_limiter: ReviewLimiter::new(),
            limiters: ReviewLimiters::new(),
        }
    }

    /// The user whose token it is. `wanted` is the right that the caller is about to ask for.
    pub async fn user(&self, token: &Token, wanted: &Right) -> Result<Arc<UserInfo>, Problem> {
        let has_grace = || wanted.only_reads() && !token.has_expired(Timestamp::now());
        let user = self
            .decide(&self.users, &token.digest, has_grace, self.identify(token))
            .await?;
        user.ok_or_else(|| {
            Problem::unauthorized("the management cluster does not accept this token")
        })
    }

    pub async fn holder(&self, token: &Token, wanted: &Right) -> Result<TokenOwner, Problem> {
        Ok(TokenOwner {
            user: self.user(token, wanted).await?,
            digest: token.digest.clone(),
        })
    }

    pub async fn allows(&self, token: &Token, right: &Right) -> Result<bool, Problem> {
        self.grants(&self.holder(token, right).await?, right).await
    }

    pub async fn grants(&self, holder: &TokenOwner, right: &Right) -> Result<bool, Problem> {
        let question = (holder.digest.clone(), right.clone());
        let allowed = self
            .decide(
                &self.rights,
                &question,
                || right.only_reads(),
                self.authorize(&holder.user, right),
            )
            .await?;
        Ok(allowed.is_some())
    }

    /// Uses a recent answer, or else a new review. During an outage, a read may use an old answer
    /// within the grace period.
    async fn decide<K, V>(
        &self,
        answers: &Answers<K, V>,
        question: &K,
        has_grace: impl FnOnce() -> bool,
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
        if has_grace()
            && is_outage(&error)
            && let Some(answer) = answers.in_outage(question, self.silence()).await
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

    /// How long the management cluster has answered neither a review nor a probe.
    fn silence(&self) -> Duration {
        let since_answer = self.last_answer.lock().elapsed();
        let probed = self.management.health().last_success;
        let since_probe = probed.map(|probed| Timestamp::now().duration_since(probed));
        since_probe.map_or(since_answer, |age| since_answer.min(age.unsigned_abs()))
    }

    async fn pace_of(&self, user: &UserInfo) -> Arc<ReviewLimiter> {
        let name = user.username.as_deref().unwrap_or_default();
        self.limiters.of(name).await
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
        let review = match self.users.known(&token.digest).await {
            Some(user) => self.pace_of(&user).await.run(asking).await?,
            None => self.unauthenticated_limiter.run(asking).await?,
        };
        *self.last_answer.lock() = Instant::now();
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
        right.put_into(&mut spec);
        let review = SubjectAccessReview {
            spec,
            ..SubjectAccessReview::default()
        };
        let limiter = self.pace_of(user).await;
        let review = limiter
            .run(requests::create(&self.management, &review))
            .await?;
        *self.last_answer.lock() = Instant::now();
        let allowed = review.status.is_some_and(|status| status.allowed);
        Ok(allowed.then_some(()))
    }
}

/// Whether the management cluster is down for everyone. A refusal of the hub's own credentials does
/// not count. Nor does a flood of reviews, which a caller with a revoked token could cause.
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

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

    use super::*;

    #[test]
    fn a_jwt_of_any_issuer_expires_when_it_says() {
        let token = Token::new(&format!(
            "h.{}.s",
            URL_SAFE_NO_PAD.encode(r#"{"exp": 100}"#)
        ));
        let at = |second| Timestamp::from_second(second).unwrap();
        assert!(!token.has_expired(at(99)) && token.has_expired(at(100)));
        assert!(!Token::new("opaque").has_expired(at(100)));
    }
}
