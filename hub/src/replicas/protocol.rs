//! Who owns what, from Leases alone. It is handed the time and the answers, and does no waiting.
//!
//! Each replica has one Lease, in which it publishes a claim: the list of replicas that it believes in. A claim
//! covers the keys that its author wins among them by rendezvous hashing. A replica works on a key only if its own
//! claim covers it and a list made after that claim was stored shows no other that does. It stops before it
//! publishes a smaller claim. So of two replicas that want one key, at least one sees the other and waits.
//!
//! A dead replica's claim ends when another deletes its Lease, on condition that it has not been renewed for a whole
//! lease duration by the deleter's clock. Its owner stopped writing earlier, at the renew deadline by its own.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

/// Names of Leases, sorted.
pub type Claim = Vec<String>;

#[derive(Clone, Copy, Debug)]
pub struct Timings {
    pub lease: Duration,
    pub renew_deadline: Duration,
    pub retry: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub name: String,
    pub version: String,
    pub claim: Claim,
    pub duration: Duration,
}

/// FNV-1a with a final mix. Replicas of different releases must agree on it, so it can never change.
fn score(member: &str, key: &str) -> u64 {
    let bytes = member.bytes().chain([0]).chain(key.bytes());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let mix = |value: u64, factor: u64| (value ^ (value >> 33)).wrapping_mul(factor);
    mix(
        mix(mix(hash, 0xff51_afd7_ed55_8ccd), 0xc4ce_b9fe_1a85_ec53),
        1,
    )
}

pub fn covers(author: &str, claim: &Claim, key: &str) -> bool {
    claim
        .iter()
        .max_by_key(|member| score(member, key))
        .is_some_and(|winner| winner == author)
}

/// The keys that a replica may work on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    me: String,
    /// Every claim that our Lease may hold, now or once a request in flight lands.
    mine: Vec<Claim>,
    others: Vec<(String, Claim)>,
}

impl Share {
    pub fn includes(&self, key: &str) -> bool {
        !self.mine.is_empty()
            && self.mine.iter().all(|claim| covers(&self.me, claim, key))
            && !self
                .others
                .iter()
                .any(|(author, claim)| covers(author, claim, key))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Create,
    /// On condition that the Lease is at this version.
    Renew {
        version: String,
        claim: Claim,
    },
    /// A consistent read of all Leases.
    List,
    /// On condition that the Lease is at this version.
    Evict {
        name: String,
        version: String,
    },
    Wait(Instant),
}

pub struct Member {
    timings: Timings,
    /// Whatever works on keys must be held to this before the next step is taken.
    pub share: Share,
    /// No write may be admitted from then on.
    pub deadline: Option<Instant>,
    /// Our Lease's version and claim.
    held: Option<(String, Claim)>,
    wanted: Claim,
    /// Claims that were sent against the held version and may yet land.
    unsettled: Vec<Claim>,
    must_list: bool,
    renew_at: Instant,
    /// Each other Lease, and since when we have seen it unchanged.
    peers: BTreeMap<String, (Record, Instant)>,
}

impl Member {
    pub fn new(name: &str, timings: Timings, now: Instant) -> Self {
        let share = Share {
            me: name.into(),
            ..Share::default()
        };
        let (wanted, unsettled, peers) = Default::default();
        Self {
            timings,
            share,
            deadline: None,
            held: None,
            wanted,
            unsettled,
            must_list: true,
            renew_at: now,
            peers,
        }
    }

    pub fn next(&mut self, now: Instant) -> Step {
        if self.must_list {
            return Step::List;
        }
        let Some((version, claim)) = &self.held else {
            return Step::Create;
        };
        if now >= self.renew_at || *claim != self.wanted {
            if !self.unsettled.contains(&self.wanted) {
                self.unsettled.push(self.wanted.clone());
            }
            return Step::Renew {
                version: version.clone(),
                claim: self.wanted.clone(),
            };
        }
        let expiry =
            |(record, since): &(Record, Instant)| *since + record.duration.max(self.timings.lease);
        match self.peers.values().min_by_key(|peer| expiry(peer)) {
            Some(peer) if now >= expiry(peer) => Step::Evict {
                name: peer.0.name.clone(),
                version: peer.0.version.clone(),
            },
            soonest => {
                Step::Wait(soonest.map_or(self.renew_at, |peer| expiry(peer).min(self.renew_at)))
            }
        }
    }

