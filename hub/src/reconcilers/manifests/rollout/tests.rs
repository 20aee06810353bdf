//! The rollout's plan against a model fleet, whose clusters come and go, recover and fail.

use std::time::Duration;

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::plan::{Plan, Situation, Sources, plan};
use crate::objects::{
    delivery::{Delivery, DeliveryState},
    manifest_set::{ManifestSet, admission_annotation},
    workload_cluster::WorkloadCluster,
};

struct Model {
    set: ManifestSet,
    revision: String,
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
            clusters: (0..clusters).map(cluster).collect(),
        }
    }

    fn plan(&self, now: Timestamp) -> Plan {
        let clusters: Vec<_> = self.clusters.iter().collect();
        plan(&Situation {
            hub: "hub",
            set: &self.set,
            sources: Sources::Revision(&self.revision),
            clusters: &clusters,
            now,
        })
    }

    /// Carries out a plan, and gives the clusters that it admitted.
    fn reconcile(&mut self) -> Vec<usize> {
        let Plan::Update { admit, status, .. } = self.plan(Timestamp::UNIX_EPOCH) else {
            panic!("no update")
        };
        self.set.status = *status;
        for position in &admit {
            let annotations = &mut self.clusters[*position].metadata.annotations;
            annotations.insert(admission_annotation("set"), self.revision.clone());
        }
        admit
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
            let delivery = Delivery {
                set: "set".into(),
                revision: self.revision.clone(),
                state,
                message: String::new(),
            };
            self.clusters[cluster].status.manifest_sets = vec![delivery.into()];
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
        events in prop::collection::vec((0..8u8, 0..6usize), 1..80),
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
    let model = Model::deleted(json!({"deletionPolicy": "Delete", "orphanAfter": "1m30s"}));
    let after = |seconds: u64| model.plan(Timestamp::UNIX_EPOCH + Duration::from_secs(seconds));
    assert!(matches!(after(60), Plan::Update { revisit: Some(left), .. } if left.as_secs() == 30));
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
