//! Decides whether an object is to be tried again after an outage. The time is passed in.

use std::time::Duration;

use clusterhub_core::workload_cluster::Outage;
use jiff::Timestamp;

use super::object::{Failure, GitOpsObject, Remedy};

/// A call that began in an outage can fail this long after it.
const LATE_FAILURES: Duration = Duration::from_mins(2);
/// Argo CD remembers for 10 s that it could not reach a cluster, and fails each try meanwhile.
const REMEMBERED_FAILURE: Duration = Duration::from_secs(11);
/// For how long after a return an object is told that its dependencies are ready.
const DEPENDENTS_FOLLOW_FOR: Duration = Duration::from_mins(10);

/// A cluster's return.
pub struct Return<'a> {
    pub outage: Outage,
    /// The URL of the cluster's API server.
    pub server: Option<&'a str>,
    /// Whether the hub may have paused the controller, which then saw no change at all.
    pub was_paused: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    Wait(Duration),
    Request {
        remedy: Remedy,
        /// The new value of the object's mark.
        caught_up: Timestamp,
    },
}

pub fn after_return(object: &GitOpsObject, back: &Return, now: Timestamp) -> Step {
    if !object.is_automatic || object.is_busy {
        return Step::Nothing;
    }
    let end = back.outage.end;
    if object.caught_up < Some(end) {
        let has_missed_changes = back.was_paused && object.created <= end;
        let remedy = remedy_of(object, |failure| back.has_caused(failure))
            .or(has_missed_changes.then_some(Remedy::Ask));
        return request(remedy, end);
    }
    // One more try, if the first came before the controller could reach the cluster.
    let forgotten = end + REMEMBERED_FAILURE;
    let was_too_early = |failure: &Failure| failure.at <= forgotten && back.is_named_by(failure);
    let remedy = remedy_of(object, was_too_early).filter(|_| object.caught_up < Some(forgotten));
    match Duration::try_from(forgotten.duration_since(now)) {
        Ok(wait) if remedy.is_some() && !wait.is_zero() => Step::Wait(wait),
        _ => request(remedy, forgotten),
    }
}

/// Flux looks at an object's dependencies only every 30 s. `returned` is when the object's own
/// cluster last did.
pub fn after_dependencies(
    object: &GitOpsObject,
    awaited: &[&GitOpsObject],
    returned: Option<Timestamp>,
    now: Timestamp,
) -> Step {
    let caught_up = awaited.iter().map(|dependency| dependency.caught_up);
    let Some(end) = caught_up.chain([returned]).flatten().max() else {
        return Step::Nothing;
    };
    let is_due = object.is_automatic
        && !object.is_busy
        && object.caught_up < Some(end)
        && now.duration_since(end).unsigned_abs() < DEPENDENTS_FOLLOW_FOR
        && awaited.len() == object.awaited.len()
        && awaited.iter().all(|dependency| dependency.is_ready);
    request(is_due.then_some(Remedy::Ask), end)
}

fn remedy_of(object: &GitOpsObject, counts: impl Fn(&Failure) -> bool) -> Option<Remedy> {
    let failures = object.failures.iter().filter(|failure| counts(failure));
    failures.filter_map(|failure| failure.remedy).max()
}

fn request(remedy: Option<Remedy>, caught_up: Timestamp) -> Step {
    remedy.map_or(Step::Nothing, |remedy| Step::Request { remedy, caught_up })
}

