//! The names of mirrors, and how backends are spread over slices.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn address(number: u16) -> IpAddr {
    let [high, low] = number.to_be_bytes();
    if number.is_multiple_of(3) {
        [0x2001, 0xdb8, 0, 0, 0, 0, 0, number].into()
    } else {
        [198, 18, high, low].into()
    }
}

#[test]
fn names_fit_and_never_collide() {
    let key = |cluster: &str, namespace: &str, name: &str| {
        Subject {
            hub: "h",
            cluster: &ClusterId::new("n", cluster),
            service: &ObjectKey::new(namespace, name),
        }
        .key()
    };
    let long = "x".repeat(63);
    let keys = [
        key("a-b", "c", "d"),
        key("a", "b-c", "d"),
        key("a", "b", "c-d"),
        key("a", "c", "d"),
        key(&long, "a", &long),
    ];
    assert_eq!(
        keys.iter().collect::<std::collections::BTreeSet<_>>().len(),
        5
    );
    assert!(
        keys.iter()
            .all(|key| key.name().len() <= 63 && marks::is_object_name(key.name()))
    );
}

fn assert_each_is_placed_once(slices: &BTreeMap<String, Slice>, backends: &Backends) {
    let mut placed = Vec::new();
    for slice in slices.values() {
        assert!(slice.endpoints.len() <= SLICE_SIZE);
        for backend in &slice.endpoints {
            let ip: IpAddr = backend.addresses[0].parse().unwrap();
            assert_eq!(family(ip), slice.address_type);
            placed.push((ip, backend.conditions.ready.unwrap()));
        }
    }
    placed.sort();
    assert_eq!(placed, Vec::from_iter(backends.clone()));
}

/// Each change gives a backend's number, and whether it is ready, or `None` if it is gone.
fn assert_each_change_is_one_write(changes: Vec<(u16, Option<bool>)>) {
    let subject = Subject {
        hub: "h",
        cluster: &ClusterId::new("n", "c"),
        service: &ObjectKey::new("a", "b"),
    };
    let request = Request {
        annotations: Default::default(),
        spec: Default::default(),
        ingress: Vec::new(),
    };
    let mut backends: Backends = (0..300).map(|number| (address(number), true)).collect();
    let mut stored = slices(&subject, &request, backends.clone(), &BTreeMap::new());
    for (number, ready) in changes {
        match ready {
            Some(ready) => backends.insert(address(number), ready),
            None => backends.remove(&address(number)),
        };
        let existing = stored.iter().map(|(name, slice)| (name.as_str(), slice));
        let next = slices(&subject, &request, backends.clone(), &existing.collect());
        let written = next
            .iter()
            .filter(|(name, slice)| stored.get(*name) != Some(slice));
        assert!(written.count() <= 1);
        assert_each_is_placed_once(&next, &backends);
        stored = next;
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 20,
        ..ProptestConfig::default()
    })]

    #[test]
    fn one_change_rewrites_at_most_one_slice(
        changes in prop::collection::vec((0..400u16, any::<Option<bool>>()), 1..30),
    ) {
        assert_each_change_is_one_write(changes);
    }
}
