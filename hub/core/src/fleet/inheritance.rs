//! Continues a cluster's view from its stored status, so that a restart or a handover of the hub
//! changes no verdict, age or alert.

use cluster_tracker::{Reason, State, Transition};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::view::{ClusterView, StateReason};

/// What the status said when this replica began to track a cluster.
pub struct Inheritance {
    stored: ClusterView,
    succession: Mutex<Succession>,
}

/// Whether this replica's own verdict confirms the stored one.
#[derive(Clone, Copy, PartialEq)]
enum Succession {
    /// This replica has no verdict yet.
    Awaited,
    /// This replica's first verdict, given at this time, was the stored state. So the stored age
    /// still holds.
    Confirmed(Timestamp),
    Overturned,
}

impl Inheritance {
    /// None if the status holds no verdict.
    pub fn of(stored: ClusterView) -> Option<Self> {
        (stored.state != State::Connecting).then(|| Self {
            stored,
            succession: Mutex::new(Succession::Awaited),
        })
    }

    /// Fills in what this replica has not found out yet. `timeline` gives its own transitions.
    pub fn complete(&self, view: &mut ClusterView, timeline: impl FnOnce() -> Vec<Transition>) {
        let mut succession = self.succession.lock();
        if *succession == Succession::Awaited {
            let states: Vec<State> = timeline().iter().map(|step| step.state).collect();
            *succession = self.judge(view, &states);
        }
        match *succession {
            Succession::Awaited => self.show_stored_verdict(view),
            Succession::Confirmed(since) if since == view.since => view.since = self.stored.since,
            Succession::Confirmed(_) | Succession::Overturned => {}
        }
        self.show_stored_figures(view);
    }

    fn judge(&self, view: &ClusterView, own_states: &[State]) -> Succession {
        // A cluster whose caches fail is `Healthy` from its first probe until they do.
        let may_pass_through_healthy =
            self.stored.reason == StateReason::Known(Reason::CacheFailed);
        let is_on_the_way = |state: State| match state {
            // A suspended cluster is never `Connecting`, so this one has been resumed.
            State::Connecting => self.stored.state != State::Suspended,
            State::Healthy => may_pass_through_healthy,
            _ => false,
        };
        let mut verdicts = own_states.iter().skip_while(|state| is_on_the_way(**state));
        if verdicts.any(|state| *state != self.stored.state) {
            Succession::Overturned
        } else if view.state == self.stored.state {
            Succession::Confirmed(view.since)
        } else if is_on_the_way(view.state) && view.awaits_nodes() {
            Succession::Awaited
        } else {
            Succession::Overturned
        }
    }

    fn show_stored_verdict(&self, view: &mut ClusterView) {
        let stored = &self.stored;
        view.state = stored.state;
        view.reason = stored.reason.clone();
        view.message = stored.message.clone();
        view.stage = stored.stage;
        view.since = stored.since;
        view.machines = stored.machines;
        view.stale = true;
        view.inherited = true;
    }

    fn show_stored_figures(&self, view: &mut ClusterView) {
        let stored = &self.stored;
        if view.server.is_none() {
            view.server.clone_from(&stored.server);
        }
        if view.kubernetes_version.is_none() {
            view.kubernetes_version
                .clone_from(&stored.kubernetes_version);
        }
        if !view.awaits_nodes() {
            return;
        }
        // Until the Nodes are listed the view is stale, so nobody takes these for current.
        view.nodes = stored.nodes;
        if view.state.is_available() {
            view.machines = stored.machines;
        }
        for condition in &mut view.conditions {
            if condition.is_pending()
                && let Some(old) = stored
                    .conditions
                    .iter()
                    .find(|old| old.kind == condition.kind)
            {
                *condition = old.clone();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use State::{Connecting, Degraded, Healthy, Suspended, Unreachable};
    use serde_json::json;

    use super::*;

    fn view(state: State, reason: Reason) -> ClusterView {
        let status = json!({"state": state.as_str(), "reason": reason.as_str()});
        let stored =
            json!({"metadata": {}, "spec": {"secretRef": {"name": "a"}}, "status": status});
        ClusterView::of_stored(&serde_json::from_value(stored).unwrap())
    }

    /// Whether the last of this replica's own states confirms a stored one.
    fn succession(stored: ClusterView, own_states: &[State]) -> &'static str {
        let own = view(own_states[own_states.len() - 1], Reason::Pending);
        match Inheritance::of(stored).unwrap().judge(&own, own_states) {
            Succession::Awaited => "awaited",
            Succession::Confirmed(_) => "confirmed",
            Succession::Overturned => "overturned",
        }
    }

    #[test]
    fn an_outage_keeps_its_age_only_if_it_went_on_without_a_break() {
        let after = |own: &[State]| succession(view(Unreachable, Reason::DnsFailed), own);
        assert_eq!(after(&[Connecting, Connecting]), "awaited");
        assert_eq!(after(&[Connecting, Unreachable]), "confirmed");
        assert_eq!(after(&[Connecting, Healthy]), "overturned");
        assert_eq!(after(&[Connecting, Healthy, Unreachable]), "overturned");
        assert_eq!(after(&[Connecting, Healthy, Connecting]), "overturned");
    }

    #[test]
    fn a_suspension_keeps_its_age_unless_it_has_been_lifted() {
        let after = |own: &[State]| succession(view(Suspended, Reason::Suspended), own);
        assert_eq!(after(&[Suspended]), "confirmed");
        assert_eq!(after(&[Connecting]), "overturned");
    }

    #[test]
    fn a_failing_cache_stays_degraded_until_this_replica_has_tried_it() {
        let after = |own: &[State]| succession(view(Degraded, Reason::CacheFailed), own);
        assert_eq!(after(&[Connecting, Healthy]), "awaited");
        assert_eq!(after(&[Connecting, Healthy, Degraded]), "confirmed");
        assert_eq!(after(&[Connecting, Unreachable]), "overturned");
    }
}
