//! Which settings and planned downtime a cluster gets: from its spec, else its profile, else the
//! flags. No I/O.

use std::time::Duration;

use cluster_tracker::Settings;
use clusterhub_api::{HealthTimings, Limits};

use super::{
    downtime::Schedule,
    link_profile::{LinkProfile, TIME_ZONE},
    windows::{self, OfflineSpan},
};
use crate::{config::durations, workload_cluster::WorkloadCluster};

/// The shortest interval that a WorkloadCluster may set, unless the hub's own flags are shorter.
/// Probes, pings and redials cost the hub, and not whoever asks for them.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// What one cluster asks for in place of the hub's flags.
#[derive(Default)]
pub struct Overrides {
    pub limits: Limits,
    pub health: HealthTimings,
    /// The LinkProfile that supplies the values which the cluster's spec lacks.
    pub profile: Option<ProfileValues>,
    /// One sentence for each part of its planned downtime that cannot be used.
    pub schedule_problems: Vec<String>,
}

pub struct ProfileValues {
    name: String,
    limits: Limits,
    health: HealthTimings,
}

pub struct Resolved {
    pub settings: Settings,
    /// One sentence for each override that cannot be used. The default applies in its place.
    pub problems: Vec<String>,
}

/// What a WorkloadCluster and its profile ask for.
pub fn declared(cluster: &WorkloadCluster, profile: Option<&LinkProfile>) -> (Overrides, Schedule) {
    let mut schedule_problems = Vec::new();
    let schedule = Schedule {
        profile: profile.map(|profile| profile.metadata.name.clone()),
        windows: read_windows(cluster, profile, &mut schedule_problems),
        maintenance: cluster.spec.maintenance.clone(),
    };
    if let Some(maintenance) = &schedule.maintenance
        && let Err(error) = maintenance.until.parse::<jiff::Timestamp>()
    {
        schedule_problems.push(format!("spec.maintenance.until: {error}"));
    }
    let overrides = Overrides {
        limits: cluster.spec.limits.clone().unwrap_or_default(),
        health: cluster.spec.health.clone().unwrap_or_default(),
        profile: profile.map(|profile| ProfileValues {
            name: profile.metadata.name.clone(),
            limits: profile.spec.limits.clone().unwrap_or_default(),
            health: profile.spec.health.clone().unwrap_or_default(),
        }),
        schedule_problems,
    };
    (overrides, schedule)
}

fn read_windows(
    cluster: &WorkloadCluster,
    profile: Option<&LinkProfile>,
    problems: &mut Vec<String>,
) -> Vec<OfflineSpan> {
    let own_zone = cluster.metadata.annotation(TIME_ZONE).map(windows::zone);
    let own_zone = own_zone.transpose().unwrap_or_else(|problem| {
        problems.push(format!("the annotation {TIME_ZONE}: {problem}"));
        None
    });
    let Some(profile) = profile else {
        return Vec::new();
    };
    let name = &profile.metadata.name;
    let mut usable = Vec::new();
    for (index, window) in profile.spec.expected_offline.iter().enumerate() {
        match OfflineSpan::read(window, own_zone.as_ref()) {
            Ok(window) => usable.push(window),
            Err(problem) => {
                problems.push(format!(
                    "LinkProfile {name}: spec.expectedOffline[{index}].{problem}"
                ));
            }
        }
    }
    usable
}

pub fn resolve(flags: &Settings, overrides: &Overrides) -> Resolved {
    let Some(profile) = &overrides.profile else {
        return apply(flags, flags, &overrides.limits, &overrides.health);
    };
    let shared = apply(flags, flags, &profile.limits, &profile.health);
    let mut own = apply(
        flags,
        &shared.settings,
        &overrides.limits,
        &overrides.health,
    );
    for problem in shared.problems {
        own.problems
            .push(format!("LinkProfile {}: {problem}", profile.name));
    }
    own
}

