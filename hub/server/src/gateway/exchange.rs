//! One request to one cluster: from its checks to the start of its response.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use cluster_tracker::{ClusterId, Error};
use clusterhub_core::replicas::FORWARDED;
use http::{HeaderValue, Method, Request, StatusCode, header, request::Parts};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use tokio::time::timeout;

use super::{
    access::GatewayUser,
    audit::Entry,
    destination::{Destination, Finder, Refusal},
    headers::{self, Upgrade},
    limits::Slot,
    path,
    relay::{self, Answered, Content, Cut},
    state::GatewayState,
};
use crate::{auth::ProxyVerb, problem::Problem};

const USUAL_ANSWER_TIME: Duration = Duration::from_millis(500);
/// Longer than an API server takes to give up on a request by itself.
const ANSWER_TIME: Duration = Duration::from_secs(90);

pub struct Exchange<'a> {
    pub state: &'a Arc<GatewayState>,
    pub id: ClusterId,
    /// The path within the cluster.
    pub rest: &'a str,
    pub request: &'a Parts,
}

impl Exchange<'_> {
    pub async fn run(&self, body: Body) -> Result<Response, Problem> {
        let Parts {
            method, headers, ..
        } = self.request;
        let is_read = self.is_read();
        let verb = if is_read {
            ProxyVerb::Get
        } else {
            ProxyVerb::Create
        };
        let gateway_user = Arc::new(
            GatewayUser::identify(&self.state.list_authorizers.reviewer, headers, verb).await?,
        );
        let result = self.pass(&gateway_user, body).await;
        let code = status_of(&result);
        let entry = Entry {
            gateway_user,
            cluster: self.id.clone(),
            method: method.clone(),
            path: self.rest.into(),
            code,
            // A copy, since the header shares the whole response's buffer.
            audit_id: result.as_ref().ok().and_then(|response| {
                let id = response.headers().get("audit-id")?.as_bytes();
                http::HeaderValue::from_bytes(&id[..id.len().min(64)]).ok()
            }),
        };
        if is_read {
            self.state.audit.log_soon(entry);
        } else {
            entry.log();
        }
        result
    }

    fn is_read(&self) -> bool {
        matches!(self.request.method, Method::GET | Method::HEAD)
            && !self.request.headers.contains_key(header::UPGRADE)
    }

    async fn pass(&self, gateway_user: &Arc<GatewayUser>, body: Body) -> Result<Response, Problem> {
        gateway_user.require(&self.id).await?;
        let protocol = self.check_request()?;
        let slot = self.take_slot(gateway_user)?;
        let destination = self.finder().destination().await?;
        let result = self
            .ask(gateway_user, &destination, protocol, body, slot)
            .await;
        if !self.is_read() || status_of(&result) != StatusCode::SERVICE_UNAVAILABLE {
            return result;
        }
        // A handover may have ended the read, and the cluster's next owner can answer it.
        let refusal = match &result {
            Ok(_) => Refusal::Answered,
            Err(_) => Refusal::NoAnswer,
        };
        let Ok(slot) = self.take_slot(gateway_user) else {
            return result;
        };
        match Box::pin(self.finder().successor(&destination, refusal)).await {
            Some(next) => Box::pin(self.ask(gateway_user, &next, None, Body::empty(), slot)).await,
            None => result,
        }
    }

    fn finder(&self) -> Finder<'_> {
        Finder {
            state: self.state,
            id: &self.id,
            is_forwarded: self.request.headers.contains_key(FORWARDED),
        }
    }

    fn take_slot(&self, gateway_user: &GatewayUser) -> Result<Slot, Problem> {
        let slot = self.state.limits.take(gateway_user.name(), &self.id);
        slot.ok_or_else(|| {
            let message = format!("too many requests are open, of yours or to {}", self.id);
            Problem::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }

    async fn ask(
        &self,
        gateway_user: &Arc<GatewayUser>,
        destination: &Destination,
        protocol: Option<&'static str>,
        body: Body,
        slot: Slot,
    ) -> Result<Response, Problem> {
        let mut cut = self.cut(gateway_user.clone(), destination, slot);
        let mut asking = pin!(async {
            let answer = self.send(gateway_user, destination, protocol, body).await?;
            relay::read_if_short(answer)
                .await
                .map_err(|error| Problem::unavailable(format!("cluster {}: {error}", self.id)))
        });
        // Most answers come quickly, so the watch for a reason to cut the request starts only after
        // a moment.
        let answer = match timeout(USUAL_ANSWER_TIME, &mut asking).await {
            Ok(answer) => answer?,
            Err(_slow) => tokio::select! {
                biased;
                problem = &mut cut => return Err(problem),
                answer = timeout(ANSWER_TIME, asking) => answer.map_err(|_| {
                    let message = format!("cluster {} gave no answer in time", self.id);
                    Problem::new(StatusCode::GATEWAY_TIMEOUT, message)
                })??,
            },
        };
        self.respond(answer, destination, protocol, cut)
    }

    /// Refuses a request that may not pass, and returns the protocol of an upgrade.
    fn check_request(&self) -> Result<Option<&'static str>, Problem> {
        if matches!(self.request.method, Method::CONNECT | Method::TRACE) {
            return Err(Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "the gateway does not pass this method",
            ));
        }
        if headers::asks_to_impersonate(&self.request.headers) {
            let message = "the gateway always acts as you, so --as cannot be used";
            return Err(Problem::new(StatusCode::FORBIDDEN, message));
        }
        match Upgrade::of(&self.request.headers) {
            Upgrade::None => Ok(None),
            Upgrade::To(protocol) => Ok(Some(protocol)),
            Upgrade::Unsupported => Err(Problem::bad_request(
                "the gateway upgrades only to WebSocket and SPDY",
            )),
        }
    }

    fn cut(&self, gateway_user: Arc<GatewayUser>, destination: &Destination, slot: Slot) -> Cut {
        let id = self.id.clone();
        let stopping = self.state.stopping.clone();
        let cluster = match destination {
            Destination::Here(cluster) => Some(cluster.clone()),
            Destination::Owner(_) => None,
        };
        Box::pin(async move {
            let _slot = slot;
            let lost = async { Some(cluster?.unavailable().await) };
            tokio::select! {
                Some(unavailable) = lost => unavailable.into(),
                problem = gateway_user.revoked(&id) => problem,
                () = stopping.cancelled() => Problem::unavailable("this replica is shutting down"),
            }
        })
    }

    async fn send(
        &self,
        gateway_user: &GatewayUser,
        destination: &Destination,
        protocol: Option<&'static str>,
        body: Body,
    ) -> Result<Response<Incoming>, Problem> {
        let Parts {
            method,
            uri,
            headers: received,
            ..
        } = self.request;
        let mut request = Request::new(body);
        *request.method_mut() = method.clone();
        *request.headers_mut() = headers::to_cluster(received);
        if let Some(protocol) = protocol {
            headers::add_upgrade(request.headers_mut(), protocol);
        }
        match destination {
            Destination::Here(cluster) => {
                let path = if self.rest.is_empty() { "/" } else { self.rest };
                let target = uri
                    .query()
                    .map_or_else(|| path.into(), |query| format!("{path}?{query}"));
                *request.uri_mut() = target.parse().map_err(Problem::bad_request)?;
                let sent = cluster
                    .send_as(&gateway_user.impersonation()?, request)
                    .await;
                sent.map_err(|error| match error {
                    Error::Unavailable(unavailable) => unavailable.into(),
                    error => Problem::unavailable(format!("cluster {}: {error}", self.id)),
                })
            }
            Destination::Owner(owner) => {
                *request.uri_mut() = uri.clone();
                let peers = &self.state.peers;
                let sent = peers
                    .send(owner, &owner.gateway_url, received, request)
                    .await;
                sent.map_err(|error| {
                    Problem::unavailable(format!(
                        "the replica {}, which serves {}, gave no answer: {}",
                        owner.replica,
                        self.id,
                        error.root_cause()
                    ))
                })
            }
        }
    }

    fn respond(
        &self,
        mut answer: Response<Answered>,
        from: &Destination,
        protocol: Option<&'static str>,
        cut: Cut,
    ) -> Result<Response, Problem> {
        let bad_gateway = |what: &str| {
            Problem::new(
                StatusCode::BAD_GATEWAY,
                format!("cluster {} {what}", self.id),
            )
        };
        let code = answer.status();
        let is_from_cluster = matches!(from, Destination::Here(_));
        // The cluster refused the hub's credentials, but the caller would take a 401 to be about
        // its own token.
        if is_from_cluster
            && code == StatusCode::UNAUTHORIZED
            && !path::leads_beyond_the_server(self.rest)
        {
            return Err(Problem::unavailable(format!(
                "cluster {} refused the hub's credentials",
                self.id
            )));
        }
        let mut response = Response::default();
        *response.status_mut() = code;
        *response.headers_mut() = headers::to_caller(answer.headers());
        if let Some(location) = answer
            .headers()
            .get(header::LOCATION)
            .filter(|_| code.is_redirection())
        {
            let prefix = if is_from_cluster {
                path::prefix_of(&self.id)
            } else {
                String::new()
            };
            let location = headers::local_redirect(location)
                .and_then(|target| HeaderValue::try_from(prefix + target).ok())
                .ok_or_else(|| bad_gateway("redirects to somewhere else, which is not followed"))?;
            response.headers_mut().insert(header::LOCATION, location);
        }
        if code != StatusCode::SWITCHING_PROTOCOLS {
            let content = Content::of(&answer, path::is_watch(&self.request.uri));
            *response.body_mut() = relay::body(answer.into_body(), cut, content);
            return Ok(response);
        }
        let caller = self.request.extensions.get::<OnUpgrade>().cloned();
        let (Some(protocol), Some(caller)) = (protocol, caller) else {
            return Err(bad_gateway("switched protocols unasked"));
        };
        headers::add_upgrade(response.headers_mut(), protocol);
        relay::upgraded(caller, hyper::upgrade::on(&mut answer), cut);
        Ok(response)
    }
}

fn status_of(result: &Result<Response, Problem>) -> StatusCode {
    match result {
        Ok(response) => response.status(),
        Err(problem) => problem.status,
    }
}
