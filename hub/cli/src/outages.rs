//! `clusterhub outages`: which clusters were down, for how long, and why.

use std::collections::BTreeMap;

use clap::{Args, ValueEnum};
use clusterhub_api::rest;
use clusterhub_core::kubernetes::selector;
use jiff::Timestamp;
use kube::core::Selector;
use serde::Serialize;

use crate::{
    output::{Format, Table, print, print_csv, print_data},
    remote::{HubFlags, Remote, with_query},
    target::Found,
    views::length,
};

const PAGE: usize = 1000;

#[derive(Args)]
pub struct Outages {
    /// List each outage of this cluster, given as NAME or NAMESPACE/NAME
    cluster: Option<String>,
    /// From when: a time ago such as 12h, a UTC date, or an RFC 3339 time
    #[arg(long, value_name = "TIME", default_value = "24h")]
    since: String,
    /// Until when, in the same forms; by default now
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Only this namespace
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// Only clusters with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = selector::parse, conflicts_with = "cluster")]
    selector: Option<Selector>,
    /// Add the clusters up by this label
    #[arg(long, value_name = "LABEL", conflicts_with = "cluster")]
    by: Option<String>,
    /// The form of the output
    #[arg(
        long,
        short,
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    output: Output,
    #[command(flatten)]
    connection: HubFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Output {
    Table,
    Json,
    Csv,
}

/// The clusters that have one value of a label.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    value: String,
    clusters: usize,
    /// Those that were down outside planned downtime.
    affected: usize,
    up_seconds: i64,
    down_seconds: i64,
    expected_seconds: i64,
    unobserved_seconds: i64,
    outages: u32,
}

impl Outages {
    pub async fn run(&self) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        if let Some(name) = &self.cluster {
            let found = Found::by_name(&remote, name, self.namespace.as_deref()).await?;
            let range = [
                ("since", Some(self.since.clone())),
                ("until", self.until.clone()),
            ];
            let list = remote
                .get(&with_query(&format!("{}/outages", found.path), &range))
                .await?;
            return print_outages(&list, self.output);
        }
        let fleet = self.fetch_fleet(&remote).await?;
        match &self.by {
            Some(label) => print_groups(&fleet, label, self.output),
            None => print_fleet(&fleet, self.output),
        }
    }

    async fn fetch_fleet(&self, remote: &Remote) -> anyhow::Result<rest::AvailabilityList> {
        let page = async |since: String, until: Option<String>, token: Option<String>| {
            let parameters = [
                ("since", Some(since)),
                ("until", until),
                ("namespace", self.namespace.clone()),
                (
                    "labelSelector",
                    self.selector.as_ref().map(Selector::to_string),
                ),
                ("limit", Some(PAGE.to_string())),
                ("continue", token),
            ];
            remote
                .get::<rest::AvailabilityList>(&with_query("/api/v1/availability", &parameters))
                .await
        };
        let mut fleet = page(self.since.clone(), self.until.clone(), None).await?;
        while let Some(token) = fleet.r#continue.take() {
            let next = page(
                fleet.since.to_string(),
                Some(fleet.until.to_string()),
                Some(token),
            )
            .await?;
            fleet.items.extend(next.items);
            fleet.r#continue = next.r#continue;
        }
        Ok(fleet)
    }
}

fn print_outages(list: &rest::OutageList, output: Output) -> anyhow::Result<()> {
    match output {
        Output::Json => print_data(list, Format::Json),
        Output::Csv => {
            let header = [
                "start",
                "end",
                "downSeconds",
                "expectedSeconds",
                "expected",
                "merged",
                "reason",
                "message",
            ];
            print_csv(&header, &list.items)
        }
        Output::Table => {
            let mut table = Table::new(&["START", "END", "DOWN", "EXPECTED", "REASON", "MESSAGE"]);
            let count = if list.items.is_empty() {
                "No outages"
            } else {
                "Outages"
            };
            print(&format!("{count} {}.\n", range(list.since, list.until)))?;
            print(&table.render(list.items.iter().map(outage_row).collect()))
        }
    }
}

fn outage_row(outage: &rest::Outage) -> Vec<String> {
    let merged = |count| format!("merged detail; {count} outages began in this time");
    vec![
        outage.start.to_string(),
        outage.end.map_or("ongoing".into(), |end| end.to_string()),
        unless_zero(outage.down_seconds),
        unless_zero(outage.expected_seconds),
        outage.reason.clone(),
        outage.merged.map_or(outage.message.clone(), merged),
    ]
}

