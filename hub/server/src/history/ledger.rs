//! One cluster's history, as consecutive spans of time. The time is passed in, and there is no I/O.
//!
//! When there are too many spans, the oldest are merged into totals for each UTC hour, and after
//! two days for each UTC day. Merging keeps every total exact, and loses only the times within a
//! bucket.

use std::{ops::Range, sync::Arc};

/// Since the Unix epoch, or between two such times.
pub type Seconds = i64;
pub type Interval = Range<Seconds>;

pub const HOUR: Seconds = 3600;
pub const DAY: Seconds = 24 * HOUR;
pub const RETENTION: Seconds = 40 * DAY;
const HOURS_KEPT: Seconds = 2 * DAY;
/// A silence up to this long is not a gap, and clocks may differ by as much. A dead link takes about
/// as long to be noticed.
pub const SLACK: Seconds = 15;
/// A clock that jumps further than this is more likely wrong than a hub was off for so long.
const LONGEST_TRUSTED_STEP: Seconds = 2 * DAY;
const MAX_SPANS: usize = 500;
/// How many are merged at a time, at least.
const SPANS_MERGED: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Up,
    Down { cause: Arc<Cause>, expected: bool },
    Unobserved,
}

/// A span lasts until the next one starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub start: Seconds,
    pub kind: Kind,
}

/// What is not in one of these was unobserved.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub up: Seconds,
    pub down: Seconds,
    pub expected: Seconds,
}

/// Merged spans. A bucket lasts until the next bucket or the first span starts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bucket {
    pub start: Seconds,
    pub totals: Totals,
    /// How many outages began in the bucket.
    pub outages: u32,
    /// The reason of the last outage.
    pub reason: String,
    /// Whether an outage goes on past its end.
    pub ends_down: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ledger {
    pub buckets: Vec<Bucket>,
    /// Never empty.
    pub spans: Vec<Span>,
    /// The replica that last recorded something. Its uptime says how much of the time since
    /// `through` was observed, so a cluster whose state does not change needs no write.
    pub watcher: String,
    pub through: Seconds,
}

impl Kind {
    /// An outage keeps the cause of its first verdict.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Down { expected, .. },
                Self::Down {
                    expected: other, ..
                },
            ) => expected == other,
            _ => self == other,
        }
    }
}

impl Totals {
    pub fn count(&mut self, kind: &Kind, seconds: Seconds) {
        match kind {
            Kind::Up => self.up += seconds,
            Kind::Down {
                expected: false, ..
            } => self.down += seconds,
            Kind::Down { expected: true, .. } => self.expected += seconds,
            Kind::Unobserved => {}
        }
    }

    pub fn add(&mut self, other: Self) {
        self.up += other.up;
        self.down += other.down;
        self.expected += other.expected;
    }

    pub fn unobserved(&self, within: &Interval) -> Seconds {
        within.end - within.start - self.up - self.down - self.expected
    }
}

fn floor(time: Seconds, unit: Seconds) -> Seconds {
    time - time.rem_euclid(unit)
}

impl Ledger {
    pub fn new(watcher: &str, start: Seconds) -> Self {
        Self {
            buckets: Vec::new(),
            spans: vec![Span {
                start,
                kind: Kind::Unobserved,
            }],
            watcher: watcher.into(),
            through: start,
        }
    }

    pub fn last(&self) -> &Span {
        &self.spans[self.spans.len() - 1]
    }

    /// Starts a span, no earlier than the last one started, whatever a clock says.
    pub fn record(&mut self, at: Seconds, kind: Kind) {
        let start = at.max(self.last().start);
        let replaces_a_gap = start == self.last().start && self.last().kind == Kind::Unobserved;
        if replaces_a_gap {
            self.spans.pop();
        }
        if !self
            .spans
            .last()
            .is_some_and(|last| last.kind.is_like(&kind))
        {
            self.spans.push(Span { start, kind });
        }
    }

