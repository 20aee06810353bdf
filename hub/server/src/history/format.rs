//! How a ledger is stored: one line of JSON with a version. `docs/formats.md` describes it.
//!
//! What a release has written must stay readable, so a change of this format needs a new version.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::ledger::{Bucket, Cause, Kind, Ledger, Seconds, Span, Totals};

const VERSION: u32 = 1;
/// Only the latest causes keep their message.
const MESSAGES_KEPT: usize = 10;
pub const MAX_MESSAGE_BYTES: usize = 240;
/// Twice what the hub ever writes.
pub const MAX_BYTES: usize = 32 << 10;
/// Later times are refused, so that no arithmetic on them overflows. This one is in the year 2514.
const LATEST: Seconds = 1 << 34;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    watcher: String,
    through: Seconds,
    /// Each is a reason and a message.
    causes: Vec<(String, String)>,
    buckets: Vec<StoredBucket>,
    spans: Vec<StoredSpan>,
}

/// Start; seconds up, down and expected; outages; the index of its cause; whether it ends down.
#[derive(Deserialize, Serialize)]
struct StoredBucket(Seconds, u32, u32, u32, u16, usize, u8);

/// Seconds since the previous span's start, or since the epoch; and a code for its kind.
#[derive(Deserialize, Serialize)]
struct StoredSpan(Seconds, usize);

const UP: usize = 0;
const UNOBSERVED: usize = 1;
/// The code of an outage is this, plus twice the index of its cause, plus one if it is expected.
const FIRST_OUTAGE: usize = 2;

#[derive(Default)]
struct Causes {
    list: Vec<(String, String)>,
    places: HashMap<(String, String), usize>,
}

impl Causes {
    fn place(&mut self, reason: &str, message: &str) -> usize {
        let mut cause = (reason.to_owned(), message.to_owned());
        if self.list.len() >= MESSAGES_KEPT && !self.places.contains_key(&cause) {
            cause.1.clear();
        }
        *self.places.entry(cause).or_insert_with_key(|cause| {
            self.list.push(cause.clone());
            self.list.len() - 1
        })
    }
}

pub fn encode(ledger: &Ledger) -> String {
    let mut causes = Causes::default();
    let mut spans = Vec::new();
    // Newest first, since those get the messages.
    for (index, span) in ledger.spans.iter().enumerate().rev() {
        let code = match &span.kind {
            Kind::Up => UP,
            Kind::Unobserved => UNOBSERVED,
            Kind::Down { cause, expected } => {
                FIRST_OUTAGE
                    + 2 * causes.place(&cause.reason, &cause.message)
                    + usize::from(*expected)
            }
        };
        let previous_start = ledger.spans[..index]
            .last()
            .map_or(0, |previous| previous.start);
        spans.push(StoredSpan(span.start - previous_start, code));
    }
    spans.reverse();
    let store = |bucket: &Bucket| {
        let Totals { up, down, expected } = bucket.totals;
        StoredBucket(
            bucket.start,
            up as u32,
            down as u32,
            expected as u32,
            bucket.outages.try_into().unwrap_or(u16::MAX),
            causes.place(&bucket.reason, ""),
            bucket.ends_down.into(),
        )
    };
    let stored = Stored {
        version: VERSION,
        watcher: ledger.watcher.clone(),
        through: ledger.through,
        buckets: ledger.buckets.iter().map(store).collect(),
        causes: causes.list,
        spans,
    };
    serde_json::to_string(&stored).expect("it has only numbers and text")
}

/// The error continues the sentence "The history ...".
pub fn decode(text: &str) -> Result<Ledger, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("is longer than {MAX_BYTES} bytes"));
    }
    let damaged = |error: serde_json::Error| format!("is damaged at byte {}", error.column());
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    if version != VERSION {
        return Err(format!(
            "has the version {version}, which a later release wrote"
        ));
    }
    let stored: Stored = serde_json::from_str(text).map_err(damaged)?;
    stored
        .into_ledger()
        .ok_or_else(|| "is damaged: its times or causes do not fit together".into())
}

impl Stored {
    fn into_ledger(self) -> Option<Ledger> {
        let cause = |(reason, message)| Arc::new(Cause { reason, message });
        let causes: Vec<Arc<Cause>> = self.causes.into_iter().map(cause).collect();
        let mut buckets = Vec::new();
        for StoredBucket(start, up, down, expected, outages, cause, ends_down) in self.buckets {
            buckets.push(Bucket {
                start,
                totals: Totals {
                    up: up.into(),
                    down: down.into(),
                    expected: expected.into(),
                },
                outages: outages.into(),
                reason: causes.get(cause)?.reason.clone(),
                ends_down: ends_down != 0,
            });
        }
        let mut spans = Vec::new();
        let mut start: Seconds = 0;
        for StoredSpan(after, code) in self.spans {
            start = start.checked_add(after)?;
            let kind = match code {
                UP => Kind::Up,
                UNOBSERVED => Kind::Unobserved,
                _ => Kind::Down {
                    cause: causes.get((code - FIRST_OUTAGE) / 2)?.clone(),
                    expected: code % 2 == 1,
                },
            };
            spans.push(Span { start, kind });
        }
        let ledger = Ledger {
            buckets,
            spans,
            watcher: self.watcher,
            through: self.through,
        };
        is_sound(&ledger).then_some(ledger)
    }
}

fn is_sound(ledger: &Ledger) -> bool {
    let bucket_starts = ledger.buckets.iter().map(|bucket| bucket.start);
    let span_starts = ledger.spans.iter().map(|span| span.start);
    let times = [0]
        .into_iter()
        .chain(bucket_starts)
        .chain(span_starts)
        .chain([LATEST]);
    let fits = |(bucket, interval): (&Bucket, std::ops::Range<Seconds>)| {
        interval.end - interval.start <= super::ledger::DAY
            && bucket.totals.unobserved(&interval) >= 0
    };
    !ledger.spans.is_empty()
        && times.is_sorted()
        && (0..LATEST).contains(&ledger.through)
        && ledger.bucket_intervals().all(fits)
}
