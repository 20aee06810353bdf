//! The body of a message. No I/O.
//!
//! Chat services read `text` as markup. So it holds no message that a cluster has sent, and names and
//! labels are reduced to characters that can neither mention anyone nor make a link.

use std::{cmp::Reverse, collections::BTreeMap};

use clusterhub_core::{
    fleet::{excuses::OwnFault, view::ClusterView},
    text::{length, some_of},
};
use serde_json::{Value, json};

use crate::{plan::News, record::Trouble};

/// How many clusters a message lists.
const MAX_LISTED: usize = 500;
const MAX_WORD_CHARS: usize = 100;

/// A label's key and value.
pub type Label<'a> = (&'a String, &'a String);

/// The labels that all of several clusters have.
pub fn common_labels(views: &[ClusterView]) -> Vec<Label<'_>> {
    let [first, others @ ..] = views else {
        return Vec::new();
    };
    let is_common = |(key, value): &Label| {
        !others.is_empty()
            && others
                .iter()
                .all(|view| view.labels.get(*key) == Some(value))
    };
    first.labels.iter().filter(is_common).collect()
}

/// `shared` is a label that they all have, and how many of the fleet have it.
pub fn of_clusters(news: News, views: &[ClusterView], shared: Option<(Label, usize)>) -> Value {
    let names = Vec::from_iter(views.iter().map(|view| as_word(&view.id.to_string())));
    let (subject, verb) = match &names[..] {
        [only] => (only.clone(), "is"),
        _ => (format!("{} clusters", names.len()), "are"),
    };
    let mut text = match news {
        News::Returned => format!("{subject} {verb} back"),
        News::Began(Trouble::HubFault) => {
            format!("The hub cannot observe {subject}, by a fault of its own")
        }
        News::Began(Trouble::Unreachable) => {
            format!("{subject} {verb} unreachable: {}", reasons(views))
        }
        News::Began(Trouble::Invalid) => format!("{subject} {verb} invalid: {}", reasons(views)),
        News::Began(Trouble::Degraded) => format!("{subject} {verb} degraded: {}", reasons(views)),
    };
    if let Some(((key, value), total)) = shared {
        text += &format!(
            " ({}={}: {} of {total})",
            as_word(key),
            as_word(value),
            views.len()
        );
    } else if names.len() > 1 {
        text += &format!(
            " ({})",
            some_of(&Vec::from_iter(names.iter().map(String::as_str)))
        );
    }
    let listed = views.iter().take(MAX_LISTED).map(|view| {
        json!({
            "namespace": view.id.namespace(),
            "name": view.id.name(),
            "state": view.state.as_str(),
            "reason": view.reason.as_str(),
            "since": format!("{:.0}", view.since),
        })
    });
    json!({"text": text, "clusters": Vec::from_iter(listed)})
}

pub fn of_own_fault(replica: &str, fault: &OwnFault) -> Value {
    let replica = as_word(replica);
    let evidence = as_text(&fault.evidence);
    let text = match fault.ended {
        None => format!("The hub's replica {replica} cannot observe its clusters: {evidence}"),
        Some(ended) => format!(
            "The hub's replica {replica} observes its clusters again, after {} in which {evidence}",
            length(ended.duration_since(fault.noticed).as_secs())
        ),
    };
    json!({"text": text, "clusters": []})
}

/// Such as `ConnectTimeout`, or `8 ConnectTimeout, 4 DnsFailed`.
fn reasons(views: &[ClusterView]) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for view in views {
        *counts.entry(as_word(view.reason.as_str())).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    if let [(only, _)] = &counts[..] {
        return only.clone();
    }
    let parts = Vec::from_iter(
        counts
            .iter()
            .map(|(reason, count)| format!("{count} {reason}")),
    );
    some_of(&Vec::from_iter(parts.iter().map(String::as_str)))
}

fn as_word(text: &str) -> String {
    as_text(&text.chars().take(MAX_WORD_CHARS).collect::<String>()).replace(' ', "_")
}

fn as_text(text: &str) -> String {
    let mut safe = String::new();
    for letter in text.chars() {
        match letter {
            // A chat service makes a link of anything that looks like a host name.
            '.' => safe += "[.]",
            '-' | '/' | ',' | ' ' => safe.push(letter),
            _ if letter.is_alphanumeric() => safe.push(letter),
            _ => safe.push('_'),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use cluster_tracker::{ClusterId, Reason};
    use clusterhub_core::{fleet::view::StateReason, kubernetes::Labels};

    use super::*;

    const DOWN: News = News::Began(Trouble::Unreachable);

    fn view(name: &str, reason: Reason) -> ClusterView {
        let labels = Labels::from([
            ("region".into(), "north".into()),
            ("name".into(), name.into()),
        ]);
        ClusterView {
            reason: StateReason::Known(reason),
            ..ClusterView::of_removed(&ClusterId::new("edge", name), &labels)
        }
    }

    #[test]
    fn a_message_names_what_its_clusters_share() {
        let views = [view("a", Reason::DnsFailed), view("b", Reason::DnsFailed)];
        let [label] = common_labels(&views)[..] else {
            panic!("only the region is common")
        };
        assert_eq!(
            of_clusters(DOWN, &views, Some((label, 3)))["text"],
            "2 clusters are unreachable: DnsFailed (region=north: 2 of 3)"
        );
        let views = [view("a", Reason::DnsFailed), view("b", Reason::NotReady)];
        assert_eq!(
            of_clusters(DOWN, &views, None)["text"],
            "2 clusters are unreachable: 1 DnsFailed, 1 NotReady (edge/a, edge/b)"
        );
    }

    #[test]
    fn a_name_can_neither_mention_anyone_nor_make_a_link() {
        let name = "<!here> @all [a](https://b.test)\n#c";
        let body = of_clusters(News::Returned, &[view(name, Reason::Ready)], None);
        assert_eq!(
            body["text"],
            "edge/__here___all__a__https_//b[.]test___c is back"
        );
    }
}
