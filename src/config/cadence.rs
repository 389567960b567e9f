//! When a tab is refreshed: `every …` by the UTC calendar, `after …` from the last finish, or by cron in local time.

use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::civil::{self, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, ToSpan};

const MONDAY: i64 = 4 * DAY;
const DAY: i64 = 86_400;
const SHORTEST_MONTH: i64 = 28 * DAY;
const JANUARY_1970: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

/// Months and seconds apart, since months differ in length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Length {
    months: i64,
    seconds: i64,
    in_weeks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cadence {
    Every { period: Length, offset: Length },
    After(Length),
    Cron(Box<Cron>, TimeZone),
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let counted = if text.starts_with(|first: char| first.is_ascii_alphabetic()) {
            format!("1 {text}")
        } else {
            text.clone()
        };
        let span: Span = counted
            .parse()
            .map_err(|_| format!("{text:?} is not a length of time, such as `90 seconds` or `1 day 6 hours`"))?;
        let months = i64::from(span.get_years()) * 12 + i64::from(span.get_months());
        let rest = span
            .years(0)
            .months(0)
            .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
            .unwrap_or(SignedDuration::MAX);
        if span.is_negative() || rest.subsec_nanos() != 0 || months > 1200 || rest.as_secs() > 36_500 * DAY {
            return Err(format!("{text:?} must be from zero to a hundred years, in whole seconds"));
        }
        Ok(Self { months, seconds: rest.as_secs(), in_weeks: span.get_weeks() > 0 })
    }
}

impl Length {
    /// In seconds, where every month is a February.
    pub fn at_least(self) -> i64 {
        self.months / 12 * 365 * DAY + self.months % 12 * SHORTEST_MONTH + self.seconds
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        let later = start.to_zoned_datetime(TimeZone::UTC).saturating_add(self.months.months()).timestamp();
        later.saturating_add(SignedDuration::from_secs(self.seconds)).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Cadence {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        if text.starts_with(|first: char| first.is_ascii_digit() || "*@".contains(first)) {
            return Self::cron(&text);
        }
        let (verb, rest) = text.split_once(' ').unwrap_or((&text, ""));
        let (period, offset) =
            rest.split_once(" offset ").map_or((rest, None), |(period, offset)| (period, Some(offset)));
        if !matches!(verb, "every" | "after") {
            return Err("it must start with `every` or `after`, or be a cron expression".into());
        }
        let (period, offset): (Length, Option<Length>) = (period.parse()?, offset.map(str::parse).transpose()?);
        match (verb, offset.unwrap_or_default()) {
            _ if period.at_least() == 0 => Err("the period must be at least a second".into()),
            ("after", _) if offset.is_some() => Err("`after` counts from the last finish, and takes no offset".into()),
            ("after", _) => Ok(Self::After(period)),
            _ if period.months > 0 && period.seconds > 0 => {
                Err("a period cannot mix months with days or less; use `offset` for the day".into())
            }
            (_, offset) if offset.at_least() >= period.at_least() || (offset.months > 0 && period.months == 0) => {
                Err("the offset must be shorter than the period, in which a month counts as 28 days".into())
            }
            (_, offset) => Ok(Self::Every { period, offset }),
        }
    }
}

impl Cadence {
    fn cron(text: &str) -> Result<Self, String> {
        // As in Vixie cron, a job with fixed times runs once a day when the clocks skip or repeat one of them.
        let rules = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
        let cron = rules.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(text).map_err(|why| {
            format!("it must start with `every` or `after`, or be a cron expression of five fields ({why})")
        })?;
        if occurrence_after(&cron, &TimeZone::UTC, Timestamp::UNIX_EPOCH) == Timestamp::MAX {
            return Err("the cron expression matches no date".into());
        }
        Ok(Self::Cron(Box::new(cron), TimeZone::UTC))
    }

    /// Puts a cron expression on a local clock. `every` stays on the UTC calendar.
    pub fn in_zone(self, zone: &TimeZone) -> Self {
        match self {
            Self::Cron(cron, _) => Self::Cron(cron, zone.clone()),
            other => other,
        }
    }

    /// About how many seconds lie between two refreshes.
    pub fn period_seconds(&self) -> i64 {
        match self {
            Self::Every { period, .. } | Self::After(period) => period.at_least(),
            Self::Cron(cron, zone) => {
                let first = occurrence_after(cron, zone, Timestamp::UNIX_EPOCH);
                occurrence_after(cron, zone, first).as_second() - first.as_second()
            }
        }
    }

    /// Takes the offset of `other`, if that is later in the same period.
    pub fn not_before(self, other: &Self) -> Self {
        match (&self, other) {
            (Self::Every { period, offset }, Self::Every { period: theirs, offset: later })
                if period == theirs && later.at_least() > offset.at_least() =>
            {
                other.clone()
            }
            _ => self,
        }
    }

