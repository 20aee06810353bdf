//! The routes about outages and availability.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
};
use cluster_tracker::ClusterId;
use clusterhub_api::rest;
use clusterhub_core::{config::durations, fleet::view::ClusterView};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    History, Removed,
    ledger::{DAY, Interval, Ledger, Seconds},
    now,
    questions::{self, Outage},
};
use crate::{
    auth::Caller,
    handlers::{
        Routes,
        extract::{Named, Shared},
        filter::{Filter, RemovedClusters},
        not_found,
    },
    problem::Problem,
};

const MAX_STEPS: u16 = 200;
const USUAL_STEPS: u16 = 96;
/// With `steps`, each cluster's answer is that many times larger.
const MAX_NAMED: usize = 100;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// An RFC 3339 time, a UTC date, or a time ago such as 12h. By default a day before `until`.
    since: Option<String>,
    /// The same; by default, and at the latest, now.
    until: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Steps {
    /// Into how many equal parts to divide the range, up to 200.
    steps: Option<u16>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Names {
    /// Only these clusters: up to 100 of NAMESPACE/NAME, one to a line. `steps` needs it.
    clusters: Option<String>,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(outages))
        .routes(routes!(availability))
        .routes(routes!(timeline))
}

fn read_time(
    parameter: &str,
    text: Option<&str>,
    now: Seconds,
) -> Result<Option<Seconds>, Problem> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(Some(time.as_second()));
    }
    if let Ok(midnight) =
        Date::strptime("%Y-%m-%d", text).and_then(|day| day.to_zoned(TimeZone::UTC))
    {
        return Ok(Some(midnight.timestamp().as_second()));
    }
    let ago = durations::from_flag(text).map_err(|_| {
        Problem::bad_request(format!(
            "{parameter} is {text:?}, but must be like 2027-01-04T06:00:00Z, 2027-01-04 or 12h"
        ))
    })?;
    Ok(Some(now - ago.as_secs() as Seconds))
}

impl Period {
    fn range(&self, now: Seconds) -> Result<Interval, Problem> {
        let until =
            read_time("until", self.until.as_deref(), now)?.map_or(now, |until| until.min(now));
        let since = read_time("since", self.since.as_deref(), now)?.unwrap_or(until - DAY);
        if since > until {
            return Err(Problem::bad_request(
                "since must be before until, and in the past",
            ));
        }
        Ok(since.max(0)..until.max(0))
    }
}

impl Steps {
    fn divide(&self, range: &Interval, usual: u16) -> Result<Vec<Interval>, Problem> {
        let count = self.steps.unwrap_or(usual);
        if count > MAX_STEPS {
            return Err(Problem::bad_request(format!(
                "steps may be {MAX_STEPS} at most"
            )));
        }
        let count = Seconds::from(count).min(range.end - range.start);
        let edge = |step: Seconds| range.start + (range.end - range.start) * step / count;
        Ok((0..count).map(|step| edge(step)..edge(step + 1)).collect())
    }
}

fn timestamp(seconds: Seconds) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_default()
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
    State(state): Shared,
    Extension(history): Extension<Arc<History>>,
    caller: Caller,
    Query(period): Query<Period>,
    Query(filter): Query<Filter>,
    Query(names): Query<Names>,
    Query(steps): Query<Steps>,
) -> Result<Json<rest::AvailabilityList>, Problem> {
    if let Some(blocker) = state
        .management
        .as_ref()
        .and_then(|management| management.blocker())
    {
        return Err(Problem::unavailable(blocker));
    }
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
    let removed = removed_since(&history, range.start, now);
    let add = |view: ClusterView| {
        if named.is_empty() || named.contains(view.id.to_string().as_str()) {
            let gone = removed.get(&view.id);
            let ledger = ledger_of(&history, &view, gone, now);
            page.items.push(rest::Availability {
                removed: gone.is_some(),
                ..availability_body(view, &ledger, &range, &steps)
            });
        }
    };
    page.r#continue = filter
        .each_on_the_page(&state, &caller, &labels_of(&removed), add)
        .await?;
    Ok(Json(page))
}

