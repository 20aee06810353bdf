//! Clusters as text for a person.

use clusterhub_api::{Delivery, Maintenance, rest};
use clusterhub_core::text::length;
use jiff::Timestamp;

use crate::output::{Table, plain};

/// How many of the columns show without `-o wide`.
const NARROW_COLUMNS: usize = 8;
const COLUMNS: [&str; 13] = [
    "NAMESPACE",
    "NAME",
    "STATE",
    "REASON",
    "SINCE",
    "NODES",
    "VERSION",
    "PARKED",
    "PROBE",
    "CALLERS",
    "SERVER",
    "REPLICA",
    "MESSAGE",
];

/// The distance between a time and now, such as `3m12s`.
fn span(time: Timestamp) -> String {
    length(time.duration_since(Timestamp::now()).as_secs().abs())
}

fn moment(time: Timestamp) -> String {
    if time > Timestamp::now() {
        format!("{time:.0} (in {})", span(time))
    } else {
        format!("{time:.0} ({} ago)", span(time))
    }
}

pub fn has_unready_nodes(cluster: &rest::Cluster) -> bool {
    cluster.nodes.is_some_and(|nodes| nodes.ready < nodes.total)
}

fn reason(cluster: &rest::Cluster) -> String {
    let is_expected = cluster.expected_offline && cluster.state == "Unreachable";
    let note = if is_expected { " (expected)" } else { "" };
    format!("{}{note}", cluster.reason)
}

fn expectation(cluster: &rest::Cluster) -> Option<String> {
    let until = cluster
        .expected_offline_until
        .map_or("further notice".into(), moment);
    cluster.expected_offline.then(|| format!("until {until}"))
}

fn maintenance(cluster: &rest::Cluster) -> Option<String> {
    let Maintenance { until, note, .. } = cluster.maintenance.as_ref()?;
    Some(match note {
        Some(note) => format!("until {until}: {note}"),
        None => format!("until {until}"),
    })
}

fn nodes(cluster: &rest::Cluster) -> Option<String> {
    let nodes = cluster.nodes?;
    let warning = match (cluster.stale, has_unready_nodes(cluster)) {
        (true, _) => " (stale)",
        (false, true) => " (NotReady)",
        (false, false) => "",
    };
    Some(format!("{}/{}{warning}", nodes.ready, nodes.total))
}

pub fn cluster_table(wide: bool) -> Table {
    let shown = if wide { COLUMNS.len() } else { NARROW_COLUMNS };
    Table::new(&COLUMNS[..shown])
}

pub fn cluster_row(cluster: &rest::Cluster) -> Vec<String> {
    let cells = [
        Some(cluster.namespace.clone()),
        Some(cluster.name.clone()),
        Some(cluster.state.clone()),
        Some(reason(cluster)),
        Some(span(cluster.since)),
        nodes(cluster),
        cluster.kubernetes_version.clone(),
        Some(cluster.queue.parked.to_string()),
        round_trip(cluster),
        cluster.callers.as_ref().map(connected_callers),
        cluster.server.clone(),
        cluster.replica.clone(),
        Some(cluster.message.clone()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into())).into()
}

pub fn description(cluster: &rest::Cluster, nodes: &[rest::Node]) -> String {
    let mut text = fields(cluster);
    let conditions = cluster.conditions.iter();
    text += &section(
        ["CONDITION", "STATUS", "REASON", "MESSAGE"],
        conditions.map(condition_row),
    );
    let troubled = nodes
        .iter()
        .filter(|node| !node.ready || !node.pressures.is_empty());
    text += &section(
        ["NODE", "STATUS", "SINCE", "MESSAGE"],
        troubled.map(node_row),
    );
    text += &section(
        ["FAILING", "REASON", "LAST FAILED", "MESSAGE"],
        cluster.failing.iter().map(failing_row),
    );
    if let Some(more) = cluster.more_failing {
        text += &format!("and {more} more\n");
    }
    let sets = cluster.manifest_sets.iter();
    text += &section(
        ["MANIFEST SET", "STATE", "REVISION", "MESSAGE"],
        sets.map(delivery_row),
    );
    let caches = cluster.caches.iter().flatten();
    text += &section(
        ["CACHE", "STATE", "OBJECTS", "MESSAGE"],
        caches.map(cache_row),
    );
    let transitions = cluster.transitions.iter().flatten();
    text += &section(
        ["TRANSITION", "STATE", "REASON", "MESSAGE"],
        transitions.map(transition_row),
    );
    text
}

/// Lines of a name and a value.
#[derive(Default)]
struct Fields(String);

impl Fields {
    /// Adds no line for `None`.
    fn add(&mut self, name: &str, value: impl Into<Option<String>>) {
        if let Some(value) = value.into() {
            let label = format!("{name}:");
            self.0 += &format!("{label:<18}{}\n", plain(&value));
        }
    }
}

