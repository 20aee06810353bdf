//! Which clusters a list is about, and its pages.

use std::{
    collections::BTreeMap,
    ops::{Bound, ControlFlow},
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cluster_tracker::ClusterId;
use clusterhub_core::{
    fleet::view::{ClusterView, STATES},
    kubernetes::{Labels, selector, version::is_of_version},
};
use kube::core::SelectorExt;
use serde::Deserialize;
use utoipa::IntoParams;

use super::AppState;
use crate::{auth::Caller, problem::Problem};

/// How many clusters are looked at before other tasks get a turn.
const BATCH: usize = 128;

/// The labels of clusters whose registrations are gone.
pub type RemovedClusters = BTreeMap<ClusterId, Labels>;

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
    /// Only clusters that have a Node which is not ready, or with false only the others.
    unready_nodes: Option<bool>,
    /// Only this version of Kubernetes, such as 1.34 or v1.34.3.
    kubernetes_version: Option<String>,
    /// The most to return; without it, all.
    limit: Option<usize>,
    /// The `continue` of the page before.
    r#continue: Option<String>,
}

fn parse_states(list: &str) -> Result<Vec<cluster_tracker::State>, Problem> {
    let mut states = Vec::new();
    for name in list.split(',').filter(|name| !name.is_empty()) {
        let Some(state) = STATES
            .into_iter()
            .find(|state| state.as_str().eq_ignore_ascii_case(name.trim()))
        else {
            let known = STATES.map(cluster_tracker::State::as_str).join(", ");
            return Err(Problem::bad_request(format!(
                "state {name:?} is not one of {known}"
            )));
        };
        states.push(state);
    }
    Ok(states)
}

fn continue_token(last: &ClusterId) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::json!([last.namespace(), last.name()]).to_string())
}

fn parse_continue_token(token: &str) -> Result<ClusterId, Problem> {
    let invalid = || Problem::bad_request("continue is not a token from this API");
    let json = URL_SAFE_NO_PAD.decode(token).map_err(|_| invalid())?;
    let (namespace, name): (String, String) =
        serde_json::from_slice(&json).map_err(|_| invalid())?;
    Ok(ClusterId::new(&namespace, &name))
}

/// Visits the views that the caller may see, in order, including those of the `removed` clusters.
pub async fn each_view(
    state: &AppState,
    caller: &Caller,
    namespace: Option<&str>,
    mut after: Option<ClusterId>,
    removed: &RemovedClusters,
    mut visit: impl FnMut(ClusterView) -> ControlFlow<()>,
) -> Result<(), Problem> {
    let mut scope = caller.scope().await?;
    loop {
        let mut ids = state.fleet.directory.ids_after(after.as_ref(), BATCH);
        let start = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let later = removed.range::<ClusterId, _>((start, Bound::Unbounded));
        ids.extend(later.take(BATCH).map(|(id, _)| id.clone()));
        ids.sort();
        ids.dedup();
        ids.truncate(BATCH);
        for id in &ids {
            if namespace.is_some_and(|only| only != id.namespace())
                || !scope.includes(id.namespace()).await?
            {
                continue;
            }
            let of_removed = removed
                .get(id)
                .map(|labels| ClusterView::of_removed(id, labels));
            let Some(view) = of_removed.or_else(|| state.view(id)) else {
                continue;
            };
            if visit(view).is_break() {
                return Ok(());
            }
        }
        after = ids.pop();
        if after.is_none() {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

impl Filter {
    /// Visits one page of the matching views, and returns the token for the next.
    pub async fn each_on_the_page(
        &self,
        state: &AppState,
        caller: &Caller,
        removed: &RemovedClusters,
        mut visit: impl FnMut(ClusterView),
    ) -> Result<Option<String>, Problem> {
        let given = |parameter: &Option<String>| parameter.clone().filter(|text| !text.is_empty());
        let states = parse_states(&given(&self.state).unwrap_or_default())?;
        let labels = selector::parse(&given(&self.label_selector).unwrap_or_default())
            .map_err(|problem| Problem::bad_request(format!("labelSelector: {problem}")))?;
        let after = given(&self.r#continue)
            .map(|token| parse_continue_token(&token))
            .transpose()?;
        let version = given(&self.kubernetes_version);
        let mut room = self.limit.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        let mut last = None;
        let mut next_page = None;
        let add = |view: ClusterView| {
            let matches = (states.is_empty() || states.contains(&view.state))
                && labels.matches(&view.labels)
                && self
                    .unready_nodes
                    .is_none_or(|wanted| wanted == view.has_unready_nodes())
                && version
                    .as_ref()
                    .is_none_or(|wanted| is_of_version(view.kubernetes_version.as_deref(), wanted));
            if !matches {
                return ControlFlow::Continue(());
            }
            if room == 0 {
                next_page = last.as_ref().map(continue_token);
                return ControlFlow::Break(());
            }
            room -= 1;
            last = Some(view.id.clone());
            visit(view);
            ControlFlow::Continue(())
        };
        each_view(
            state,
            caller,
            given(&self.namespace).as_deref(),
            after,
            removed,
            add,
        )
        .await?;
        Ok(next_page)
    }
}