/// The removed clusters that were still observed at `start` or later.
fn removed_since(history: &History, start: Seconds, now: Seconds) -> BTreeMap<ClusterId, Removed> {
    let mut removed = history.removed(now);
    removed.retain(|_, gone| gone.ledger.observed_until() >= start);
    removed
}

fn labels_of(removed: &BTreeMap<ClusterId, Removed>) -> RemovedClusters {
    let labels = removed
        .iter()
        .map(|(id, gone)| (id.clone(), gone.labels.clone()));
    labels.collect()
}

fn ledger_of(
    history: &History,
    view: &ClusterView,
    gone: Option<&Removed>,
    now: Seconds,
) -> Ledger {
    match gone {
        Some(gone) => gone.ledger.clone(),
        None => history.read(&view.id, now),
    }
}

fn availability_body(
    view: ClusterView,
    ledger: &Ledger,
    asked: &Interval,
    steps: &[Interval],
) -> rest::Availability {
    let range = ledger.rounded(asked);
    let totals = ledger.totals(&range);
    let outages = ledger.outages(&range);
    let costliest = outages
        .iter()
        .max_by_key(|outage| (outage.totals.down, outage.totals.expected));
    rest::Availability {
        namespace: view.id.namespace().into(),
        name: view.id.name().into(),
        labels: view.labels,
        removed: false,
        since: timestamp(range.start),
        until: timestamp(range.end),
        up_seconds: totals.up,
        down_seconds: totals.down,
        expected_seconds: totals.expected,
        unobserved_seconds: totals.unobserved(&range),
        outages: questions::count(&outages),
        reason: costliest.map(|outage| outage.cause.reason.clone()),
        steps: steps.iter().map(|step| step_body(ledger, step)).collect(),
    }
}

fn step_body(ledger: &Ledger, step: &Interval) -> rest::Step {
    let totals = ledger.totals(step);
    rest::Step {
        start: timestamp(step.start),
        up: totals.up,
        down: totals.down,
        expected: totals.expected,
        unobserved: totals.unobserved(step),
    }
}

/// How many clusters were down in each part of a range of time.
#[utoipa::path(
    get, path = "/api/v1/timeline", params(Period, Filter, Steps),
    responses((status = 200, body = rest::Timeline))
)]
async fn timeline(
    State(state): Shared,
    Extension(history): Extension<Arc<History>>,
    caller: Caller,
    Query(period): Query<Period>,
    Query(filter): Query<Filter>,
    Query(steps): Query<Steps>,
) -> Result<Json<rest::Timeline>, Problem> {
    let now = now();
    let range = period.range(now)?;
    let steps = steps.divide(&range, USUAL_STEPS)?;
    let empty = |step: &Interval| rest::Step {
        start: timestamp(step.start),
        ..Default::default()
    };
    let mut items: Vec<rest::Step> = steps.iter().map(empty).collect();
    let removed = removed_since(&history, range.start, now);
    let add = |view: ClusterView| {
        let gone = removed.get(&view.id);
        let ledger = ledger_of(&history, &view, gone, now);
        let end = gone.map_or(now, |gone| gone.ledger.observed_until());
        for (step, clusters) in steps
            .iter()
            .zip(&mut items)
            .filter(|(step, _)| step.start < end)
        {
            let totals = ledger.totals(step);
            if totals.down > 0 {
                clusters.down += 1;
            } else if totals.expected > 0 {
                clusters.expected += 1;
            } else if totals.unobserved(step) > 0 {
                clusters.unobserved += 1;
            } else {
                clusters.up += 1;
            }
        }
    };
    filter
        .each_on_the_page(&state, &caller, &labels_of(&removed), add)
        .await?;
    Ok(Json(rest::Timeline {
        items,
        until: timestamp(range.end),
    }))
}
