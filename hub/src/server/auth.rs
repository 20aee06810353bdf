//! Who may see and do what, as the management cluster's TokenReview and SubjectAccessReview decide.

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use axum::extract::FromRequestParts;
use cluster_tracker::Cluster;
use http::{Request, StatusCode, header, request::Parts};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Hub, Problem};
use crate::objects::marks::digest;

const YES_LASTS: Duration = Duration::from_secs(60);
const NO_LASTS: Duration = Duration::from_secs(10);
const MAX_TOKEN_BYTES: usize = 16 << 10;
/// Of each of yes and no, so that a flood of bad tokens cannot push out good ones.
const MAX_REMEMBERED: usize = 20_000;

/// Each namespace is empty for all of them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Right {
    List(String),
    Patch(String),
    Metrics,
}

impl Right {
    /// As a SubjectAccessReview asks for it, and in words.
    fn attributes(&self) -> (&'static str, Value, String) {
        let (verb, resource, namespace) = match self {
            Self::List(namespace) => ("list", "workloadclusters", namespace),
            Self::Patch(namespace) => ("patch", "workloadclusters", namespace),
            Self::Metrics => {
                return (
                    "nonResourceAttributes",
                    json!({"verb": "get", "path": "/metrics"}),
                    "get /metrics".into(),
                );
            }
        };
        let attributes = json!({"verb": verb, "group": "clusterhub.dev", "resource": resource, "namespace": namespace});
        (
            "resourceAttributes",
            attributes,
            format!("{verb} {resource} in namespace {namespace:?}"),
        )
    }
}

/// Recent answers, which also stand in for the management cluster while it is down.
struct Memory<K, V> {
    yes: HashMap<K, (V, Instant)>,
    no: HashMap<K, Instant>,
}

impl<K, V> Default for Memory<K, V> {
    fn default() -> Self {
        Self {
            yes: HashMap::new(),
            no: HashMap::new(),
        }
    }
}

impl<K: Eq + Hash, V: Clone> Memory<K, V> {
    fn recall(&self, key: &K, yes_lasts: Duration, no_lasts: Duration) -> Option<Option<V>> {
        let yes = self
            .yes
            .get(key)
            .filter(|(_, at)| at.elapsed() < yes_lasts)
            .map(|(value, _)| Some(value.clone()));
        yes.or_else(|| {
            self.no
                .get(key)
                .filter(|at| at.elapsed() < no_lasts)
                .map(|_| None)
        })
    }

    fn note(&mut self, key: K, answer: Option<V>) {
        if self.yes.len() >= MAX_REMEMBERED {
            let mut ages: Vec<Instant> = self.yes.values().map(|(_, at)| *at).collect();
            let median = *ages.select_nth_unstable(MAX_REMEMBERED / 2).1;
            self.yes.retain(|_, (_, at)| *at > median);
        }
        if self.no.len() >= MAX_REMEMBERED {
            self.no.clear();
        }
        self.yes.remove(&key);
        self.no.remove(&key);
        match answer {
            Some(value) => drop(self.yes.insert(key, (value, Instant::now()))),
            None => drop(self.no.insert(key, Instant::now())),
        }
    }
}

pub struct Reviewer {
    management: Cluster,
    grace: Duration,
    /// By the token's digest.
    users: Mutex<Memory<String, Arc<Value>>>,
    rights: Mutex<Memory<(String, Right), ()>>,
}

impl Reviewer {
    pub fn new(management: Cluster, grace: Duration) -> Self {
        Self {
            management,
            grace,
            users: Mutex::default(),
            rights: Mutex::default(),
        }
    }