    /// Extends the ledger to `now`. The last span continues during the watcher's uptime, whose
    /// intervals are sorted, and the rest was unobserved.
    pub fn settle(&mut self, uptime: &[Interval], now: Seconds) {
        let kind = self.last().kind.clone();
        let mut watched_until = self.through;
        for interval in uptime.iter().filter(|interval| interval.start <= now) {
            if interval.start > watched_until {
                self.record(watched_until, Kind::Unobserved);
                self.record(interval.start, kind.clone());
            }
            watched_until = watched_until.max(interval.end);
        }
        if watched_until < now {
            self.record(watched_until, Kind::Unobserved);
        }
        self.through = self.through.max(now);
    }

    /// Makes the present outage unobserved, as far as its spans began at `from` or later.
    pub fn retract(&mut self, from: Seconds) {
        let is_kept = |span: &Span| span.kind == Kind::Up || span.start < from;
        let kept = self
            .spans
            .iter()
            .rposition(is_kept)
            .map_or(0, |last| last + 1);
        let Some(start) = self.spans.get(kept).map(|first| first.start) else {
            return;
        };
        self.spans.truncate(kept);
        if self
            .spans
            .last()
            .is_none_or(|last| last.kind != Kind::Unobserved)
        {
            let kind = Kind::Unobserved;
            self.spans.push(Span { start, kind });
        }
    }

    /// Moves what a clock that was ahead has put into the future back to `now`, and keeps every
    /// length. Says whether anything was moved.
    pub fn rewind(&mut self, now: Seconds) -> bool {
        let excess = self.through - now;
        if excess <= SLACK {
            return false;
        }
        // The step forwards has left a gap, and only what follows that is misplaced.
        let gap = self
            .span_intervals(0)
            .enumerate()
            .filter(|(_, (kind, at))| {
                **kind == Kind::Unobserved && at.end > now && at.end - at.start >= excess - SLACK
            });
        let (first_moved, by) = match gap.last() {
            Some((index, (_, at))) => (index + 1, excess.min(at.end - at.start)),
            None => {
                let length = self.through - self.observed_from().unwrap_or(self.through);
                // It is the present clock that is wrong, and a long history would expire by it.
                if excess.min(length) > LONGEST_TRUSTED_STEP {
                    return false;
                }
                for bucket in &mut self.buckets {
                    bucket.start -= excess;
                }
                (0, excess)
            }
        };
        for span in &mut self.spans[first_moved..] {
            span.start -= by;
        }
        self.through -= by;
        true
    }

    pub fn span_intervals(&self, first: usize) -> impl Iterator<Item = (&Kind, Interval)> {
        let spans = &self.spans[first..];
        let last_end = self.through.max(self.last().start);
        let later_starts = spans.iter().skip(1).map(|next| next.start);
        spans
            .iter()
            .zip(later_starts.chain([last_end]))
            .map(|(span, end)| (&span.kind, span.start..end))
    }

    /// When something was first observed.
    pub fn observed_from(&self) -> Option<Seconds> {
        let first_span = self.spans.iter().find(|span| span.kind != Kind::Unobserved);
        let first_bucket = self.buckets.first().map(|bucket| bucket.start);
        first_bucket.or(first_span.map(|span| span.start))
    }

    /// When something was last observed. The ledger must be settled.
    pub fn observed_until(&self) -> Seconds {
        match self.last().kind {
            Kind::Unobserved => self.last().start,
            _ => self.through,
        }
    }

    fn kind_at(&self, time: Seconds) -> Kind {
        let span = self.spans.iter().rfind(|span| span.start <= time);
        span.map_or(Kind::Unobserved, |span| span.kind.clone())
    }

    /// Takes from an earlier ledger of the same cluster what this one lacks: the time before its own
    /// start, and a gap in which the other ends. Both must be settled.
    pub fn fill_from(&mut self, earlier: &Self) {
        let Some(earlier_start) = earlier.observed_from() else {
            return;
        };
        let end = earlier.observed_until();
        let own_start = self.observed_from().unwrap_or(Seconds::MAX);
        let cut = if self.kind_at(end - 1) == Kind::Unobserved {
            end
        } else if earlier_start < own_start {
            own_start
        } else {
            return;
        };
        // Merged spans cannot be cut.
        let has_buckets_after_cut = !self.buckets.is_empty() && cut <= self.spans[0].start;
        if has_buckets_after_cut || cut < earlier.spans[0].start {
            return;
        }
        let kind_at_cut = self.kind_at(cut);
        let own = std::mem::replace(&mut self.spans, earlier.spans.clone());
        self.buckets.clone_from(&earlier.buckets);
        self.spans.retain(|span| span.start <= cut);
        self.record(cut, kind_at_cut);
        for span in own.into_iter().filter(|span| span.start > cut) {
            self.record(span.start, span.kind);
        }
    }

