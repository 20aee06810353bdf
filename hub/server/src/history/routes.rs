//! The routes about outages and availability.

use std::{collections::HashSet, sync::Arc};

use axum::{
    Extension, Json, RequestPartsExt,
    extract::{FromRequestParts, Path, Query, State},
    response::Response,
};
use cluster_tracker::ClusterId;
use clusterhub_api::rest;
use clusterhub_core::{fleet::view::ClusterView, management::Management};
use http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    History,
    ledger::{Interval, Ledger, Seconds},
    now,
    period::{Period, Steps, timestamp},
    questions::Outage,
    report::{self, Report},
    timeline::Timeline,
};
use crate::{
    auth::Caller,
    handlers::{
        AppState, Routes,
        extract::{Named, Shared},
        filter::Filter,
        not_found,
    },
    problem::Problem,
};

const USUAL_STEPS: u16 = 96;
/// With `steps`, each cluster's answer is that many times larger.
const MAX_NAMED: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Names {
    /// Only these clusters: up to 100 of NAMESPACE/NAME, one to a line. `steps` needs it.
    clusters: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Grouping {
    /// The label by which to add the clusters up.
    by: Option<String>,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(outages))
        .routes(routes!(availability))
        .routes(routes!(fleet_report))
        .routes(routes!(timeline))
}

/// A cluster's outages.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/outages", params(Named, Period),
    responses((status = 200, body = rest::OutageList))
)]
async fn outages(
    State(state): Shared,
    Extension(history): Extension<Arc<History>>,
    caller: Caller,
    Path(named): Path<Named>,
    Query(period): Query<Period>,
) -> Result<Json<rest::OutageList>, Problem> {
    let now = now();
    let id = named.visible_name(&caller).await?;
    let ledger = match state.view(&id) {
        Some(_) => history.read(&id, now),
        None => {
            history
                .removed(now)
                .remove(&id)
                .ok_or_else(|| not_found(&id))?
                .ledger
        }
    };
    let range = ledger.rounded(&period.range(now)?);
    Ok(Json(rest::OutageList {
        items: ledger
            .outages(&range)
            .into_iter()
            .map(outage_body)
            .collect(),
        since: timestamp(range.start),
        until: timestamp(range.end),
    }))
}

fn outage_body(outage: Outage) -> rest::Outage {
    rest::Outage {
        start: timestamp(outage.start),
        end: outage.has_ended.then(|| timestamp(outage.last_down)),
        reason: outage.cause.reason,
        message: outage.cause.message,
        expected: outage.is_expected,
        down_seconds: outage.totals.down,
        expected_seconds: outage.totals.expected,
        merged: outage.merged,
    }
}

/// How each cluster spent a range of time.
#[utoipa::path(
    get, path = "/api/v1/availability", params(Period, Filter, Names, Steps),
    responses((status = 200, body = rest::AvailabilityList))
)]
async fn availability(
    clusters: Clusters,
    Query(period): Query<Period>,
    Query(names): Query<Names>,
    Query(steps): Query<Steps>,
) -> Result<Json<rest::AvailabilityList>, Problem> {
    let now = now();
    let range = period.range(now)?;
    let steps = steps.divide(&range, 0)?;
    let named: HashSet<&str> = names
        .clusters
        .iter()
        .flat_map(|list| list.lines())
        .collect();
    if named.len() > MAX_NAMED || (named.is_empty() && !steps.is_empty()) {
        return Err(Problem::bad_request(format!(
            "clusters must name 1 to {MAX_NAMED} clusters"
        )));
    }
    let mut page = rest::AvailabilityList {
        since: timestamp(range.start),
        until: timestamp(range.end),
        ..Default::default()
    };
    let is_wanted = |id: &ClusterId| named.is_empty() || named.contains(id.to_string().as_str());
    let add = |view, ledger: &Ledger, removed| {
        page.items.push(rest::Availability {
            removed,
            steps: steps.iter().map(|step| step_body(ledger, step)).collect(),
            ..report::availability(view, ledger, &range)
        });
    };
    page.r#continue = clusters.each(range.start, now, is_wanted, add).await?;
    Ok(Json(page))
}