impl Return<'_> {
    fn has_caused(&self, failure: &Failure) -> bool {
        let Outage { start, end } = self.outage;
        // A failure's time has no fraction of a second.
        let is_within = (start.as_second()..end.as_second()).contains(&failure.at.as_second());
        (is_within && failure.involves_the_cluster)
            || (failure.at <= end + LATE_FAILURES && self.is_named_by(failure))
    }

    /// Go quotes the URL of a request that got no answer, and not of one that was refused. The
    /// proxy names itself.
    fn is_named_by(&self, failure: &Failure) -> bool {
        let message = failure.message.to_ascii_lowercase();
        let quoted = |server: &str| message.contains(&format!("\"{}", server.to_ascii_lowercase()));
        message.contains("clusterhub: ") || self.server.is_some_and(quoted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_ANSWER: &str = r#"Get "https://Shop.invalid/api": unexpected EOF"#;
    const OTHER: &str = "timed out waiting for the condition";

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// From second 1000 to 2000.
    fn back() -> Return<'static> {
        Return {
            outage: Outage {
                start: at(1000),
                end: at(2000),
            },
            server: Some("https://shop.invalid"),
            was_paused: false,
        }
    }

    fn failure(second: i64, message: &str, remedy: Remedy) -> Failure {
        Failure {
            remedy: Some(remedy),
            involves_the_cluster: true,
            ..Failure::new(Some(at(second)), "Failed", message)
        }
    }

    fn failed(second: i64, message: &str) -> GitOpsObject {
        GitOpsObject {
            is_automatic: true,
            failures: vec![failure(second, message, Remedy::Ask)],
            ..GitOpsObject::default()
        }
    }

    fn asks(caught_up: i64) -> Step {
        request(Some(Remedy::Ask), at(caught_up))
    }

    #[test]
    fn a_failure_counts_if_it_fell_into_the_outage_or_names_the_server() {
        for (second, message, counts) in [
            (999, OTHER, false),
            (1000, OTHER, true),
            (1999, OTHER, true),
            (2001, OTHER, false),
            (990, NO_ANSWER, true),
            (2100, NO_ANSWER, true),
            (2200, NO_ANSWER, false),
            (990, r#"webhook: Post "https://hook.invalid/": EOF"#, false),
        ] {
            let step = after_return(&failed(second, message), &back(), at(2300));
            assert_eq!(step == asks(2000), counts, "{second} {message}");
        }
    }

    #[test]
    fn a_failure_before_any_call_to_the_cluster_is_left_alone() {
        let mut object = failed(1500, OTHER);
        object.failures[0].involves_the_cluster = false;
        assert_eq!(after_return(&object, &back(), at(2000)), Step::Nothing);
    }

    #[test]
    fn retries_that_were_used_up_before_the_outage_are_not_reset() {
        for (second, remedy) in [(500, Remedy::Ask), (1500, Remedy::Reset)] {
            let mut object = failed(1900, NO_ANSWER);
            object.failures.push(failure(second, OTHER, Remedy::Reset));
            let step = after_return(&object, &back(), at(2000));
            assert_eq!(step, request(Some(remedy), at(2000)));
        }
    }

    #[test]
    fn an_object_that_goes_on_failing_is_asked_twice_at_most() {
        for (message, expected) in [(OTHER, vec![2000]), (NO_ANSWER, vec![2000, 2011])] {
            let mut object = failed(1500, message);
            let mut asked = Vec::new();
            for second in 2000..3000 {
                if let Step::Request { caught_up, .. } = after_return(&object, &back(), at(second))
                {
                    asked.push(second);
                    object.caught_up = Some(caught_up);
                    object.failures[0].at = at(second);
                }
            }
            assert_eq!(asked, expected);
        }
    }

    #[test]
    fn after_a_pause_each_older_object_is_asked_though_nothing_has_failed() {
        let paused = Return {
            was_paused: true,
            ..back()
        };
        let mut object = failed(0, OTHER);
        object.failures.clear();
        assert_eq!(after_return(&object, &back(), at(2000)), Step::Nothing);
        assert_eq!(after_return(&object, &paused, at(2000)), asks(2000));
        object.created = at(2001);
        assert_eq!(after_return(&object, &paused, at(2002)), Step::Nothing);
    }

    #[test]
    fn a_dependent_follows_once_all_that_it_awaits_is_ready() {
        let mut object = failed(1500, OTHER);
        object.awaited = vec![cluster_tracker::ObjectKey::new("n", "a")];
        let mut dependency = GitOpsObject {
            caught_up: Some(at(2000)),
            ..GitOpsObject::default()
        };
        let step = |dependency: &GitOpsObject, now| {
            after_dependencies(&object, &[dependency], None, at(now))
        };
        assert_eq!(step(&dependency, 2001), Step::Nothing);
        dependency.is_ready = true;
        assert_eq!(step(&dependency, 2001), asks(2000));
        assert_eq!(step(&dependency, 9000), Step::Nothing);
        let missing = after_dependencies(&object, &[], Some(at(2000)), at(2001));
        assert_eq!(missing, Step::Nothing);
    }
}
