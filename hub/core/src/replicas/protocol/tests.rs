//! The protocol against a simulated store, with faults.

use super::*;

const TIMINGS: LeaseTimings = LeaseTimings {
    lease: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry: Duration::from_secs(2),
};

#[test]
fn the_score_is_as_released() {
    assert_eq!(
        score("clusterhub-0-1a2b3c4d", "edge/store-17"),
        0x87a8090b70f37cd4
    );
}

#[test]
fn keys_spread_evenly_and_a_join_moves_only_the_newcomers_share() {
    let names = |count: usize| {
        (0..count)
            .map(|number| format!("hub-{number}"))
            .collect::<Members>()
    };
    let owner = |member_list: &Members, key: usize| {
        member_list
            .iter()
            .position(|name| covers(name, member_list, &format!("edge/store-{key}")))
            .unwrap()
    };
    let three = names(3);
    let four = names(4);
    let mut counts = [0; 4];
    for key in 0..10_000 {
        counts[owner(&four, key)] += 1;
        assert!([owner(&three, key), 3].contains(&owner(&four, key)));
    }
    assert!(
        counts.iter().all(|count| (2350..2650).contains(count)),
        "{counts:?}"
    );
}

#[derive(Default)]
struct Store {
    leases: BTreeMap<String, LeaseState>,
    version: u64,
}

impl Store {
    /// Returns the new version if a renewal succeeded.
    fn perform(&mut self, author: &str, step: &Step) -> Option<String> {
        self.version += 1;
        let lease = |member_list: &Members| LeaseState {
            name: author.into(),
            version: self.version.to_string(),
            member_list: member_list.clone(),
            duration: TIMINGS.lease,
            handover_state: HandoverState::default(),
        };
        let at = |name: &str, version: &String| {
            self.leases
                .get(name)
                .is_some_and(|lease| lease.version == *version)
        };
        match step {
            Step::Create if !self.leases.contains_key(author) => {
                self.leases.insert(author.into(), lease(&Members::new()));
            }
            Step::Renew {
                version,
                member_list,
            } if at(author, version) => {
                self.leases.insert(author.into(), lease(member_list));
                return Some(self.version.to_string());
            }
            Step::Evict { name, version } if at(name, version) => drop(self.leases.remove(name)),
            _ => {}
        }
        None
    }

    fn list(&self) -> Vec<LeaseState> {
        self.leases.values().cloned().collect()
    }
}

struct Replica {
    member: Member,
    /// The rate and the starting time of the replica's clock.
    clock: (f64, Instant),
    frozen_until: u64,
    cut_off_until: u64,
    awaiting: Option<Exchange>,
}

/// The tick at which an answer arrives, the step, when it was sent, and what the store said.
type Exchange = (u64, Step, Instant, Option<String>, Option<Vec<LeaseState>>);

/// Ticks are 100 ms. Faults end at tick 2,000, and the replicas must then settle.
fn simulate(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut store = Store::default();
    let mut late = Vec::<(u64, String, Step)>::new();
    let mut history = vec![Vec::new()];
    let mut born = 0;
    let mut spawn = |rng: &mut fastrand::Rng| {
        born += 1;
        let clock = (
            0.85 + 0.3 * rng.f64(),
            Instant::now() + Duration::from_secs(rng.u64(..100_000)),
        );
        Replica {
            member: Member::new(&format!("r{born}"), TIMINGS, clock.1),
            clock,
            frozen_until: 0,
            cut_off_until: 0,
            awaiting: None,
        }
    };
    let mut replicas = [(); 3].map(|()| spawn(&mut rng));
    for tick in 0..3000 {
        let stormy = tick < 2000;
        let now_of = |replica: &Replica| {
            replica.clock.1 + Duration::from_millis(tick * 100).mul_f64(replica.clock.0)
        };
        for (_, author, step) in late.extract_if(.., |(at, ..)| *at <= tick) {
            store.perform(&author, &step);
        }
        history.push(store.list());
        for replica in &mut replicas {
            match rng.u32(..900) {
                0 if stormy => *replica = spawn(&mut rng),
                1 if stormy => replica.frozen_until = tick + rng.u64(..300),
                2 if stormy => replica.cut_off_until = tick + rng.u64(..300),
                _ => {}
            }
            let now = now_of(replica);
            if tick < replica.frozen_until
                || replica.awaiting.as_ref().is_some_and(|(at, ..)| tick < *at)
            {
                continue;
            }
            let member = &mut replica.member;
            match replica.awaiting.take() {
                Some((_, Step::Renew { member_list, .. }, sent, Some(version), _)) => {
                    member.renewed(version, member_list, sent, now)
                }
                Some((_, Step::List, _, _, Some(leases))) => member.listed(&leases, now),
                Some(_) => member.unsure(),
                None if tick >= replica.cut_off_until => {
                    member.observe(
                        &history[history
                            .len()
                            .saturating_sub(1 + if stormy { rng.usize(..20) } else { 0 })],
                        now,
                    );
                }
                None => {}
            }
            let step = member.next(now);
            let name = member.share.me.clone();
            let arrives = tick + if stormy { rng.u64(..8) } else { 0 };
            let fate = if stormy { rng.u32(..12) } else { 9 };
            replica.awaiting = match step {
                Step::Wait(_) => None,
                _ if tick < replica.cut_off_until || fate == 0 => {
                    Some((arrives, step, now, None, None))
                }
                _ if fate == 1 => {
                    late.push((tick + rng.u64(..200), name, step.clone()));
                    Some((arrives, step, now, None, None))
                }
                _ => {
                    let version = store.perform(&name, &step);
                    let answered = fate != 2;
                    Some((
                        arrives,
                        step,
                        now,
                        version.filter(|_| answered),
                        answered.then(|| store.list()),
                    ))
                }
            };
        }
        for key in ["a", "b", "c", "d", "e", "f", "g", "h"] {
            let writes = |replica: &&Replica| {
                replica.member.deadline > Some(now_of(replica))
                    && replica.member.share.includes(key)
            };
            let writers = replicas.iter().filter(writes).count();
            assert!(
                writers <= 1 && (tick < 2800 || writers == 1),
                "seed {seed}, tick {tick}: {writers} write {key}"
            );
        }
    }
}

#[test]
fn no_key_ever_has_two_writers_under_skew_freezes_crashes_and_lost_or_late_messages() {
    for seed in 0..40 {
        simulate(seed);
    }
}
