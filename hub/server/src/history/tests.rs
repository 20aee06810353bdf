//! The ledger, its questions and its format, against a model that forgets nothing.

use std::sync::Arc;

use cluster_tracker::ClusterId;
use clusterhub_core::{fleet::view::ClusterView, kubernetes::Labels};

use super::{
    format::{self, MAX_BYTES, MAX_MESSAGE_BYTES},
    ledger::{Cause, DAY, HOUR, Interval, Kind, Ledger, Seconds, Totals},
    questions::count,
    report::{self, Report},
    timeline::Timeline,
};

const MIDNIGHT: Seconds = 20_000 * DAY;

fn down(message: &str, expected: bool) -> Kind {
    let cause = Cause {
        reason: "ConnectTimeout".into(),
        message: message.into(),
    };
    Kind::Down {
        cause: Arc::new(cause),
        expected,
    }
}

/// A cluster that goes down every few minutes for 45 days, under a hub that restarts now and then.
fn voyage(seed: u64) -> (Ledger, Vec<(Interval, Kind)>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut now = MIDNIGHT + random.i64(0..DAY);
    let mut ledger = Ledger::new("hub", now);
    let mut model = Vec::new();
    while now < MIDNIGHT + 45 * DAY {
        let kind = match random.u8(0..20) {
            0 => Kind::Unobserved,
            1..10 => Kind::Up,
            choice => down(&format!("{now:\"<MAX_MESSAGE_BYTES$}"), choice > 16),
        };
        ledger.record(now, kind.clone());
        ledger.compact(now);
        let length = if random.u16(0..3000) == 0 {
            DAY
        } else {
            random.i64(0..400)
        };
        model.push((now..now + length, kind));
        now += length;
        ledger.through = now;
        if random.u16(0..200) == 0 {
            let stored = format::encode(&ledger);
            assert!(stored.len() <= MAX_BYTES / 2, "{}", stored.len());
            ledger = format::decode(&stored).unwrap();
        }
    }
    (ledger, model)
}

fn true_totals(model: &[(Interval, Kind)], range: &Interval) -> Totals {
    let mut totals = Totals::default();
    for (at, kind) in model {
        totals.count(
            kind,
            (at.end.min(range.end) - at.start.max(range.start)).max(0),
        );
    }
    totals
}

#[test]
fn a_flapping_ship_keeps_35_whole_days_exact_in_bounded_space() {
    for seed in 0..3 {
        let (ledger, model) = voyage(seed);
        let today = ledger.through / DAY * DAY;
        for day in 1..=35 {
            let range = today - day * DAY..today - (day - 1) * DAY;
            assert_eq!(ledger.rounded(&range), range);
            assert_eq!(
                ledger.totals(&range),
                true_totals(&model, &range),
                "day {day}"
            );
        }
    }
}

#[test]
fn any_range_is_exact_once_rounded_and_counts_each_outage_once() {
    let (ledger, model) = voyage(7);
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..100 {
        let start = ledger.through - random.i64(1..35 * DAY);
        let asked = start..random.i64(start + 1..=ledger.through);
        let range = ledger.rounded(&asked);
        assert!(asked.start - range.start < DAY && range.end - asked.end < DAY);
        assert_eq!(ledger.totals(&range), true_totals(&model, &range));

        let observed = model.iter().filter(|(_, kind)| *kind != Kind::Unobserved);
        let mut was_up = true;
        let mut began = 0;
        for (at, kind) in observed {
            began += u32::from(was_up && *kind != Kind::Up && range.contains(&at.start));
            was_up = *kind == Kind::Up;
        }
        // One more may have been going on when the range opened.
        assert!(
            (began..=began + 1).contains(&count(&ledger.outages(&range))),
            "{range:?}"
        );
    }
}

#[test]
fn an_outage_that_spans_a_crash_stays_one_and_the_crash_is_not_uptime() {
    let mut ledger = Ledger::new("hub", 0);
    ledger.record(0, Kind::Up);
    ledger.settle(&[0..100, 130..200], 200);
    ledger.record(190, down("first", false));
    ledger.settle(&[0..100, 130..300, 350..400], 400);
    ledger.record(400, down("second", true));
    ledger.settle(&[130..300, 350..500], 600);

    let totals = ledger.totals(&(0..600));
    assert_eq!(
        totals,
        Totals {
            up: 160,
            down: 160,
            expected: 100
        }
    );
    assert_eq!(totals.unobserved(&(0..600)), 30 + 50 + 100);
    let outages = ledger.outages(&(0..600));
    let [outage] = &outages[..] else {
        panic!("{outages:?}")
    };
    assert_eq!(
        (
            outage.start,
            outage.last_down,
            outage.cause.message.as_str()
        ),
        (190, 500, "first")
    );
    assert!(!outage.has_ended && !outage.is_expected);
}

