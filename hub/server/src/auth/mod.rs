//! Who may see and do what, as the management cluster's TokenReview and SubjectAccessReview decide.

mod answers;
mod limiter;
mod list_authorizer;
mod refusals;
mod reviewer;
mod right;

use std::sync::Arc;

use http::{HeaderMap, StatusCode, header};
pub use list_authorizer::{ListAuthorizer, ListAuthorizers};
pub use reviewer::{Reviewer, Token};
pub use right::{Action, ProxyVerb, Right};

use crate::problem::Problem;

/// Enough for over a thousand groups. It is below the limit on headers, whose refusal names no cause.
const MAX_TOKEN_BYTES: usize = 96 << 10;

/// Whoever sent a request.
pub enum Caller {
    /// The hub checks nobody, so anyone may do anything.
    Unchecked,
    Bearer {
        list_authorizers: Arc<ListAuthorizers>,
        token: Token,
    },
}

impl Caller {
    pub fn of(
        headers: &HeaderMap,
        list_authorizers: Option<&Arc<ListAuthorizers>>,
    ) -> Result<Self, Problem> {
        let Some(list_authorizers) = list_authorizers else {
            return Ok(Self::Unchecked);
        };
        Ok(Self::Bearer {
            list_authorizers: list_authorizers.clone(),
            token: token_of(headers)?,
        })
    }

    pub async fn require(&self, right: Right) -> Result<(), Problem> {
        let allowed = match &right {
            // The widest right first, so that someone who has listed the fleet can open any of its
            // clusters in an outage.
            Right::List { .. } => self.may_list_everything().await? || self.may(&right).await?,
            Right::Act { namespace, .. } => {
                let namespace = namespace.clone();
                self.may(&right).await? || self.may(&Right::Patch { namespace }).await?
            }
            _ => self.may(&right).await?,
        };
        if !allowed {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                format!("you may not {right}"),
            ));
        }
        Ok(())
    }

    /// The namespaces whose clusters the caller may list. Fails if the caller's token is not
    /// accepted.
    pub async fn scope(&self) -> Result<Scope, Problem> {
        let mut scope = Scope::default();
        if let Self::Bearer {
            list_authorizers,
            token,
        } = self
            && !self.may_list_everything().await?
        {
            scope.list_authorizer = Some(
                list_authorizers
                    .begin(token, &widest_list(list_authorizers))
                    .await?,
            );
        }
        Ok(scope)
    }

    async fn may_list_everything(&self) -> Result<bool, Problem> {
        match self {
            Self::Unchecked => Ok(true),
            Self::Bearer {
                list_authorizers, ..
            } => self.may(&widest_list(list_authorizers)).await,
        }
    }

    async fn may(&self, right: &Right) -> Result<bool, Problem> {
        match self {
            Self::Unchecked => Ok(true),
            Self::Bearer {
                list_authorizers,
                token,
            } => list_authorizers.reviewer.allows(token, right).await,
        }
    }
}

fn widest_list(list_authorizers: &ListAuthorizers) -> Right {
    Right::List {
        namespace: list_authorizers.reviewer.served_namespace.clone(),
    }
}

pub fn token_of(headers: &HeaderMap) -> Result<Token, Problem> {
    match bearer_token(headers) {
        Some(token) if token.len() > MAX_TOKEN_BYTES => Err(Problem::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            format!(
                "your token has {} bytes, and the hub takes {MAX_TOKEN_BYTES}",
                token.len()
            ),
        )),
        Some(token) if !token.is_empty() => Ok(Token::new(token)),
        _ => Err(Problem::unauthorized(
            "send a bearer token of the management cluster",
        )),
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[derive(Default)]
pub struct Scope {
    /// None if the caller may list everything.
    list_authorizer: Option<ListAuthorizer>,
    /// Lists are sorted, so the next question is usually about the same namespace.
    last: Option<Decision>,
}

struct Decision {
    namespace: String,
    allowed: bool,
}

impl Scope {
    pub fn is_everything(&self) -> bool {
        self.list_authorizer.is_none()
    }

    pub async fn includes(&mut self, namespace: &str) -> Result<bool, Problem> {
        let Some(list_authorizer) = &self.list_authorizer else {
            return Ok(true);
        };
        if let Some(last) = &self.last
            && last.namespace == namespace
        {
            return Ok(last.allowed);
        }
        let allowed = list_authorizer
            .allows(&Right::List {
                namespace: namespace.into(),
            })
            .await?;
        self.last = Some(Decision {
            namespace: namespace.into(),
            allowed,
        });
        Ok(allowed)
    }
}
