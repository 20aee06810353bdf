//! The rollout's plan against a model fleet, whose clusters come and go, recover and fail.

use std::time::Duration;

use clusterhub_core::{
    compact::Interned,
    workload_cluster::{
        WorkloadCluster,
        delivery::{Delivery, DeliveryState},
    },
};
use clusterhub_manifests::Reader;
use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    plan::{Plan, Situation, Sources, plan},
    watched::{Moment, Watched},
};
use crate::manifest_set::{ManifestSet, admission_annotation};

struct Model {
    set: ManifestSet,
    revision: String,
    now: Timestamp,
    clusters: Vec<WorkloadCluster>,
}

impl Model {
    /// Healthy clusters that have nothing of the set yet.
    fn new(clusters: usize, mut spec: Value) -> Self {
        spec["clusterSelector"] = json!({});
        spec["sources"] = json!([]);
        let cluster = |number: usize| {
            let spec = json!({"secretRef": {"name": "unused"}});
            let cluster = json!({
                "metadata": {"name": number.to_string()},
                "spec": spec,
                "status": {"state": "Healthy"},
            });
            serde_json::from_value(cluster).unwrap()
        };
        Self {
            set: serde_json::from_value(json!({"metadata": {"name": "set"}, "spec": spec}))
                .unwrap(),
            revision: "first".into(),
            now: Timestamp::UNIX_EPOCH,
            clusters: (0..clusters).map(cluster).collect(),
        }
    }

    fn plan(&self, now: Timestamp) -> Plan {
        let clusters: Vec<_> = self.clusters.iter().collect();
        let mut bundle = Reader::default().finish();
        bundle.revision.clone_from(&self.revision);
        plan(&Situation {
            hub: "hub",
            set: &self.set,
            sources: Sources::Read(&bundle),
            clusters: &clusters,
            unordered_for: Duration::MAX,
            is_being_uninstalled: false,
            now,
        })
    }

    /// Carries out a plan, and gives the clusters that it admitted.
    fn reconcile(&mut self) -> Vec<usize> {
        let Plan::Update(update) = self.plan(self.now) else {
            panic!("no update")
        };
        self.set.status = update.status;
        for position in &update.turn_back {
            self.clusters[*position].metadata.annotations.clear();
        }
        for position in &update.admit {
            let annotations = &mut self.clusters[*position].metadata.annotations;
            annotations.insert(admission_annotation("set"), self.revision.clone());
        }
        update.admit
    }

    /// Two canaries that soak for ten minutes, and two clusters in no wave.
    fn with_canaries() -> Self {
        let wave = json!({"clusterSelector": {"matchLabels": {"ring": "canary"}}, "soak": "10m"});
        let mut model = Self::new(
            4,
            json!({"rollout": {"maxUnavailable": "100%", "waves": [wave]}}),
        );
        for canary in &mut model.clusters[..2] {
            canary
                .metadata
                .labels
                .insert("ring".into(), "canary".into());
        }
        model
    }

    fn reconcile_after(&mut self, minutes: u64) -> Vec<usize> {
        self.now += Duration::from_mins(minutes);
        self.reconcile()
    }

    fn reason(&self) -> &str {
        &self.set.condition("Ready").unwrap().reason
    }

    fn goes_offline_as_expected(&mut self, cluster: usize) {
        self.set_available(cluster, false);
        self.clusters[cluster].status.expected_offline = Some(true);
    }

    fn is_admitted(&self, cluster: usize) -> bool {
        self.clusters[cluster]
            .metadata
            .annotation(&admission_annotation("set"))
            == Some(&self.revision)
    }

    fn has(&self, cluster: usize, state: &DeliveryState) -> bool {
        let delivery = self.clusters[cluster].delivery("set");
        delivery
            .is_some_and(|delivery| delivery.revision == self.revision && delivery.state == *state)
    }

    fn set_available(&mut self, cluster: usize, available: bool) {
        self.clusters[cluster].status.state =
            Some(if available { "Healthy" } else { "Unreachable" }.into());
    }

    /// A cluster reports on the current revision, if it could have got that.
    fn report(&mut self, cluster: usize, state: DeliveryState) {
        if self.is_admitted(cluster) && self.clusters[cluster].is_available() {
            let delivery = Delivery::new("set", &self.revision, state, "");
            self.clusters[cluster].status.manifest_sets = [Interned::new(delivery.into())].into();
        }
    }

    /// The clusters that may have the revision, and are not known to be well with it.
    fn at_risk(&self) -> usize {
        let is_well = |cluster: usize| {
            self.has(cluster, &DeliveryState::Applied) && self.clusters[cluster].is_available()
        };
        (0..self.clusters.len())
            .filter(|cluster| self.is_admitted(*cluster) && !is_well(*cluster))
            .count()
    }

