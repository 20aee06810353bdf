//! Clusters as text for a person.

use clusterhub_api::rest;
use jiff::Timestamp;

use super::output::{Table, plain};

const COLUMNS: [&str; 12] = [
    "NAMESPACE",
    "NAME",
    "STATE",
    "REASON",
    "SINCE",
    "NODES",
    "VERSION",
    "PARKED",
    "PROBE",
    "SERVER",
    "REPLICA",
    "MESSAGE",
];

/// The distance between a time and now, such as `3m12s`.
fn span(time: Timestamp) -> String {
    match time.duration_since(Timestamp::now()).as_secs().abs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d", seconds / 86_400),
    }
}

fn moment(time: Timestamp) -> String {
    if time > Timestamp::now() {
        format!("{time:.0} (in {})", span(time))
    } else {
        format!("{time:.0} ({} ago)", span(time))
    }
}

fn nodes(cluster: &rest::Cluster) -> Option<String> {
    cluster.nodes.map(|nodes| {
        format!(
            "{}/{}{}",
            nodes.ready,
            nodes.total,
            if cluster.stale { " (stale)" } else { "" }
        )
    })
}

pub fn cluster_table(wide: bool) -> Table {
    Table::new(&COLUMNS[..if wide { COLUMNS.len() } else { 8 }])
}

pub fn cluster_row(cluster: &rest::Cluster) -> Vec<String> {
    let cells = [
        Some(cluster.namespace.clone()),
        Some(cluster.name.clone()),
        Some(cluster.state.clone()),
        Some(cluster.reason.clone()),
        Some(span(cluster.since)),
        nodes(cluster),
        cluster.kubernetes_version.clone(),
        Some(cluster.queue.parked.to_string()),
        cluster
            .probe
            .round_trip_millis
            .map(|millis| format!("{millis}ms")),
        cluster.server.clone(),
        cluster.replica.clone(),
        Some(cluster.message.clone()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into()
}

pub fn description(cluster: &rest::Cluster) -> String {
    let probe = &cluster.probe;
    let queue = &cluster.queue;
    let labels: Vec<String> = cluster
        .labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let machines = cluster.machines.map(|of| {
        format!(
            "{}/{} ready, {} pending, {} lost their node, {} unhealthy, {} unknown",
            of.ready, of.total, of.pending, of.node_lost, of.unhealthy, of.unknown
        )
    });
    let facts = [
        (
            "Cluster",
            Some(format!("{}/{}", cluster.namespace, cluster.name)),
        ),
        (
            "Labels",
            Some(labels.join(", ")).filter(|labels| !labels.is_empty()),
        ),
        (
            "State",
            Some(format!("{} ({})", cluster.state, cluster.reason)),
        ),
        ("Since", Some(moment(cluster.since))),
        ("Message", Some(cluster.message.clone())),
        ("Server", cluster.server.clone()),
        ("Version", cluster.kubernetes_version.clone()),
        ("Last good probe", probe.last_success.map(moment)),
        (
            "Round trip",
            probe.round_trip_millis.map(|millis| format!("{millis}ms")),
        ),
        (
            "Failures",
            (probe.consecutive_failures > 0).then(|| probe.consecutive_failures.to_string()),
        ),
        ("Next probe", probe.next_attempt.map(moment)),
        ("Credentials end", cluster.credentials_expire_at.map(moment)),
        ("Nodes ready", nodes(cluster)),
        ("Machines", machines),
        (
            "Work",
            Some(format!(
                "{} ready, {} running, {} parked",
                queue.ready, queue.running, queue.parked
            )),
        ),
        ("Replica", cluster.replica.clone()),
    ];
    let line = |(name, value): (&str, Option<String>)| {
        Some(format!("{:<18}{}\n", format!("{name}:"), plain(&value?)))
    };
    let mut text: String = facts.into_iter().filter_map(line).collect();
    let mut section = |header: &[&'static str], rows: Vec<Vec<String>>| {
        if !rows.is_empty() {
            text += &format!("\n{}", Table::new(header).render(rows));
        }
    };
    let cells = |cells: &[&str]| {
        cells
            .iter()
            .map(|cell| (*cell).to_owned())
            .collect::<Vec<_>>()
    };
    let conditions = cluster
        .conditions
        .iter()
        .map(|one| cells(&[&one.r#type, &one.status, &one.reason, &one.message]));
    section(
        &["CONDITION", "STATUS", "REASON", "MESSAGE"],
        conditions.collect(),
    );
    let sets = cluster
        .manifest_sets
        .iter()
        .map(|one| cells(&[&one.name, &one.state, &one.revision, &one.message]));
    section(
        &["MANIFEST SET", "STATE", "REVISION", "MESSAGE"],
        sets.collect(),
    );
    let cache = |one: &rest::Cache| {
        cells(&[
            &one.resource,
            &one.state,
            &one.objects.to_string(),
            one.message.as_deref().unwrap_or_default(),
        ])
    };
    section(
        &["CACHE", "STATE", "OBJECTS", "MESSAGE"],
        cluster.caches.iter().flatten().map(cache).collect(),
    );
    let step = |one: &rest::Transition| {
        cells(&[
            &format!("{} ago", span(one.at)),
            &one.state,
            &one.reason,
            &one.message,
        ])
    };
    section(
        &["TRANSITION", "STATE", "REASON", "MESSAGE"],
        cluster.transitions.iter().flatten().map(step).collect(),
    );
    text
}