#[test]
fn a_clock_that_is_set_back_cannot_reorder_the_past() {
    let mut ledger = Ledger::new("hub", 100);
    ledger.record(100, Kind::Up);
    ledger.record(200, down("", false));
    ledger.record(150, Kind::Up);
    ledger.settle(&[0..100, 100..300], 300);
    assert_eq!(
        format::decode(&format::encode(&ledger)).as_ref(),
        Ok(&ledger)
    );
    assert_eq!(ledger.totals(&(100..300)).up, 200);
}

/// As version 1 wrote it. Never edit this.
const VERSION_1: &str = concat!(
    r#"{"version":1,"watcher":"hub-0","through":7400,"#,
    r#""causes":[["DnsFailed","no such host"],["ConnectTimeout",""]],"#,
    r#""buckets":[[3600,3000,500,100,4,1,0]],"spans":[[7200,0],[50,2],[20,1],[30,3],[40,0]]}"#,
);

#[test]
fn version_1_is_read_and_written_as_it_always_was() {
    let ledger = format::decode(VERSION_1).unwrap();
    assert_eq!(
        ledger.totals(&(0..7400)),
        Totals {
            up: 3110,
            down: 520,
            expected: 140
        }
    );
    assert_eq!(count(&ledger.outages(&(0..7400))), 5);
    assert_eq!(format::encode(&ledger), VERSION_1);
}

#[test]
fn a_later_or_damaged_history_is_refused_with_the_cause() {
    for (old, new, cause) in [
        (r#""version":1"#, r#""version":2"#, "a later release"),
        ("]]}", "", "damaged at byte"),
        ("[50,2]", "[-50,2]", "do not fit"),
        ("[50,2]", "[50,9]", "do not fit"),
        ("[50,2]", "[9223372036854775807,2]", "do not fit"),
        ("3000", "4000", "do not fit"),
    ] {
        let problem = format::decode(&VERSION_1.replace(old, new)).unwrap_err();
        assert!(problem.contains(cause), "{new}: {problem}");
    }
}

fn ledger_of(spans: &[(Seconds, Kind)], through: Seconds) -> Ledger {
    let mut ledger = Ledger::new("hub", spans[0].0);
    for (start, kind) in spans {
        ledger.record(*start, kind.clone());
    }
    ledger.through = through;
    ledger
}

fn report_on(ledger: &Ledger, range: Interval) -> clusterhub_api::rest::Availability {
    let view = ClusterView::of_removed(&ClusterId::new("n", "a"), &Labels::new());
    report::availability(view, ledger, &range)
}

#[test]
fn a_report_weighs_a_cause_by_its_part_of_the_range() {
    let refused = Kind::Down {
        cause: Arc::new(Cause {
            reason: "ConnectionRefused".into(),
            message: String::new(),
        }),
        expected: false,
    };
    let spans = [
        (0, down("", false)),
        (8 * HOUR, Kind::Up),
        (9 * HOUR, refused),
        (12 * HOUR, Kind::Up),
    ];
    let cluster = report_on(&ledger_of(&spans, DAY), 8 * HOUR - 300..DAY);
    assert_eq!(cluster.reason.as_deref(), Some("ConnectionRefused"));
    assert_eq!(cluster.other_reasons, ["ConnectTimeout"]);
}

#[test]
fn a_report_names_a_cluster_that_nobody_watched_for_long() {
    let mut report = Report::new(&(0..DAY), None);
    for gap in [11 * HOUR, 20, 0] {
        let ledger = ledger_of(&[(0, Kind::Unobserved), (gap, Kind::Up)], DAY);
        report.add(report_on(&ledger, 0..DAY));
    }
    let report = report.finish();
    assert_eq!(
        Vec::from_iter(report.items.iter().map(|one| one.unobserved_seconds)),
        [11 * HOUR]
    );
    assert_eq!((report.briefly_unobserved, report.total.affected), (1, 0));
}

#[test]
fn a_timeline_does_not_add_up_outages_that_followed_each_other() {
    let mut timeline = Timeline::new(vec![0..HOUR, HOUR..DAY]);
    for start in [10, 10, 100, 100] {
        let spans = [
            (0, Kind::Up),
            (start, down("", false)),
            (start + 90, Kind::Up),
        ];
        timeline.add(&ledger_of(&spans, DAY), DAY);
    }
    let steps = timeline.finish();
    let figures = Vec::from_iter(steps.iter().map(|step| (step.down, step.peak_down)));
    assert_eq!(figures, [(4, Some(2)), (0, Some(0))]);
}

#[test]
fn a_long_history_is_not_moved_by_a_clock_that_is_years_behind() {
    let (mut ledger, _) = voyage(0);
    let before = ledger.clone();
    assert!(!ledger.rewind(DAY));
    assert_eq!(ledger, before);
}