    async fn review(
        &self,
        group: &str,
        kind: &str,
        spec: Value,
    ) -> Result<Value, cluster_tracker::Error> {
        let body = json!({"apiVersion": format!("{group}.k8s.io/v1"), "kind": kind, "spec": spec});
        let request = Request::post(format!("/apis/{group}.k8s.io/v1/{}s", kind.to_lowercase()));
        let request = request
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.to_string().into_bytes())?;
        Ok(self.management.call::<Value>(request).await?["status"].take())
    }

    /// A recent answer, else a new one, else for reading an old one within the grace.
    async fn decide<K: Eq + Hash, V: Clone>(
        &self,
        memory: &Mutex<Memory<K, V>>,
        key: K,
        reading: bool,
        ask: impl Future<Output = Result<Option<V>, cluster_tracker::Error>>,
    ) -> Result<Option<V>, Problem> {
        let down = !self.management.health().state.is_available();
        let grace = if reading { self.grace } else { Duration::ZERO };
        if !down
            && let Some(answer) = memory
                .lock()
                .recall(&key, YES_LASTS.min(self.grace), NO_LASTS)
        {
            return Ok(answer);
        }
        match ask.await {
            Ok(answer) => {
                memory.lock().note(key, answer.clone());
                Ok(answer)
            }
            Err(error) => memory.lock().recall(&key, grace, grace).ok_or_else(|| {
                tracing::debug!(%error, "access review failed");
                Problem::unavailable(match error.code() {
                    Some(403) => {
                        "the hub may not create tokenreviews or subjectaccessreviews; grant it that"
                    }
                    _ => "the management cluster cannot confirm your access at the moment",
                })
            }),
        }
    }
}

/// Whoever sent a request.
pub struct Caller {
    hub: Arc<Hub>,
    token: String,
    digest: String,
}

fn unauthorized(detail: &str) -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, detail)
}

impl FromRequestParts<Arc<Hub>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, hub: &Arc<Hub>) -> Result<Self, Problem> {
        let given = head
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |(_, token)| token.trim());
        if hub.reviewer.is_none() {
            return Ok(Self {
                hub: hub.clone(),
                token: String::new(),
                digest: String::new(),
            });
        }
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Err(unauthorized(
                "send a bearer token of the management cluster",
            ));
        }
        Ok(Self {
            hub: hub.clone(),
            token: token.into(),
            digest: digest(token, 64),
        })
    }
}

impl Caller {
    async fn may(&self, right: Right) -> Result<bool, Problem> {
        let Some(reviewer) = &self.hub.reviewer else {
            return Ok(true);
        };
        let reading = !matches!(right, Right::Patch(_));
        let identify = async {
            let mut status = reviewer
                .review(
                    "authentication",
                    "TokenReview",
                    json!({"token": self.token}),
                )
                .await?;
            Ok((status["authenticated"] == true).then(|| Arc::new(status["user"].take())))
        };
        let user = reviewer
            .decide(&reviewer.users, self.digest.clone(), reading, identify)
            .await?;
        let user =
            user.ok_or_else(|| unauthorized("the management cluster does not accept this token"))?;
        let authorize = async {
            let (field, attributes, _) = right.attributes();
            let spec = json!({
                "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
                field: attributes,
            });
            Ok((reviewer
                .review("authorization", "SubjectAccessReview", spec)
                .await?["allowed"]
                == true)
                .then_some(()))
        };
        Ok(reviewer
            .decide(
                &reviewer.rights,
                (self.digest.clone(), right.clone()),
                reading,
                authorize,
            )
            .await?
            .is_some())
    }

    pub async fn require(&self, right: Right) -> Result<(), Problem> {
        let allowed = match &right {
            // Someone who has listed the fleet can open any of its clusters during an outage too.
            Right::List(namespace) => self.scope(Right::List).await?.includes(namespace).await?,
            _ => self.may(right.clone()).await?,
        };
        let refusal = || {
            Problem::new(
                StatusCode::FORBIDDEN,
                format!("you may not {}", right.attributes().2),
            )
        };
        allowed.then_some(()).ok_or_else(refusal)
    }

    /// The namespaces in which the caller has a right.
    pub async fn scope(&self, right: fn(String) -> Right) -> Result<Scope<'_>, Problem> {
        let served = self
            .hub
            .management
            .as_ref()
            .and_then(|management| management.flags.namespace.clone());
        Ok(Scope {
            caller: self,
            right,
            everything: self.may(right(served.unwrap_or_default())).await?,
            last: None,
        })
    }
}

pub struct Scope<'a> {
    caller: &'a Caller,
    right: fn(String) -> Right,
    everything: bool,
    last: Option<(String, bool)>,
}

impl Scope<'_> {
    pub fn is_everything(&self) -> bool {
        self.everything
    }

    pub async fn includes(&mut self, namespace: &str) -> Result<bool, Problem> {
        match &self.last {
            _ if self.everything => Ok(true),
            Some((asked, allowed)) if asked == namespace => Ok(*allowed),
            _ => Ok(self
                .last
                .insert((
                    namespace.into(),
                    self.caller.may((self.right)(namespace.into())).await?,
                ))
                .1),
        }
    }
}
