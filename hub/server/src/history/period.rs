//! The range of time that a request asks about.

use clusterhub_core::config::durations;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::Deserialize;
use utoipa::IntoParams;

use super::ledger::{DAY, Interval, Seconds};
use crate::problem::Problem;

const MAX_STEPS: u16 = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// An RFC 3339 time, a UTC date, or a time ago such as 12h. By default a day before `until`.
    since: Option<String>,
    /// The same; by default, and at the latest, now.
    until: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Steps {
    /// Into how many equal parts to divide the range, up to 200.
    steps: Option<u16>,
}

fn read_time(
    parameter: &str,
    text: Option<&str>,
    now: Seconds,
) -> Result<Option<Seconds>, Problem> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(Some(time.as_second()));
    }
    if let Ok(midnight) =
        Date::strptime("%Y-%m-%d", text).and_then(|day| day.to_zoned(TimeZone::UTC))
    {
        return Ok(Some(midnight.timestamp().as_second()));
    }
    let ago = durations::from_flag(text).map_err(|_| {
        Problem::bad_request(format!(
            "{parameter} is {text:?}, but must be like 2027-01-04T06:00:00Z, 2027-01-04 or 12h"
        ))
    })?;
    Ok(Some(now - ago.as_secs() as Seconds))
}

impl Period {
    pub fn range(&self, now: Seconds) -> Result<Interval, Problem> {
        let until =
            read_time("until", self.until.as_deref(), now)?.map_or(now, |until| until.min(now));
        let since = read_time("since", self.since.as_deref(), now)?.unwrap_or(until - DAY);
        if since > until {
            return Err(Problem::bad_request(
                "since must be before until, and in the past",
            ));
        }
        Ok(since.max(0)..until.max(0))
    }
}

impl Steps {
    pub fn divide(&self, range: &Interval, usual: u16) -> Result<Vec<Interval>, Problem> {
        let count = self.steps.unwrap_or(usual);
        if count > MAX_STEPS {
            return Err(Problem::bad_request(format!(
                "steps may be {MAX_STEPS} at most"
            )));
        }
        let count = Seconds::from(count).min(range.end - range.start);
        let edge = |step: Seconds| range.start + (range.end - range.start) * step / count;
        Ok((0..count).map(|step| edge(step)..edge(step + 1)).collect())
    }
}

pub fn timestamp(seconds: Seconds) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_default()
}
