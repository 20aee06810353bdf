//! The routes about clusters.

use std::collections::BTreeSet;

use axum::{
    Json,
    extract::{Path, Query, State},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cluster_tracker::{Cluster, ClusterId};
use clusterhub_api::rest;
use http::StatusCode;
use kube::core::SelectorExt;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    Hub, Problem, Shared,
    auth::{Caller, Right},
};
use crate::{
    fleet::STATES,
    objects::{selector, workload_cluster::key_of},
};

/// How many clusters are looked at before other tasks get a turn.
const BATCH: usize = 128;

#[derive(Deserialize, IntoParams)]
pub struct Named {
    pub namespace: String,
    pub name: String,
}

impl Named {
    pub fn id(&self) -> ClusterId {
        ClusterId::new(&self.namespace, &self.name)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// States, separated by commas.
    state: Option<String>,
    /// Only this namespace.
    namespace: Option<String>,
    /// A label selector, as kubectl takes it.
    label_selector: Option<String>,
    /// The most to return; without it, all.
    limit: Option<usize>,
    /// The `continue` of the page before.
    r#continue: Option<String>,
}

fn states(list: &str) -> Result<BTreeSet<String>, Problem> {
    let known = STATES.map(|state| state.to_string());
    let find = |name: &str| {
        let found = known
            .iter()
            .find(|state| state.eq_ignore_ascii_case(name.trim()))
            .cloned();
        found.ok_or_else(|| {
            Problem::bad_request(format!("state {name:?} is not one of {}", known.join(", ")))
        })
    };
    list.split(',')
        .filter(|name| !name.is_empty())
        .map(find)
        .collect()
}

fn position(token: &str) -> Option<ClusterId> {
    let (namespace, name): (String, String) =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    Some(ClusterId::new(&namespace, &name))
}

/// Hands over the views that the caller may see, in order, until `visit` returns false.
async fn each_view(
    hub: &Hub,
    caller: &Caller,
    namespace: Option<&str>,
    mut after: Option<ClusterId>,
    mut visit: impl FnMut(rest::Cluster) -> bool,
) -> Result<(), Problem> {
    let mut scope = caller.scope(Right::List).await?;
    loop {
        let ids = hub.fleet.ids_after(after.as_ref(), BATCH);
        for id in ids
            .iter()
            .filter(|id| namespace.is_none_or(|only| only == id.namespace()))
        {
            if scope.includes(id.namespace()).await?
                && hub.view(id).is_some_and(|view| !visit(view))
            {
                return Ok(());
            }
        }
        after = ids.into_iter().next_back();
        if after.is_none() {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

/// Lists clusters, sorted by namespace and name.
#[utoipa::path(get, path = "/api/v1/clusters", params(Filter), responses((status = 200, body = rest::ClusterList)))]
pub async fn list(
    State(hub): Shared,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<rest::ClusterList>, Problem> {
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let states = states(&filter.state.unwrap_or_default())?;
    let labels = selector::parse(&filter.label_selector.unwrap_or_default());
    let labels =
        labels.map_err(|problem| Problem::bad_request(format!("labelSelector: {problem}")))?;
    let after = given(filter.r#continue)
        .map(|token| position(&token).ok_or("continue is not a token from this API"));
    let limit = filter
        .limit
        .filter(|limit| *limit > 0)
        .unwrap_or(usize::MAX);
    let mut page = rest::ClusterList::default();
    let add = |view: rest::Cluster| {
        if !(states.is_empty() || states.contains(&view.state)) || !labels.matches(&view.labels) {
            return true;
        }
        if let Some(last) = page.items.last().filter(|_| page.items.len() == limit) {
            page.r#continue = Some(
                URL_SAFE_NO_PAD.encode(serde_json::json!([last.namespace, last.name]).to_string()),
            );
            return false;
        }
        page.items.push(view);
        true
    };
    let after = after.transpose().map_err(Problem::bad_request)?;
    each_view(
        &hub,
        &caller,
        given(filter.namespace).as_deref(),
        after,
        add,
    )
    .await?;
    Ok(Json(page))
}

/// Adds up the fleet.
#[utoipa::path(get, path = "/api/v1/summary", responses((status = 200, body = rest::Summary)))]
pub async fn summary(State(hub): Shared, caller: Caller) -> Result<Json<rest::Summary>, Problem> {
    let mut sum = build!(rest::Summary {
        states: STATES.iter().map(|state| (state.to_string(), 0)).collect()
    });
    let add = |view: rest::Cluster| {
        sum.total += 1;
        sum.stale += usize::from(view.stale);
        *sum.states.entry(view.state).or_default() += 1;
        if let Some(version) = view.kubernetes_version {
            *sum.versions.entry(version).or_default() += 1;
        }
        sum.nodes.total += view.nodes.unwrap_or_default().total;
        sum.nodes.ready += view.nodes.unwrap_or_default().ready;
        sum.queue.ready += view.queue.ready;
        sum.queue.running += view.queue.running;
        sum.queue.parked += view.queue.parked;
        true
    };
    each_view(&hub, &caller, None, None, add).await?;
    Ok(Json(sum))
}

/// The last 15 minutes of this replica's queues. Empty for a caller who may not see every cluster.
#[utoipa::path(get, path = "/api/v1/history", responses((status = 200, body = rest::History)))]
pub async fn history(State(hub): Shared, caller: Caller) -> Result<Json<rest::History>, Problem> {
    let sees_all = caller.scope(Right::List).await?.is_everything();
    Ok(Json(if sees_all {
        hub.metrics.history()
    } else {
        rest::History::default()
    }))
}

fn not_found(id: &ClusterId) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("there is no cluster {id}"))
}

async fn tracked(
    hub: &Hub,
    caller: &Caller,
    right: fn(String) -> Right,
    named: &Named,
) -> Result<Cluster, Problem> {
    caller.require(right(named.namespace.clone())).await?;
    let id = named.id();
    hub.fleet
        .tracker
        .get(&id)
        .ok_or_else(|| match hub.view(&id) {
            Some(_) => Problem::unavailable(format!("no replica tracks {id} at the moment")),
            None => not_found(&id),
        })
}

/// One cluster, with its recent transitions and its caches.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}", params(Named),
    responses((status = 200, body = rest::Cluster))
)]
pub async fn get(
    State(hub): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::Cluster>, Problem> {
    caller.require(Right::List(named.namespace.clone())).await?;
    let id = named.id();
    let live = hub
        .fleet
        .tracker
        .get(&id)
        .map(|cluster| hub.fleet.detail(&cluster));
    // Had its owner answered, the request would not have come this far.
    let stored = || {
        Some(
            hub.management
                .as_ref()?
                .registered
                .get(&key_of(&id))?
                .view(false),
        )
    };
    live.or_else(stored).map(Json).ok_or_else(|| not_found(&id))
}

/// A cluster's Nodes, from the cache.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/nodes", params(Named),
    responses((status = 200, body = rest::NodeList))
)]
pub async fn nodes(
    State(hub): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::NodeList>, Problem> {
    Ok(Json(hub.fleet.nodes(
        &tracked(&hub, &caller, Right::List, &named).await?,
    )))
}

/// A cluster's Cluster API Machines, joined to its Nodes.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/machines", params(Named),
    responses((status = 200, body = rest::MachineList))
)]
pub async fn machines(
    State(hub): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::MachineList>, Problem> {
    Ok(Json(hub.fleet.machines(
        &tracked(&hub, &caller, Right::List, &named).await?,
    )))
}

type Accepted = Result<(StatusCode, Json<rest::Cluster>), Problem>;

/// Probes now. The answer shows the cluster as it was before.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/probe", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn probe(State(hub): Shared, caller: Caller, Path(named): Path<Named>) -> Accepted {
    let cluster = tracked(&hub, &caller, Right::Patch, &named).await?;
    let view = hub.fleet.view(&cluster);
    if ["Suspended", "Invalid"].contains(&view.state.as_str()) {
        return Err(Problem::new(
            StatusCode::CONFLICT,
            format!("{} is {}, so it is not probed", cluster.id(), view.state),
        ));
    }
    cluster.probe_now();
    Ok((StatusCode::ACCEPTED, Json(view)))
}

/// Closes the connection and parks the cluster's work.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/suspend", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn suspend(State(hub): Shared, caller: Caller, Path(named): Path<Named>) -> Accepted {
    set_suspended(&hub, &caller, &named, true).await
}

/// Ends a suspension.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/resume", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn resume(State(hub): Shared, caller: Caller, Path(named): Path<Named>) -> Accepted {
    set_suspended(&hub, &caller, &named, false).await
}

async fn set_suspended(hub: &Hub, caller: &Caller, named: &Named, suspended: bool) -> Accepted {
    caller
        .require(Right::Patch(named.namespace.clone()))
        .await?;
    let id = named.id();
    hub.view(&id).ok_or_else(|| not_found(&id))?;
    match &hub.management {
        None => hub.fleet.set_suspended(&id, suspended),
        Some(management) => management
            .set_suspended(&id, suspended)
            .await
            .map_err(|error| {
                Problem::unavailable(format!(
                    "cannot write spec.suspend to the management cluster: {error}"
                ))
            })?,
    }
    Ok((
        StatusCode::ACCEPTED,
        Json(hub.view(&id).ok_or_else(|| not_found(&id))?),
    ))
}