    /// Drops what is past the retention, and merges spans if there are too many.
    pub fn compact(&mut self, now: Seconds) {
        let horizon = floor(now, DAY) - RETENTION;
        self.expire(horizon, now);
        if self.spans.len() > MAX_SPANS {
            let at_least = self.spans.len() - MAX_SPANS + SPANS_MERGED;
            // An outage is kept whole, unless it has very many spans itself.
            let mut following = self.spans[at_least..].iter().take(SPANS_MERGED);
            let to_the_next_up = following.position(|span| span.kind == Kind::Up);
            self.merge_spans(at_least + to_the_next_up.unwrap_or(0), horizon);
        }
        self.merge_hours(floor(now - HOURS_KEPT, DAY));
    }

    /// Nothing expires for a day after a long gap, since the clock may yet be set back.
    fn expire(&mut self, horizon: Seconds, now: Seconds) {
        let is_recent_step = |(kind, at): (&Kind, Interval)| {
            *kind == Kind::Unobserved
                && at.end - at.start > LONGEST_TRUSTED_STEP
                && at.end > now - DAY
        };
        if self.span_intervals(0).any(is_recent_step) {
            return;
        }
        let buckets = self.bucket_intervals();
        let old_buckets = buckets.filter(|(_, at)| at.end <= horizon).count();
        self.buckets.drain(..old_buckets);
        let old_spans = self.spans[1..].partition_point(|next| next.start <= horizon);
        self.spans.drain(..old_spans);
    }

    pub fn bucket_intervals(&self) -> impl Iterator<Item = (&Bucket, Interval)> {
        let later_starts = self.buckets.iter().skip(1).map(|next| next.start);
        let ends = later_starts.chain([self.spans[0].start]);
        self.buckets
            .iter()
            .zip(ends)
            .map(|(bucket, end)| (bucket, bucket.start..end))
    }

    fn merge_spans(&mut self, count: usize, horizon: Seconds) {
        let merged: Vec<Span> = self.spans.drain(..count).collect();
        let ends = merged
            .iter()
            .skip(1)
            .map(|next| next.start)
            .chain([self.spans[0].start]);
        for (span, end) in merged.iter().zip(ends) {
            let mut start = span.start.max(horizon).min(end);
            // Once at least, since an outage may be shorter than a second.
            loop {
                let piece_end = end.min(floor(start, HOUR) + HOUR);
                self.merge_piece(&span.kind, start..piece_end);
                if piece_end == end {
                    break;
                }
                start = piece_end;
            }
        }
    }

    /// The piece lies within one hour.
    fn merge_piece(&mut self, kind: &Kind, piece: Interval) {
        let is_this_hour = |last: &mut Bucket| floor(last.start, HOUR) == floor(piece.start, HOUR);
        let mut bucket = self.buckets.pop_if(is_this_hour).unwrap_or_else(|| Bucket {
            start: piece.start,
            ends_down: self.buckets.last().is_some_and(|last| last.ends_down),
            ..Bucket::default()
        });
        bucket.totals.count(kind, piece.end - piece.start);
        match kind {
            Kind::Up => bucket.ends_down = false,
            Kind::Down { cause, .. } => {
                bucket.outages += u32::from(!bucket.ends_down);
                bucket.ends_down = true;
                bucket.reason.clone_from(&cause.reason);
            }
            Kind::Unobserved => {}
        }
        self.buckets.push(bucket);
    }

    fn merge_hours(&mut self, before: Seconds) {
        self.buckets.dedup_by(|later, earlier| {
            let is_same_day = floor(later.start, DAY) == floor(earlier.start, DAY);
            if later.start >= before || !is_same_day {
                return false;
            }
            earlier.totals.add(later.totals);
            earlier.outages += later.outages;
            earlier.ends_down = later.ends_down;
            if !later.reason.is_empty() {
                earlier.reason = std::mem::take(&mut later.reason);
            }
            true
        });
    }
}