fn step_body(ledger: &Ledger, step: &Interval) -> rest::Step {
    let totals = ledger.totals(step);
    rest::Step {
        start: timestamp(step.start),
        up: totals.up,
        down: totals.down,
        expected: totals.expected,
        unobserved: totals.unobserved(step),
        ..Default::default()
    }
}

/// Which clusters were down or unobserved in a range of time, and what that adds up to.
#[utoipa::path(
    get, path = "/api/v1/report", params(Period, Filter, Grouping),
    responses((status = 200, body = rest::Report))
)]
async fn fleet_report(
    clusters: Clusters,
    Query(period): Query<Period>,
    Query(grouping): Query<Grouping>,
) -> Result<Json<rest::Report>, Problem> {
    let now = now();
    let range = period.range(now)?;
    let mut report = Report::new(&range, grouping.by.filter(|label| !label.is_empty()));
    let add = |view, ledger: &Ledger, removed| {
        report.add(rest::Availability {
            removed,
            ..report::availability(view, ledger, &range)
        });
    };
    clusters.each(range.start, now, |_| true, add).await?;
    Ok(Json(report.finish()))
}

/// How many clusters were down in each part of a range of time.
#[utoipa::path(
    get, path = "/api/v1/timeline", params(Period, Filter, Steps),
    responses((status = 200, body = rest::Timeline))
)]
async fn timeline(
    clusters: Clusters,
    Query(period): Query<Period>,
    Query(steps): Query<Steps>,
) -> Result<Json<rest::Timeline>, Problem> {
    let now = now();
    let range = period.range(now)?;
    let steps = steps.divide(&range, USUAL_STEPS)?;
    let mut timeline = Timeline::new(steps);
    let add = |_, ledger: &Ledger, removed: bool| {
        timeline.add(
            ledger,
            if removed {
                ledger.observed_until()
            } else {
                now
            },
        );
    };
    clusters.each(range.start, now, |_| true, add).await?;
    Ok(Json(rest::Timeline {
        items: timeline.finish(),
        until: timestamp(range.end),
    }))
}

/// The clusters that a request is about.
struct Clusters {
    state: Arc<AppState>,
    history: Arc<History>,
    caller: Caller,
    filter: Filter,
}

impl FromRequestParts<Arc<AppState>> for Clusters {
    type Rejection = Response;

    async fn from_request_parts(head: &mut Parts, state: &Arc<AppState>) -> Result<Self, Response> {
        let (Extension(history), caller, Query(filter)) = head.extract_with_state(state).await?;
        Ok(Self {
            state: state.clone(),
            history,
            caller,
            filter,
        })
    }
}

impl Clusters {
    /// Visits one page of them, with those that were removed after `start`. `visit` is told whether
    /// the cluster has been removed. Returns the token for the next page.
    async fn each(
        &self,
        start: Seconds,
        now: Seconds,
        is_wanted: impl Fn(&ClusterId) -> bool,
        mut visit: impl FnMut(ClusterView, &Ledger, bool),
    ) -> Result<Option<String>, Problem> {
        if let Some(blocker) = self
            .state
            .management
            .as_deref()
            .and_then(Management::blocker)
        {
            return Err(Problem::unavailable(blocker));
        }
        let mut removed = self.history.removed(now);
        removed.retain(|_, gone| gone.ledger.observed_until() >= start);
        let labels = removed
            .iter()
            .map(|(id, gone)| (id.clone(), gone.labels.clone()));
        let add = |view: ClusterView| match removed.get(&view.id) {
            _ if !is_wanted(&view.id) => {}
            Some(gone) => visit(view, &gone.ledger, true),
            None => {
                let ledger = self.history.read(&view.id, now);
                visit(view, &ledger, false);
            }
        };
        self.filter
            .each_on_the_page(&self.state, &self.caller, &labels.collect(), add)
            .await
    }
}
