//! Offline windows, in a site's own time zone. The time is passed in.

use std::ops::Range;

use clusterhub_api::OfflineWindow;
use jiff::{
    SignedDuration, Timestamp, ToSpan,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};

const DAY: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
pub struct OfflineSpan {
    /// After the midnight at which its day starts, on the wall clock.
    opens: SignedDuration,
    closes: SignedDuration,
    /// Empty for every day.
    days: Vec<Weekday>,
    zone: TimeZone,
}

/// The zones are built into the program. The error names the zone.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    let known = TimeZone::get(name.trim())
        .ok()
        .filter(|zone| !zone.is_unknown());
    known.ok_or_else(|| format!("{name:?} is not a time zone such as Europe/Berlin"))
}

fn time_of_day(text: &str) -> Result<SignedDuration, String> {
    if text == "24:00" {
        return Ok(DAY);
    }
    let time = Time::strptime("%H:%M", text);
    let time = time.map_err(|_| format!("{text:?} is not a time such as 22:00"))?;
    Ok(time.duration_since(Time::midnight()))
}

fn weekday(text: &str) -> Result<Weekday, String> {
    let given = text.trim();
    let is_named = |day: &Weekday| {
        let name = format!("{day:?}");
        name.eq_ignore_ascii_case(given) || name[..3].eq_ignore_ascii_case(given)
    };
    let found = Weekday::Monday.cycle_forward().take(7).find(is_named);
    found.ok_or_else(|| format!("{text:?} is not a day such as Mon"))
}

impl OfflineSpan {
    /// `own_zone` is the cluster's, which overrides the window's. The error starts with the field.
    pub fn read(spec: &OfflineWindow, own_zone: Option<&TimeZone>) -> Result<Self, String> {
        let within = |field: &'static str| move |problem: String| format!("{field}: {problem}");
        let opens = time_of_day(&spec.from).map_err(within("from"))?;
        let closes = time_of_day(&spec.to).map_err(within("to"))?;
        let days = spec.days.iter().map(|day| weekday(day));
        let zone = match (own_zone, &spec.time_zone) {
            (Some(own), _) => own.clone(),
            (None, Some(name)) => zone(name).map_err(within("timeZone"))?,
            (None, None) => TimeZone::UTC,
        };
        Ok(Self {
            opens,
            closes: if closes <= opens {
                closes + DAY
            } else {
                closes
            },
            days: days.collect::<Result<_, _>>().map_err(within("days"))?,
            zone,
        })
    }

    /// Each time that it opens, from yesterday until eight days on.
    pub fn occurrences(&self, now: Timestamp) -> impl Iterator<Item = Range<Timestamp>> {
        let today = self.zone.to_datetime(now).date();
        let days = today.saturating_sub(1.day()).series(1.day()).take(10);
        days.filter(|day| self.days.is_empty() || self.days.contains(&day.weekday()))
            .filter_map(|day| self.on(day))
    }

    /// When the clocks go back and a time comes twice, the window includes both. A time that is
    /// skipped moves later by the length of the gap.
    fn on(&self, day: Date) -> Option<Range<Timestamp>> {
        let at = |offset: SignedDuration| {
            let wall_clock = day.to_datetime(Time::midnight()).saturating_add(offset);
            self.zone.to_ambiguous_timestamp(wall_clock)
        };
        Some(at(self.opens).compatible().ok()?..at(self.closes).later().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(spec: Value) -> Result<OfflineSpan, String> {
        OfflineSpan::read(&serde_json::from_value(spec).unwrap(), None)
    }

    fn next(spec: Value, now: &str) -> String {
        let now = now.parse().unwrap();
        let window = read(spec).unwrap();
        let next = window
            .occurrences(now)
            .find(|range| range.end > now)
            .unwrap();
        format!("{} {}", next.start, next.end)
    }

    fn berlin(from: &str, to: &str) -> Value {
        json!({"from": from, "to": to, "timeZone": "europe/berlin"})
    }

    #[test]
    fn a_night_is_an_hour_shorter_in_spring_and_longer_in_autumn() {
        let night = |now| next(berlin("22:00", "6:00"), now);
        assert_eq!(
            night("2027-03-28T01:30Z"),
            "2027-03-27T21:00:00Z 2027-03-28T04:00:00Z"
        );
        assert_eq!(
            night("2027-10-31T01:30Z"),
            "2027-10-30T20:00:00Z 2027-10-31T05:00:00Z"
        );
    }

    #[test]
    fn a_time_that_is_skipped_or_repeated_still_bounds_a_window() {
        let early = |now| next(berlin("02:15", "02:45"), now);
        assert_eq!(
            early("2027-03-28T00:00Z"),
            "2027-03-28T01:15:00Z 2027-03-28T01:45:00Z"
        );
        assert_eq!(
            early("2027-10-31T00:00Z"),
            "2027-10-31T00:15:00Z 2027-10-31T01:45:00Z"
        );
    }

    #[test]
    fn a_day_is_the_one_on_which_the_window_opens_at_the_site() {
        let spec = json!({
            "from": "22:00",
            "to": "06:00",
            "days": ["FRIDAY"],
            "timeZone": "America/Los_Angeles",
        });
        let saturday_at_dawn = "2027-01-09T13:00Z";
        assert_eq!(
            next(spec, saturday_at_dawn),
            "2027-01-09T06:00:00Z 2027-01-09T14:00:00Z"
        );
        let sunday = json!({"from": "00:00", "to": "24:00", "days": ["sun"]});
        assert_eq!(
            next(sunday, saturday_at_dawn),
            "2027-01-10T00:00:00Z 2027-01-11T00:00:00Z"
        );
    }

    #[test]
    fn a_bad_value_is_named_with_its_field() {
        for (field, value) in [
            ("timeZone", json!("Europe/Berlim")),
            ("timeZone", json!("Etc/Unknown")),
            ("to", json!("25:00")),
            ("days", json!(["Mo"])),
        ] {
            let mut spec = berlin("22:00", "06:00");
            spec[field] = value;
            assert!(
                read(spec).unwrap_err().starts_with(&format!("{field}: \"")),
                "{field}"
            );
        }
    }
}