    /// When a tab is due again after a refresh from `started` to `finished`. Slots that pass meanwhile are one.
    pub fn next(&self, started: Timestamp, finished: Timestamp) -> Timestamp {
        match *self {
            Self::Every { period, offset } => nth_slot(period, offset, slot_number(period, offset, started) + 1),
            Self::After(period) => period.after(finished),
            Self::Cron(ref cron, ref zone) => occurrence_after(cron, zone, started),
        }
    }

    /// The last slot that has begun, where there are slots.
    pub fn slot(&self, now: Timestamp) -> Option<Timestamp> {
        match *self {
            Self::Every { period, offset } => Some(nth_slot(period, offset, slot_number(period, offset, now))),
            Self::After(_) => None,
            Self::Cron(ref cron, ref zone) => {
                cron.find_previous_occurrence(&on_the_clock(now, zone), true).ok().map(|time| time.timestamp())
            }
        }
    }
}

fn occurrence_after(cron: &Cron, zone: &TimeZone, time: Timestamp) -> Timestamp {
    cron.find_next_occurrence(&on_the_clock(time, zone), false).map_or(Timestamp::MAX, |time| time.timestamp())
}

/// The local time in whole seconds, which is what a cron expression matches.
fn on_the_clock(time: Timestamp, zone: &TimeZone) -> jiff::ZonedDateTime {
    Timestamp::from_second(time.as_second()).unwrap_or(time).to_zoned_datetime(zone.clone())
}

/// Slots count from the start of 1970, or from its first Monday if the period is in weeks.
fn nth_slot(period: Length, offset: Length, number: i64) -> Timestamp {
    let origin = Timestamp::from_second(if period.in_weeks { MONDAY } else { 0 }).unwrap_or_default();
    let length = Length {
        months: period.months * number + offset.months,
        seconds: period.seconds * number + offset.seconds,
        in_weeks: false,
    };
    length.after(origin)
}

fn slot_number(period: Length, offset: Length, now: Timestamp) -> i64 {
    let date = TimeZone::UTC.to_datetime(now);
    let at_most = match period.months {
        0 => now.as_second().div_euclid(period.seconds),
        months => (i64::from(date.year() - JANUARY_1970.year()) * 12 + i64::from(date.month()) - 1).div_euclid(months),
    };
    (at_most - 3..=at_most).rev().find(|&number| nth_slot(period, offset, number) <= now).unwrap_or(at_most)
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn cron_follows_the_local_clock_and_every_does_not() {
        // In 2026 Berlin's clocks skip 02:00 to 03:00 on 29 March, and repeat that hour on 25 October.
        for (text, start, expected) in [
            ("0 9 * * *", "03-28T00:00", ["03-28T08:00", "03-29T07:00", "03-30T07:00"]),
            ("0 9 * * MON-FRI", "10-23T00:00", ["10-23T07:00", "10-26T08:00", "10-27T08:00"]),
            ("30 2 * * *", "03-28T00:00", ["03-28T01:30", "03-29T01:00", "03-30T00:30"]),
            ("30 2 * * *", "10-24T00:00", ["10-24T00:30", "10-25T00:30", "10-26T01:30"]),
            ("30 2,14 * * *", "10-25T00:00", ["10-25T00:30", "10-25T13:30", "10-26T01:30"]),
            ("0 * * * *", "10-24T23:30", ["10-25T00:00", "10-25T01:00", "10-25T02:00"]),
            ("0 18 L * *", "01-31T18:00", ["02-28T17:00", "03-31T16:00", "04-30T16:00"]),
            ("@daily", "03-28T12:00", ["03-28T23:00", "03-29T22:00", "03-30T22:00"]),
            ("every 1 day offset 9 hours", "03-28T00:00", ["03-28T09:00", "03-29T09:00", "03-30T09:00"]),
        ] {
            let cadence = text.parse::<Cadence>().unwrap().in_zone(&TimeZone::get("Europe/Berlin").unwrap());
            let time = |text: &str| format!("2026-{text}Z").parse::<Timestamp>().unwrap();
            let mut started = time(start);
            for due in expected.map(time) {
                assert_eq!(cadence.next(started, started), due, "{text}");
                assert_ne!(cadence.slot(due - SignedDuration::from_millis(1)), Some(due), "{text}");
                started = due + SignedDuration::from_millis(300);
                assert_eq!(cadence.slot(started), Some(due), "{text}");
                assert_eq!(cadence.slot(due + SignedDuration::from_mins(59)), Some(due), "{text}");
            }
        }
    }

    #[test]
    fn a_wrong_cron_expression_says_why() {
        for (text, part) in [("0 25 * * *", "five fields"), ("15 minutes", "`every`"), ("0 0 30 2 *", "no date")] {
            let error = text.parse::<Cadence>().unwrap_err();
            assert!(error.contains(part), "{text}: {error}");
        }
    }
}
