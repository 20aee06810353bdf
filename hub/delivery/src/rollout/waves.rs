//! Moves a revision through a rollout's waves. The time is passed in.

use std::time::Duration;

use clusterhub_api::{Wave, WaveProgress};
use clusterhub_core::{
    config::durations,
    kubernetes::{Labels, conditions::whole_seconds, marks},
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::{Selector, SelectorExt};

use super::progress::{Advance, ClusterProgress};

pub struct Waves {
    waves: Vec<(Selector, Duration)>,
    selectors: String,
}

/// Why the wave that is under way has not passed.
#[derive(Debug, PartialEq)]
pub enum Hold {
    /// One of the wave's clusters is not done.
    Updating,
    Soaking {
        until: Timestamp,
    },
    /// None of the wave's clusters is healthy with the revision, and none can become so now.
    Unproven {
        members: usize,
    },
}

pub struct Position {
    pub progress: WaveProgress,
    /// None once all waves have passed.
    pub hold: Option<Hold>,
}

impl Waves {
    pub fn new(spec: &[Wave]) -> Result<Self, String> {
        let mut waves = Vec::new();
        let mut selectors = String::new();
        for (index, wave) in spec.iter().enumerate() {
            let field = format!("spec.rollout.waves[{index}]");
            let selector = Selector::try_from(wave.cluster_selector.clone())
                .map_err(|error| format!("{field}.clusterSelector: {}", error.0))?;
            let soak = match &wave.soak {
                Some(text) => durations::from_field(&format!("{field}.soak"), text)?,
                None => Duration::ZERO,
            };
            selectors += &format!("{selector};");
            waves.push((selector, soak));
        }
        Ok(Self {
            waves,
            selectors: marks::digest(selectors, 12),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.waves.is_empty()
    }

    /// How many waves must pass before a cluster with these labels is admitted.
    pub fn before(&self, labels: &Labels) -> usize {
        let position = self
            .waves
            .iter()
            .position(|(selector, _)| selector.matches(labels));
        position.unwrap_or(self.waves.len())
    }

    /// The soak of the wave with this index. The clusters that are in no wave have none.
    pub fn soak(&self, wave: usize) -> Duration {
        self.waves
            .get(wave)
            .map_or(Duration::ZERO, |(_, soak)| *soak)
    }

    /// `stored` is this revision's earlier position. While `stopped`, no wave soaks or passes.
    pub fn advance(
        &self,
        stored: Option<&WaveProgress>,
        clusters: &[ClusterProgress],
        stopped: bool,
        now: Timestamp,
    ) -> Position {
        let stored = stored.filter(|stored| stored.selectors == self.selectors);
        let mut passed = stored.map_or(0, |stored| usize::try_from(stored.passed).unwrap_or(0));
        let mut soaking_since = stored.and_then(|stored| stored.soaking_since.clone());
        let mut hold = None;
        while let Some((_, soak)) = self.waves.get(passed) {
            let members: Vec<&ClusterProgress> = clusters
                .iter()
                .filter(|cluster| self.before(cluster.labels) == passed)
                .collect();
            if stopped || members.iter().any(|member| member.holds_wave()) {
                hold = Some(Hold::Updating);
            } else if !members
                .iter()
                .any(|member| member.advance == Advance::Healthy)
            {
                hold = Some(Hold::Unproven {
                    members: members.len(),
                });
            } else {
                let end = soak_end(&mut soaking_since, *soak, now);
                hold = end.map(|until| Hold::Soaking { until });
            }
            if !matches!(hold, Some(Hold::Soaking { .. })) {
                soaking_since = None;
            }
            if hold.is_some() {
                break;
            }
            passed += 1;
        }
        let progress = WaveProgress {
            passed: passed as i64,
            soaking_since,
            selectors: self.selectors.clone(),
        };
        Position { progress, hold }
    }
}

/// Starts a soak unless it has started, and gives its end until that has come.
pub fn soak_end(since: &mut Option<Time>, soak: Duration, now: Timestamp) -> Option<Timestamp> {
    if soak.is_zero() {
        return None;
    }
    // Rounded up, since the status keeps whole seconds and a soak must not be cut short.
    let since = since.get_or_insert_with(|| whole_seconds(now + Duration::from_millis(999)));
    let end = since.0.saturating_add(soak).unwrap_or(Timestamp::MAX);
    (now < end).then_some(end)
}
