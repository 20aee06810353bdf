//! The leader, the holds and the planner against a model fleet that meets every kind of accident.
//!
//! The model keeps its own record of what people have ordered, in terms that the hub never sees.
//! Each delete is checked against that record.

mod hub;

use std::{collections::BTreeMap, time::Duration};

use hub::{Hub, Registration};
use jiff::Timestamp;

use crate::{inventory::Inventory, live::LiveObject};

const SITES: usize = 5;
const OBJECTS: u32 = 10;

/// One workload cluster.
#[derive(Default)]
struct Site {
    uid: u32,
    objects: BTreeMap<String, Object>,
    /// By owner mark, each with its claim.
    inventories: BTreeMap<String, (Inventory, String)>,
}

struct Object {
    live: LiveObject,
    /// The orders under which it was last wanted here.
    set: u32,
    delivery: u32,
    installation: u32,
    registration: u32,
}

/// What was seen. A run in which one stays at zero has proved nothing about it.
#[derive(Debug, Default)]
struct Counts {
    prunes: u32,
    withdrawals: u32,
    confirmations: u32,
    takeovers: u32,
    renames: u32,
}

struct World {
    sites: Vec<Site>,
    now: Timestamp,
    /// Numbers everything in the order in which it happens.
    serial: u32,
    counts: Counts,
}

impl World {
    fn next(&mut self) -> u32 {
        self.serial += 1;
        self.now += Duration::from_secs(1);
        self.serial
    }
}

fn run(seed: u64, counts: Counts) -> Counts {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut world = World {
        sites: Vec::new(),
        now: Timestamp::UNIX_EPOCH,
        serial: 0,
        counts,
    };
    for _ in 0..SITES {
        let uid = world.next();
        world.sites.push(Site {
            uid,
            ..Site::default()
        });
    }
    let mut hubs = vec![Hub::new(&mut world)];
    hubs[0].settle(&mut world);
    let mut backup = hubs[0].clone();
    for _ in 0..40 {
        let chosen = rng.usize(..hubs.len());
        let hub = &mut hubs[chosen];
        let place = rng.usize(..SITES);
        match rng.u32(..22) {
            0 | 1 => hub.deliver(&mut world, rng.u32(OBJECTS - 3..=OBJECTS)),
            2 => hub.deliver(&mut world, rng.u32(1..3)),
            3 => hub.select(rng.bool()),
            4 | 5 => hub.clusters[place].label(rng.bool()),
            6 | 7 => hub.confirm(&mut world),
            8 => backup = hub.clone(),
            9 if backup.installation == hub.installation => *hub = backup.restored_in_place(),
            9 | 10 => {
                let moved = backup.moved(&mut world, rng.bool());
                hubs = vec![hubs.pop().unwrap(), moved];
            }
            11 => {
                let name = format!("renamed-{}", world.serial);
                hub.clusters[place] = Registration::new(&mut world, &name, place);
            }
            12 => {
                let name = hub.clusters[place].name().to_owned();
                hub.clusters[place] = Registration::new(&mut world, &name, rng.usize(..SITES));
                hub.clusters[place].label(rng.bool());
            }
            13 => {
                world.sites[place] = Site {
                    uid: world.next(),
                    ..Site::default()
                };
            }
            14 => hub.clusters[place].site = rng.usize(..SITES),
            15 => hub.recreate_set(&mut world, rng.u32(1..=OBJECTS)),
            16 => hub.lead(&world),
            17 => hub.reconcile(&mut world, place),
            _ => {
                for hub in &mut hubs {
                    hub.settle(&mut world);
                }
                world.now += Duration::from_mins(rng.u64(..40));
            }
        }
    }
    world.counts
}

#[test]
fn no_mix_of_restores_renames_rebuilds_reused_names_and_two_hubs_deletes_without_an_order() {
    let counts = (0..150).fold(Counts::default(), |counts, seed| run(seed, counts));
    let Counts {
        prunes,
        withdrawals,
        confirmations,
        takeovers,
        renames,
    } = counts;
    let all = [prunes, withdrawals, confirmations, takeovers, renames];
    assert!(all.iter().all(|count| *count > 20), "{counts:?}");
}