    /// What a watch shows. It may lag, so it only moves timers and prompts a list.
    pub fn observe(&mut self, records: &[Record], now: Instant) {
        let others = || records.iter().filter(|record| record.name != self.share.me);
        let outline = |record: &Record| (record.name.clone(), record.claim.clone());
        self.must_list |= !others().map(outline).eq(self.share.others.iter().cloned());
        let since = |record: &Record| {
            self.peers
                .get(&record.name)
                .filter(|(old, _)| old.version == record.version)
                .map_or(now, |old| old.1)
        };
        self.peers = others()
            .map(|record| (record.name.clone(), (record.clone(), since(record))))
            .collect();
    }

    /// The answer to [`Step::List`], sorted by name.
    pub fn listed(&mut self, records: &[Record], now: Instant) {
        self.observe(records, now);
        let own = records.iter().find(|record| record.name == self.share.me);
        let held = own.map(|own| (own.version.clone(), own.claim.clone()));
        if held != self.held {
            self.unsettled.clear();
        }
        self.wanted = records.iter().map(|record| record.name.clone()).collect();
        self.share.mine = own.map_or_else(Vec::new, |own| {
            [own.claim.clone(), self.wanted.clone()]
                .into_iter()
                .chain(self.unsettled.clone())
                .collect()
        });
        self.share.mine.dedup();
        self.share.others = self
            .peers
            .values()
            .map(|(record, _)| (record.name.clone(), record.claim.clone()))
            .collect();
        self.held = held;
        self.must_list = false;
    }

    /// A [`Step::Renew`] that was sent at `sent` went through.
    pub fn renewed(&mut self, version: String, claim: Claim, sent: Instant, now: Instant) {
        if self.deadline.is_none_or(|deadline| deadline <= now) {
            // The others could not renew either if it was the store that was down, so their time starts anew.
            self.peers.values_mut().for_each(|(_, since)| *since = now);
        }
        self.must_list |= self.share.mine != [claim.clone()];
        self.held = Some((version, claim));
        self.deadline = Some(sent + self.timings.renew_deadline);
        self.unsettled.clear();
        self.renew_at = sent + self.timings.retry;
    }

    /// Any other end of a step, known or not.
    pub fn unsure(&mut self) {
        self.must_list = true;
    }

    /// The other Leases that are being renewed.
    pub fn live_peers(&self, now: Instant) -> impl Iterator<Item = &Record> {
        self.peers
            .values()
            .filter(move |(_, since)| now < *since + self.timings.renew_deadline)
            .map(|(record, _)| record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMINGS: Timings = Timings {
        lease: Duration::from_secs(15),
        renew_deadline: Duration::from_secs(10),
        retry: Duration::from_secs(2),
    };

    #[test]
    fn keys_spread_evenly_and_a_join_moves_only_the_newcomers_share() {
        let names = |count: usize| {
            (0..count)
                .map(|number| format!("hub-{number}"))
                .collect::<Claim>()
        };
        let owner = |claim: &Claim, key: usize| {
            claim
                .iter()
                .position(|name| covers(name, claim, &format!("edge/store-{key}")))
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
        leases: BTreeMap<String, Record>,
        version: u64,
    }

    impl Store {
        /// Gives the new version if a renewal went through.
        fn perform(&mut self, author: &str, step: &Step) -> Option<String> {
            self.version += 1;
            let record = |claim: &Claim| Record {
                name: author.into(),
                version: self.version.to_string(),
                claim: claim.clone(),
                duration: TIMINGS.lease,
            };
            let at = |name: &str, version: &String| {
                self.leases
                    .get(name)
                    .is_some_and(|lease| lease.version == *version)
            };
            match step {
                Step::Create if !self.leases.contains_key(author) => {
                    drop(self.leases.insert(author.into(), record(&Claim::new())))
                }
                Step::Renew { version, claim } if at(author, version) => {
                    self.leases.insert(author.into(), record(claim));
                    return Some(self.version.to_string());
                }
                Step::Evict { name, version } if at(name, version) => {
                    drop(self.leases.remove(name))
                }
                _ => {}
            }
            None
        }

        fn list(&self) -> Vec<Record> {
            self.leases.values().cloned().collect()
        }
    }

    struct Replica {
        member: Member,
        /// Its clock runs at this rate, from this reading.
        clock: (f64, Instant),
        frozen_until: u64,
        cut_off_until: u64,
        awaiting: Option<Exchange>,
    }

    /// The tick at which an answer arrives, the step, when it was sent, and what the store said.
    type Exchange = (u64, Step, Instant, Option<String>, Option<Vec<Record>>);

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
            late.extract_if(.., |(at, ..)| *at <= tick)
                .for_each(|(_, author, step)| drop(store.perform(&author, &step)));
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
                    Some((_, Step::Renew { claim, .. }, sent, Some(version), _)) => {
                        member.renewed(version, claim, sent, now)
                    }
                    Some((_, Step::List, _, _, Some(records))) => member.listed(&records, now),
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
        (0..40).for_each(simulate);
    }
}
