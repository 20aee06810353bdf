//! The planner's single rules.

use std::{sync::Arc, time::Duration};

use clusterhub_api::Adoption;
use clusterhub_manifests::Manifest;
use tokio::time::Instant;

use super::{
    model_tests::{OWN, OWNER, PRUNING, STAMP, live, manifest},
    pruning::HANDOVER,
    *,
};
use crate::{
    fault::{Fault, Severity},
    inventory::{Entry, Inventory},
};

/// An inventory that lists these objects as applied, with the UID 1.
fn inventory_of(manifests: &[Arc<Manifest>]) -> Inventory {
    let entry = |manifest: &Arc<Manifest>| {
        let entry = Entry {
            uid: "1".into(),
            digest: manifest.digest.as_str().into(),
            ..Entry::default()
        };
        (manifest.identity.clone(), entry)
    };
    Inventory {
        objects: manifests.iter().map(entry).collect(),
        ..Inventory::default()
    }
}

/// The kinds that are pruned, in order, when a set loses all its objects.
fn prune_all(kinds: &[&str], mode: Mode) -> (Vec<String>, PassResult) {
    let manifests: Vec<_> = kinds.iter().map(|kind| manifest(kind, "a", 0)).collect();
    let mut memory = Memory::default();
    let mut planner = Planner::new(&OWN, &[], mode, inventory_of(&manifests), &mut memory);
    let pruned = planner
        .leaving()
        .into_iter()
        .map(|leaving| leaving.identity.kind.into())
        .collect();
    (pruned, planner.finish(Instant::now()))
}

#[test]
fn objects_are_pruned_in_the_reverse_of_the_order_of_applying() {
    let (pruned, _) = prune_all(&["Namespace", "Pod", "Secret"], Mode::Withdraw);
    assert_eq!(pruned, ["Pod", "Secret", "Namespace"]);
}

#[test]
fn a_prune_waits_out_the_handover() {
    let mode = Mode::Deliver {
        stamp: &STAMP,
        adoption: Adoption::Always,
        prune: true,
        bundle_age: HANDOVER / 4,
    };
    let (pruned, outcome) = prune_all(&["Pod"], mode);
    assert!(pruned.is_empty() && !outcome.inventory_is_empty);
    assert_eq!(outcome.revisit, Some(HANDOVER * 3 / 4));
}

#[test]
fn without_pruning_an_object_only_leaves_the_inventory() {
    let mode = Mode::Deliver {
        stamp: &STAMP,
        adoption: Adoption::Always,
        prune: false,
        bundle_age: HANDOVER,
    };
    let (pruned, outcome) = prune_all(&["Pod"], mode);
    assert!(pruned.is_empty() && outcome.inventory_is_empty);
}

#[test]
fn a_claimed_object_waits_and_a_precious_one_is_left() {
    let manifests = [manifest("Pod", "a", 0), manifest("Namespace", "a", 0)];
    let mut memory = Memory::default();
    let planner = Planner::new(
        &OWN,
        &[],
        Mode::Withdraw,
        inventory_of(&manifests),
        &mut memory,
    );
    let [pod, namespace] = manifests.map(|manifest| manifest.identity.clone());
    let ours = live(1, Some(OWNER));
    assert_eq!(planner.plan_prune(&pod, &ours, || false), Prune::Delete);
    assert_eq!(planner.plan_prune(&pod, &ours, || true), Prune::Wait);
    assert_eq!(
        planner.plan_prune(&namespace, &ours, || false),
        Prune::Forget
    );
}

#[test]
fn a_refused_prune_backs_off_however_often_the_set_is_woken() {
    let manifests = [manifest("Pod", "a", 0)];
    let pod = &manifests[0].identity;
    let mut memory = Memory::default();
    let start = Instant::now();
    let mut attempts = 0;
    for tenth in 0..150 {
        let now = start + Duration::from_millis(100 * tenth);
        let mut planner = Planner::new(&OWN, &[], PRUNING, inventory_of(&manifests), &mut memory);
        if planner.needs_prune(pod, true, now) {
            attempts += 1;
            planner.failed(pod, Fault::new(Severity::Failed, "refused"), now);
        }
        assert_eq!(planner.finish(now).problem.unwrap().message, "refused");
    }
    assert_eq!(attempts, 6);
}

#[test]
fn objects_whose_requests_hang_keep_no_other_from_its_turn() {
    let manifests: Vec<_> = (0..30)
        .map(|name| manifest("Pod", &format!("{name:02}"), 0))
        .collect();
    let last = &manifests[29].identity;
    let mut memory = Memory::default();
    let mut now = Instant::now();
    for _pass in 0..30 {
        let mut planner = Planner::new(&OWN, &manifests, PRUNING, inventory_of(&[]), &mut memory);
        for manifest in &manifests {
            if planner.needs_write(manifest, None, now)
                && planner.may_start(&manifest.identity, now)
            {
                now += Duration::from_secs(30);
                planner.failed(
                    &manifest.identity,
                    Fault::new(Severity::Transient, "no answer"),
                    now,
                );
            }
        }
        planner.finish(now);
    }
    assert!(memory.setbacks.contains_key(last));
}

#[test]
fn a_repair_restores_what_was_applied_and_nothing_else() {
    let applied = [
        manifest("Pod", "a", 0),
        manifest("Pod", "b", 0),
        manifest("Pod", "old", 0),
    ];
    let wanted = [
        manifest("Pod", "a", 0),
        manifest("Pod", "b", 1),
        manifest("Pod", "new", 0),
    ];
    let mut memory = Memory::default();
    let mut planner = Planner::new(
        &OWN,
        &wanted,
        Mode::Repair,
        inventory_of(&applied),
        &mut memory,
    );
    let writes = wanted
        .each_ref()
        .map(|manifest| planner.needs_write(manifest, None, Instant::now()));
    assert_eq!(writes, [true, false, false]);
    assert!(planner.leaving().is_empty());
}