    fn deleted(spec: Value) -> Self {
        let mut model = Self::new(2, spec);
        model.set.metadata.deletion_timestamp = Some(Timestamp::UNIX_EPOCH);
        model
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_budget_holds_a_failure_halts_and_calm_brings_every_cluster_along(
        events in prop::collection::vec((0..9u8, 0..6usize), 1..80),
        budget in 1..4usize,
    ) {
        let mut model = Model::new(6, json!({"rollout": {"maxUnavailable": budget}}));
        for (step, (event, cluster)) in events.into_iter().enumerate() {
            match event {
                0 => model.revision = step.to_string(),
                1 => model.set_available(cluster, false),
                2 => model.set_available(cluster, true),
                3 => model.report(cluster, DeliveryState::Progressing),
                4 => model.report(cluster, DeliveryState::Failed),
                5 => model.report(cluster, DeliveryState::Waiting),
                _ => model.report(cluster, DeliveryState::Applied),
            }
            let has_failure = (0..6).any(|cluster| model.has(cluster, &DeliveryState::Failed));
            let admitted = model.reconcile();
            prop_assert!(admitted.is_empty() || (model.at_risk() <= budget && !has_failure));
            prop_assert!(admitted.iter().all(|cluster| model.clusters[*cluster].is_available()));
            prop_assert_eq!(model.set.halted_revision().is_some(), has_failure);
            prop_assert!(model.reconcile().is_empty(), "one plan admits all that it can");
        }

        for _round in 0..=6 {
            for cluster in 0..6 {
                model.set_available(cluster, true);
                model.report(cluster, DeliveryState::Applied);
            }
            model.reconcile();
        }
        prop_assert_eq!(model.set.status.clusters.unwrap().healthy, 6);
    }
}

#[test]
fn a_percentage_is_rounded_up() {
    let admitted = |clusters: usize, share: &str| {
        Model::new(clusters, json!({"rollout": {"maxUnavailable": share}}))
            .reconcile()
            .len()
    };
    assert_eq!(
        [admitted(10, "25%"), admitted(3, "1%"), admitted(4, "50%")],
        [3, 1, 2]
    );
}

#[test]
fn a_fix_goes_first_to_where_the_fault_is() {
    let mut model = Model::new(3, json!({"rollout": {"maxUnavailable": 1}}));
    assert_eq!(model.reconcile(), [0]);
    model.report(0, DeliveryState::Applied);
    assert_eq!(model.reconcile(), [1]);
    model.report(1, DeliveryState::Failed);
    model.revision = "fix".into();
    assert_eq!(model.reconcile(), [1]);
}

#[test]
fn a_deleted_set_waits_for_its_clusters_until_orphan_after() {
    let mut model = Model::deleted(json!({"deletionPolicy": "Delete", "orphanAfter": "1m30s"}));
    model.reconcile();
    let after = |seconds: u64| model.plan(Timestamp::UNIX_EPOCH + Duration::from_secs(seconds));
    assert!(
        matches!(after(60), Plan::Update(update) if update.revisit == Some(Duration::from_secs(30)))
    );
    assert_eq!(
        after(90),
        Plan::GiveUpWaiting {
            clusters: "0, 1".into()
        }
    );
    assert_eq!(
        Model::deleted(json!({})).plan(Timestamp::UNIX_EPOCH),
        Plan::SetFinalizer(false)
    );
}

#[test]
fn a_cluster_whose_turn_comes_late_is_waited_for_as_long_as_the_first() {
    let spec = json!({"deletionPolicy": "Delete", "rollout": {"maxUnavailable": 1}});
    let mut model = Model::deleted(spec);
    model.reconcile();
    assert_eq!(model.set.started_withdrawals(), ["0"]);
    model.reconcile_after(60);
    assert_eq!(model.set.started_withdrawals(), ["0", "1"]);
    model.reconcile_after(59);
    let last = model.plan(model.now + Duration::from_mins(1));
    assert!(matches!(last, Plan::GiveUpWaiting { .. }));
}

#[test]
fn an_unusable_orphan_after_is_reported() {
    let mut model = Model::new(0, json!({"orphanAfter": "9000h"}));
    model.reconcile();
    let condition = model.set.status.conditions.last().unwrap();
    assert_eq!(
        (condition.type_.as_str(), condition.status.as_str()),
        ("SettingsValid", "False")
    );
    assert!(
        condition
            .message
            .starts_with(r#"spec.orphanAfter is "9000h""#)
    );
}

#[test]
fn a_wave_passes_only_after_an_unbroken_soak_and_each_revision_starts_again() {
    let mut model = Model::with_canaries();
    assert_eq!(model.reconcile(), [0, 1]);
    model.report(0, DeliveryState::Applied);
    assert!(model.reconcile_after(60).is_empty());
    model.report(1, DeliveryState::Applied);
    assert!(model.reconcile().is_empty());
    assert_eq!(model.reason(), "Soaking");

    model.report(1, DeliveryState::Progressing);
    assert!(model.reconcile_after(9).is_empty());
    model.report(1, DeliveryState::Applied);
    assert!(model.reconcile().is_empty() && model.reconcile_after(9).is_empty());
    assert_eq!(model.reconcile_after(1), [2, 3]);

    model.revision = "second".into();
    assert_eq!(model.reconcile(), [0, 1]);
}

#[test]
fn a_canary_that_is_offline_as_expected_holds_its_wave_only_while_its_update_is_unproved() {
    for (reported, holds) in [
        (None, false),
        (Some(DeliveryState::Waiting), true),
        (Some(DeliveryState::Progressing), true),
        (Some(DeliveryState::Applied), false),
    ] {
        let mut model = Model::with_canaries();
        model.reconcile();
        model.report(0, DeliveryState::Applied);
        if let Some(state) = reported.clone() {
            model.report(1, state);
        }
        model.goes_offline_as_expected(1);
        model.reconcile();
        assert_eq!(model.reconcile_after(10).is_empty(), holds, "{reported:?}");
        assert_eq!(model.is_admitted(1), reported.is_some());
    }
}

#[test]
fn a_canary_that_is_lost_during_the_soak_holds_its_wave() {
    let mut model = Model::with_canaries();
    model.reconcile();
    model.report(0, DeliveryState::Applied);
    model.report(1, DeliveryState::Applied);
    model.reconcile();
    model.set_available(1, false);
    assert!(model.reconcile_after(60).is_empty());
}

#[test]
fn a_wave_that_is_empty_or_all_offline_waits_and_says_so() {
    let mut offline = Model::with_canaries();
    offline.goes_offline_as_expected(0);
    offline.set_available(1, false);
    let mut empty = Model::with_canaries();
    empty.clusters.drain(..2);
    for mut model in [offline, empty] {
        assert!(model.reconcile().is_empty() && model.reconcile_after(60).is_empty());
        assert_eq!(model.reason(), "WaveUnproven");
    }
}

#[test]
fn a_suspended_cluster_gives_up_its_slot_once_it_has_proved_healthy() {
    let mut model = Model::new(2, json!({"rollout": {"maxUnavailable": 1}}));
    assert_eq!(model.reconcile(), [0]);
    model.report(0, DeliveryState::Applied);
    model.clusters[0].status.state = Some("Suspended".into());
    assert_eq!(model.reconcile(), [1]);
}

#[test]
fn a_missing_value_fails_its_cluster_and_halts_no_other() {
    let mut model = Model::new(2, json!({"rollout": {"maxUnavailable": 1}}));
    assert_eq!(model.reconcile(), [0]);
    model.report(0, DeliveryState::Failed);
    let failed = model.clusters[0].deliveries().next().unwrap();
    let lacking = Delivery {
        lacks_value: true,
        ..failed
    };
    model.clusters[0].status.manifest_sets[0] = Interned::new(lacking.into());
    assert_eq!(model.reconcile(), [1]);
    assert_eq!(
        (model.reason(), model.set.status.failures.len()),
        ("ApplyFailed", 1)
    );
}

#[test]
fn a_step_of_the_wall_clock_neither_ends_nor_lengthens_a_soak() {
    for step in [
        jiff::SignedDuration::from_hours(1),
        jiff::SignedDuration::from_hours(-1),
    ] {
        let mut model = Model::with_canaries();
        for canary in model.reconcile_after(600) {
            model.report(canary, DeliveryState::Applied);
        }
        model.reconcile();
        let before = Moment {
            wall: model.now,
            monotonic: tokio::time::Instant::now(),
        };
        model.now += step;
        let after = Moment {
            wall: model.now,
            ..before
        };
        Watched::new(before).follow_clock_step(&mut model.set.status, after);
        assert!(model.reconcile_after(9).is_empty());
        assert_eq!(model.reconcile_after(1), [2, 3]);
    }
}

#[test]
fn small_withdrawals_add_up_for_an_hour() {
    let mut model = Model::new(8, json!({"deletionPolicy": "Delete"}));
    model.set.metadata.finalizers = vec!["clusterhub.dev/hub".into()];
    model.set.spec.cluster_selector = serde_json::from_value(
        json!({"matchExpressions": [{"key": "leave", "operator": "DoesNotExist"}]}),
    )
    .unwrap();
    let mut leave_after = |minutes: u64, cluster: usize| {
        let cluster = &mut model.clusters[cluster];
        cluster
            .metadata
            .labels
            .insert("leave".into(), String::new());
        let applied = Delivery::new("set", "first", DeliveryState::Applied, "");
        cluster.status.manifest_sets = [Interned::new(applied.into())].into();
        model.reconcile_after(minutes);
        model.set.started_withdrawals().len()
    };
    let started =
        [(0, 0), (20, 1), (20, 2), (21, 2)].map(|(wait, cluster)| leave_after(wait, cluster));
    assert_eq!(started, [1, 2, 2, 3]);
}