fn fields(cluster: &rest::Cluster) -> String {
    let probe = &cluster.probe;
    let mut fields = Fields::default();
    fields.add("Cluster", format!("{}/{}", cluster.namespace, cluster.name));
    if !cluster.labels.is_empty() {
        let pair = |(key, value)| format!("{key}={value}");
        let labels: Vec<String> = cluster.labels.iter().map(pair).collect();
        fields.add("Labels", labels.join(", "));
    }
    fields.add("Name in Argo CD", cluster.argocd_name.clone());
    fields.add("State", format!("{} ({})", cluster.state, cluster.reason));
    fields.add("Since", moment(cluster.since));
    fields.add("Message", cluster.message.clone());
    fields.add("Expected offline", expectation(cluster));
    fields.add("Maintenance", maintenance(cluster));
    fields.add("Link profile", cluster.link_profile.clone());
    fields.add("Server", cluster.server.clone());
    if !cluster.twins.is_empty() {
        fields.add("Twins", cluster.twins.join(", "));
    }
    fields.add("Version", cluster.kubernetes_version.clone());
    fields.add("Last good probe", probe.last_success.map(moment));
    fields.add("Round trip", round_trip(cluster));
    if probe.consecutive_failures > 0 {
        fields.add("Failures", probe.consecutive_failures.to_string());
    }
    fields.add("Next probe", probe.next_attempt.map(moment));
    fields.add("Credentials end", cluster.credentials_expire_at.map(moment));
    fields.add("Nodes ready", nodes(cluster));
    fields.add("Machines", machines(cluster));
    fields.add("Work", work(cluster));
    fields.add("Proxy callers", cluster.callers.as_ref().map(callers));
    fields.add("Replica", cluster.replica.clone());
    fields.0
}

fn round_trip(cluster: &rest::Cluster) -> Option<String> {
    Some(format!("{}ms", cluster.probe.round_trip_millis?))
}

fn machines(cluster: &rest::Cluster) -> Option<String> {
    let count = cluster.machines?;
    Some(format!(
        "{}/{} ready, {} pending, {} lost their node, {} unhealthy, {} unknown",
        count.ready, count.total, count.pending, count.node_lost, count.unhealthy, count.unknown
    ))
}

fn work(cluster: &rest::Cluster) -> String {
    let queue = &cluster.queue;
    format!(
        "{} ready, {} running, {} parked",
        queue.ready, queue.running, queue.parked
    )
}

fn connected_callers(callers: &rest::Callers) -> String {
    let note = match callers {
        rest::Callers { refusing: true, .. } => " (refusing)",
        _ if !callers.missing_replicas.is_empty() => " (incomplete)",
        _ => "",
    };
    format!("{}{note}", callers.streams)
}

fn callers(callers: &rest::Callers) -> String {
    let mut text = format!(
        "{} connected, {} released, {} refused",
        callers.streams, callers.released, callers.refused
    );
    if callers.refusing {
        text += "; refusing now";
    }
    if !callers.missing_replicas.is_empty() {
        text += &format!("; no answer from {}", callers.missing_replicas.join(", "));
    }
    text
}

type Row = [String; 4];

/// A table after an empty line, or nothing if there are no rows.
fn section(header: [&'static str; 4], rows: impl Iterator<Item = Row>) -> String {
    let rows: Vec<Vec<String>> = rows.map(Vec::from).collect();
    if rows.is_empty() {
        return String::new();
    }
    format!("\n{}", Table::new(&header).render(rows))
}

fn condition_row(row: &rest::Condition) -> Row {
    [&row.r#type, &row.status, &row.reason, &row.message].map(String::clone)
}

fn node_row(node: &rest::Node) -> Row {
    let readiness = if node.ready { "Ready" } else { "NotReady" };
    let status = [&[readiness.to_owned()], &node.pressures[..]]
        .concat()
        .join(",");
    let since = node.since.map_or("-".into(), span);
    let why: Vec<&str> = node
        .reason
        .iter()
        .chain(&node.message)
        .map(String::as_str)
        .collect();
    [node.name.clone(), status, since, why.join(": ")]
}

fn failing_row(row: &rest::FailingObject) -> Row {
    let object = format!("{} {}/{}", row.kind, row.namespace, row.name);
    let when = row.at.map_or("-".into(), |at| format!("{} ago", span(at)));
    [object, row.reason.clone(), when, row.message.clone()]
}

fn delivery_row(row: &Delivery) -> Row {
    [&row.name, &row.state, &row.revision, &row.message].map(String::clone)
}

fn cache_row(row: &rest::Cache) -> Row {
    let objects = row.objects.to_string();
    let message = row.message.clone().unwrap_or_default();
    [row.resource.clone(), row.state.clone(), objects, message]
}

fn transition_row(row: &rest::Transition) -> Row {
    let when = format!("{} ago", span(row.at));
    [&when, &row.state, &row.reason, &row.message].map(String::clone)
}