fn print_fleet(fleet: &rest::AvailabilityList, output: Output) -> anyhow::Result<()> {
    match output {
        Output::Json => return print_data(fleet, Format::Json),
        Output::Csv => {
            let header = [
                "namespace",
                "name",
                "since",
                "until",
                "upSeconds",
                "downSeconds",
                "expectedSeconds",
                "unobservedSeconds",
                "outages",
                "reason",
            ];
            return print_csv(&header, &fleet.items);
        }
        Output::Table => {}
    }
    let (mut affected, spared): (Vec<_>, Vec<_>) =
        fleet.items.iter().partition(|cluster| cluster.outages > 0);
    affected.sort_by_key(|cluster| (-cluster.down_seconds, -cluster.expected_seconds));
    let total = fleet.items.len();
    print(&format!(
        "{} of {total} clusters had outages {}.\n",
        affected.len(),
        range(fleet.since, fleet.until)
    ))?;
    let header = [
        "NAMESPACE",
        "NAME",
        "OUTAGES",
        "DOWN",
        "EXPECTED",
        "UNOBSERVED",
        "AVAILABLE",
        "REASON",
    ];
    print(&Table::new(&header).render(affected.into_iter().map(cluster_row).collect()))?;
    let unobserved = spared.iter().map(|cluster| cluster.unobserved_seconds);
    let unobserved: Vec<i64> = unobserved.filter(|seconds| *seconds > 0).collect();
    if let Some(longest) = unobserved.iter().max() {
        print(&format!(
            "Of the other clusters, {} went unobserved for up to {}.\n",
            unobserved.len(),
            length(*longest)
        ))?;
    }
    print_rounding(fleet)
}

fn cluster_row(cluster: &rest::Availability) -> Vec<String> {
    vec![
        cluster.namespace.clone(),
        cluster.name.clone(),
        cluster.outages.to_string(),
        unless_zero(cluster.down_seconds),
        unless_zero(cluster.expected_seconds),
        unless_zero(cluster.unobserved_seconds),
        availability(cluster.up_seconds, cluster.down_seconds),
        cluster.reason.clone().unwrap_or_default(),
    ]
}

fn print_rounding(fleet: &rest::AvailabilityList) -> anyhow::Result<()> {
    let is_rounded = |cluster: &&rest::Availability| {
        cluster.since != fleet.since || cluster.until != fleet.until
    };
    let rounded: Vec<_> = fleet.items.iter().filter(is_rounded).collect();
    let since = rounded.iter().map(|cluster| cluster.since).min();
    let until = rounded.iter().map(|cluster| cluster.until).max();
    let Some((since, until)) = since.zip(until) else {
        return Ok(());
    };
    print(&format!(
        "Old detail has been merged for {} of them. Their figures are at most {}.\n",
        rounded.len(),
        range(since, until)
    ))
}

fn print_groups(fleet: &rest::AvailabilityList, label: &str, output: Output) -> anyhow::Result<()> {
    let mut by_value = BTreeMap::<&str, Group>::new();
    for cluster in &fleet.items {
        let value = cluster.labels.get(label).map_or("(none)", String::as_str);
        let group = by_value.entry(value).or_insert_with(|| Group {
            value: value.into(),
            ..Group::default()
        });
        group.clusters += 1;
        group.affected += usize::from(cluster.down_seconds > 0);
        group.up_seconds += cluster.up_seconds;
        group.down_seconds += cluster.down_seconds;
        group.expected_seconds += cluster.expected_seconds;
        group.unobserved_seconds += cluster.unobserved_seconds;
        group.outages += cluster.outages;
    }
    let mut groups: Vec<Group> = by_value.into_values().collect();
    groups.sort_by_key(|group| -group.down_seconds);
    match output {
        Output::Json => {
            let answer = serde_json::json!({
                "label": label,
                "since": fleet.since,
                "until": fleet.until,
                "items": groups,
            });
            print_data(&answer, Format::Json)
        }
        Output::Csv => {
            let header = [
                "value",
                "clusters",
                "affected",
                "upSeconds",
                "downSeconds",
                "expectedSeconds",
                "unobservedSeconds",
                "outages",
            ];
            print_csv(&header, &groups)
        }
        Output::Table => {
            print(&format!(
                "Outages {}, added up over the clusters.\n",
                range(fleet.since, fleet.until)
            ))?;
            let header = [
                "VALUE",
                "AFFECTED",
                "OUTAGES",
                "DOWN",
                "EXPECTED",
                "UNOBSERVED",
                "AVAILABLE",
            ];
            print(&Table::new(&header).render(groups.iter().map(group_row).collect()))?;
            print_rounding(fleet)
        }
    }
}

fn group_row(group: &Group) -> Vec<String> {
    vec![
        group.value.clone(),
        format!("{}/{}", group.affected, group.clusters),
        group.outages.to_string(),
        unless_zero(group.down_seconds),
        unless_zero(group.expected_seconds),
        unless_zero(group.unobserved_seconds),
        availability(group.up_seconds, group.down_seconds),
    ]
}

fn range(since: Timestamp, until: Timestamp) -> String {
    format!("from {since} to {until}")
}

fn unless_zero(seconds: i64) -> String {
    if seconds == 0 {
        "-".into()
    } else {
        length(seconds)
    }
}

/// The share of the observed time outside planned downtime in which a cluster was up. Rounded down,
/// so that any outage shows.
fn availability(up: i64, down: i64) -> String {
    match (up * 10_000).checked_div(up + down) {
        Some(hundredths) => format!("{}.{:02}%", hundredths / 100, hundredths % 100),
        None => "-".into(),
    }
}
