//! `clusterhub outages`: which clusters were down, for how long, and why.

use clap::{Args, ValueEnum};
use clusterhub_api::rest;
use clusterhub_core::{kubernetes::selector, text::length};
use jiff::Timestamp;
use kube::core::Selector;

use crate::{
    output::{Format, Table, print, print_csv, print_data},
    remote::{HubFlags, Remote, with_query},
    target::Found,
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
        if self.by.is_none() && self.output != Output::Table {
            return print_every_cluster(&self.fetch_fleet(&remote).await?, self.output);
        }
        let mut parameters = self.filters();
        parameters.extend([
            ("since", Some(self.since.clone())),
            ("until", self.until.clone()),
            ("by", self.by.clone()),
        ]);
        let report = remote
            .get(&with_query("/api/v1/report", &parameters))
            .await?;
        match &self.by {
            Some(label) => print_groups(&report, label, self.output),
            None => print_report(&report),
        }
    }

    fn filters(&self) -> Vec<(&'static str, Option<String>)> {
        let selector = self.selector.as_ref().map(Selector::to_string);
        vec![
            ("namespace", self.namespace.clone()),
            ("labelSelector", selector),
        ]
    }

    async fn fetch_fleet(&self, remote: &Remote) -> anyhow::Result<rest::AvailabilityList> {
        let page = async |since: String, until: Option<String>, token: Option<String>| {
            let mut parameters = self.filters();
            parameters.extend([
                ("since", Some(since)),
                ("until", until),
                ("limit", Some(PAGE.to_string())),
                ("continue", token),
            ]);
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

fn print_every_cluster(fleet: &rest::AvailabilityList, output: Output) -> anyhow::Result<()> {
    if output == Output::Json {
        return print_data(fleet, Format::Json);
    }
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
        "availablePercent",
        "labels",
    ];
    print_csv(&header, &fleet.items)
}

fn print_report(report: &rest::Report) -> anyhow::Result<()> {
    let rest::Group {
        affected,
        clusters,
        planned,
        ..
    } = report.total;
    let period = range(report.since, report.until);
    print(&format!(
        "{affected} of {clusters} clusters had outages {period}.\n"
    ))?;
    if planned > 0 {
        print(&format!("{planned} more went offline only as planned.\n"))?;
    }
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
    print(&Table::new(&header).render(report.items.iter().map(cluster_row).collect()))?;
    if report.briefly_unobserved > 0 {
        print(&format!(
            "Of the other clusters, {} went unobserved for up to {}.\n",
            report.briefly_unobserved,
            length(report.briefly_unobserved_seconds)
        ))?;
    }
    print_widening(report)
}

fn cluster_row(cluster: &rest::Availability) -> Vec<String> {
    let reasons = Vec::from_iter(cluster.reason.iter().chain(&cluster.other_reasons).cloned());
    let note = if cluster.ongoing { " (ongoing)" } else { "" };
    vec![
        cluster.namespace.clone(),
        cluster.name.clone(),
        cluster.outages.to_string(),
        unless_zero(cluster.down_seconds),
        unless_zero(cluster.expected_seconds),
        unless_zero(cluster.unobserved_seconds),
        percent(cluster.available_percent),
        reasons.join(", ") + note,
    ]
}

fn print_widening(report: &rest::Report) -> anyhow::Result<()> {
    let Some(widened) = &report.widened else {
        return Ok(());
    };
    print(&format!(
        "Old detail has been merged for {} of them. Their figures are at most {}.\n",
        widened.clusters,
        range(widened.since, widened.until)
    ))
}

fn print_groups(report: &rest::Report, label: &str, output: Output) -> anyhow::Result<()> {
    match output {
        Output::Json => {
            let answer = serde_json::json!({
                "label": label,
                "since": report.since,
                "until": report.until,
                "items": report.groups,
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
                "availablePercent",
            ];
            print_csv(&header, &report.groups)
        }
        Output::Table => {
            print(&format!(
                "Outages {}, added up over the clusters.\n",
                range(report.since, report.until)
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
            print(&Table::new(&header).render(report.groups.iter().map(group_row).collect()))?;
            print_widening(report)
        }
    }
}

fn group_row(group: &rest::Group) -> Vec<String> {
    vec![
        group.value.clone(),
        format!("{}/{}", group.affected, group.clusters),
        group.outages.to_string(),
        unless_zero(group.down_seconds),
        unless_zero(group.expected_seconds),
        unless_zero(group.unobserved_seconds),
        percent(group.available_percent),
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

fn percent(percent: Option<f64>) -> String {
    percent.map_or("-".into(), |percent| format!("{percent:.2}%"))
}
