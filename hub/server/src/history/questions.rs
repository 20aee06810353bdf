//! Totals and outages for a range of time. Settle the ledger first: its last span ends at
//! `through`.

use super::ledger::{Bucket, Cause, Interval, Kind, Ledger, Seconds, Totals};

/// One outage, or all those of a bucket.
#[derive(Debug, PartialEq)]
pub struct Outage {
    pub start: Seconds,
    /// When the cluster was last seen to be down.
    pub last_down: Seconds,
    /// Whether the cluster has been seen up since.
    pub has_ended: bool,
    pub cause: Cause,
    pub totals: Totals,
    pub is_expected: bool,
    /// For a bucket, how many outages began in it.
    pub merged: Option<u32>,
    /// Whether an outage was already going on at `start`, in merged detail.
    continues: bool,
}

/// An outage that a bucket's edge divides counts once.
pub fn count(outages: &[Outage]) -> u32 {
    let began = |outage: &Outage| outage.merged.unwrap_or(u32::from(!outage.continues));
    let was_down = outages.first().is_some_and(|first| first.continues);
    outages.iter().map(began).sum::<u32>() + u32::from(was_down)
}

fn overlap(one: &Interval, other: &Interval) -> Seconds {
    (one.end.min(other.end) - one.start.max(other.start)).max(0)
}

impl Ledger {
    /// The smallest range around this one for which the totals are exact.
    pub fn rounded(&self, range: &Interval) -> Interval {
        let mut rounded = range.clone();
        for (_, bucket) in self.bucket_intervals() {
            if overlap(&bucket, range) > 0 {
                rounded = rounded.start.min(bucket.start)..rounded.end.max(bucket.end);
            }
        }
        rounded
    }

    /// A bucket that lies partly in the range counts in proportion.
    pub fn totals(&self, range: &Interval) -> Totals {
        let mut totals = Totals::default();
        for (bucket, interval) in self.bucket_intervals() {
            let length = (interval.end - interval.start).max(1);
            let part = |seconds: Seconds| seconds * overlap(&interval, range) / length;
            let observed = bucket.totals.up + bucket.totals.down + bucket.totals.expected;
            let down = part(bucket.totals.down);
            let expected = part(bucket.totals.expected);
            // By difference, so that rounding makes no second look unobserved.
            let up = part(observed) - down - expected;
            totals.add(Totals { up, down, expected });
        }
        let first = self.spans[1..].partition_point(|next| next.start <= range.start);
        for (kind, interval) in self.span_intervals(first) {
            if interval.start >= range.end {
                break;
            }
            totals.count(kind, overlap(&interval, range));
        }
        totals
    }

    /// The outages that overlap the range, oldest first.
    pub fn outages(&self, range: &Interval) -> Vec<Outage> {
        let mut outages = Vec::new();
        let mut was_down = false;
        for (bucket, interval) in self.bucket_intervals() {
            if bucket.outages > 0 || bucket.totals.down + bucket.totals.expected > 0 {
                outages.push(Outage::of_bucket(bucket, interval, was_down));
            }
            was_down = bucket.ends_down;
        }
        let mut current: Option<Outage> = None;
        for (kind, interval) in self.span_intervals(0) {
            match kind {
                Kind::Down { cause, expected } => {
                    let outage = current
                        .get_or_insert_with(|| Outage::starting(interval.start, cause, was_down));
                    outage.last_down = interval.end;
                    outage.totals.count(kind, interval.end - interval.start);
                    outage.is_expected &= expected;
                }
                Kind::Up => {
                    outages.extend(current.take().map(|ended| Outage {
                        has_ended: true,
                        ..ended
                    }));
                    was_down = false;
                }
                Kind::Unobserved => {}
            }
        }
        outages.extend(current);
        outages.retain(|outage| outage.overlaps(range, self.through));
        outages
    }

    /// When planned downtime last excused the present outage.
    pub fn planned_until(&self) -> Option<Seconds> {
        let mut until = None;
        for (kind, interval) in self.span_intervals(0) {
            match kind {
                Kind::Up => until = None,
                Kind::Down { expected: true, .. } => until = Some(interval.end),
                _ => {}
            }
        }
        until
    }
}

impl Outage {
    fn starting(start: Seconds, cause: &Cause, continues: bool) -> Self {
        Self {
            start,
            last_down: start,
            has_ended: false,
            cause: cause.clone(),
            totals: Totals::default(),
            is_expected: true,
            merged: None,
            continues,
        }
    }

    fn of_bucket(bucket: &Bucket, interval: Interval, continues: bool) -> Self {
        let cause = Cause {
            reason: bucket.reason.clone(),
            message: String::new(),
        };
        Self {
            last_down: interval.end,
            has_ended: true,
            totals: bucket.totals,
            is_expected: bucket.totals.down == 0 && bucket.totals.expected > 0,
            merged: Some(bucket.outages),
            ..Self::starting(interval.start, &cause, continues)
        }
    }

    /// An outage that began within the present second has no length yet, and still counts.
    fn overlaps(&self, range: &Interval, now: Seconds) -> bool {
        let has_begun = self.start < range.end || range.end >= now;
        has_begun && (self.last_down > range.start || self.start >= range.start)
    }
}