/// `defaults` apply where nothing is given.
fn apply(
    flags: &Settings,
    defaults: &Settings,
    limits: &Limits,
    health: &HealthTimings,
) -> Resolved {
    let mut settings = defaults.clone();
    settings.qps = limits.qps.unwrap_or(defaults.qps);
    settings.burst = limits.burst.unwrap_or(defaults.burst);
    settings.concurrency = limits.concurrency.unwrap_or(defaults.concurrency);
    settings.failure_threshold = health
        .failure_threshold
        .unwrap_or(defaults.failure_threshold);

    let timeouts = [
        (
            "spec.limits.connectTimeout",
            &limits.connect_timeout,
            &mut settings.connect_timeout,
        ),
        (
            "spec.limits.requestTimeout",
            &limits.request_timeout,
            &mut settings.request_timeout,
        ),
        (
            "spec.health.probeTimeout",
            &health.probe_timeout,
            &mut settings.probe_timeout,
        ),
        (
            "spec.health.keepaliveTimeout",
            &health.keepalive_timeout,
            &mut settings.keepalive_timeout,
        ),
    ];
    let paces = [
        (
            "spec.health.probeInterval",
            &health.probe_interval,
            &mut settings.probe_interval,
            flags.probe_interval,
        ),
        (
            "spec.health.keepaliveInterval",
            &health.keepalive_interval,
            &mut settings.keepalive_interval,
            flags.keepalive_interval,
        ),
        (
            "spec.health.backoffMax",
            &health.backoff_max,
            &mut settings.backoff_max,
            flags.backoff_max,
        ),
    ];
    let mut problems = Vec::new();
    for (field, given, setting) in timeouts {
        if let Some(timeout) = read(field, given.as_deref(), &mut problems) {
            *setting = timeout;
        }
    }
    for (field, given, setting, flag) in paces {
        if let Some(interval) = read(field, given.as_deref(), &mut problems) {
            let floor = SHORTEST_INTERVAL.min(flag);
            *setting = interval.max(floor);
        }
    }
    Resolved { settings, problems }
}

fn read(field: &str, given: Option<&str>, problems: &mut Vec<String>) -> Option<Duration> {
    match durations::from_field(field, given?) {
        Ok(duration) => Some(duration),
        Err(problem) => {
            problems.push(problem);
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn resolved(defaults: &Settings, limits: Value, health: Value) -> Resolved {
        let overrides = Overrides {
            limits: serde_json::from_value(limits).unwrap(),
            health: serde_json::from_value(health).unwrap(),
            ..Overrides::default()
        };
        resolve(defaults, &overrides)
    }

    #[test]
    fn each_override_replaces_its_own_default_and_no_other() {
        let limits = json!({
            "qps": 0.5,
            "burst": 2,
            "concurrency": 3,
            "connectTimeout": "1m30s",
            "requestTimeout": "41s",
        });
        let health = json!({
            "probeInterval": "1h",
            "probeTimeout": "42s",
            "keepaliveInterval": "43s",
            "keepaliveTimeout": "44s",
            "failureThreshold": 5,
            "backoffMax": "2.5m",
        });
        let expected = Settings::default()
            .with_qps(0.5)
            .with_burst(2)
            .with_concurrency(3)
            .with_connect_timeout(Duration::from_secs(90))
            .with_request_timeout(Duration::from_secs(41))
            .with_probe_interval(Duration::from_hours(1))
            .with_probe_timeout(Duration::from_secs(42))
            .with_keepalive_interval(Duration::from_secs(43))
            .with_keepalive_timeout(Duration::from_secs(44))
            .with_failure_threshold(5)
            .with_backoff_max(Duration::from_secs(150));
        assert_eq!(
            resolved(&Settings::default(), limits, health).settings,
            expected
        );
    }

    #[test]
    fn a_setting_comes_from_the_spec_else_the_profile_else_the_flags() {
        let spec = json!({"secretRef": {"name": "a"}, "limits": {"burst": 1}});
        let cluster = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let limits = json!({"burst": 2, "concurrency": 3, "connectTimeout": "9000h"});
        let spec = json!({"clusterSelector": {}, "limits": limits});
        let profile = json!({"metadata": {"name": "ships"}, "spec": spec});
        let (overrides, _) = declared(&cluster, Some(&serde_json::from_value(profile).unwrap()));
        let resolved = resolve(&Settings::default(), &overrides);
        assert_eq!(
            resolved.settings,
            Settings::default().with_burst(1).with_concurrency(3)
        );
        assert!(resolved.problems[0].starts_with("LinkProfile ships: spec.limits.connectTimeout"));
    }

    #[test]
    fn a_cluster_cannot_ask_for_a_faster_pace_than_the_hub_allows() {
        let defaults = Settings::default().with_keepalive_interval(Duration::from_millis(200));
        let health =
            json!({"probeInterval": "1ms", "keepaliveInterval": "1ms", "probeTimeout": "1ms"});
        let settings = resolved(&defaults, json!({}), health).settings;
        assert_eq!(settings.probe_interval, SHORTEST_INTERVAL);
        assert_eq!(settings.keepalive_interval, Duration::from_millis(200));
        assert_eq!(settings.probe_timeout, Duration::from_millis(1));
    }

    #[test]
    fn an_unusable_duration_keeps_the_default_and_is_reported() {
        let resolved = resolved(
            &Settings::default(),
            json!({}),
            json!({"probeInterval": "9000h"}),
        );
        assert_eq!(resolved.settings, Settings::default());
        assert_eq!(
            resolved.problems,
            [r#"spec.health.probeInterval is "9000h", but must be between 1ms and a year"#]
        );
    }
}
