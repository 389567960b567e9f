//! The first day of the records that are wanted.

use std::fmt;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::selection::filter::Bound;

#[derive(Clone, Debug)]
pub struct Since {
    text: String,
    day: Day,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Day {
    Fixed(Date),
    /// The span is negative.
    Ago(Span),
}

impl Since {
    /// Reads `2026-01-01` or `12 months ago`. The day begins on the clock of `zone`.
    pub fn parse(text: &str, zone: TimeZone) -> Option<Self> {
        let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let day = if text.ends_with(" ago") {
            let Bound::Rolling(distance) = Bound::parse(&text)? else { return None };
            Day::Ago(distance.0)
        } else {
            // A time of day is refused, since it would be ignored.
            Day::Fixed(Date::strptime("%Y-%m-%d", &text).ok().filter(|day| day.year() >= 1970)?)
        };
        Some(Self { text, day, zone })
    }

    /// The Unix time at which the day begins, when it is `now`.
    pub fn start(&self, now: i64) -> i64 {
        let day = match self.day {
            Day::Fixed(day) => day,
            Day::Ago(span) => {
                self.zone.to_datetime(Timestamp::from_second(now).unwrap_or_default()).saturating_add(span).date()
            }
        };
        self.zone.to_timestamp(day.into()).map_or(0, |start| start.as_second().max(0))
    }
}

impl fmt::Display for Since {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn the_day_begins_on_the_configs_clock() {
        let now = "2026-03-31T23:30:00Z".parse::<Timestamp>().unwrap().as_second();
        for (text, start) in [
            ("2026-01-01", Some("2025-12-31T22:00:00Z")),
            (" 12 Months  ago", Some("2025-03-31T22:00:00Z")),
            ("1 day ago", Some("2026-03-30T22:00:00Z")),
            ("9000 years ago", Some("1970-01-01T00:00:00Z")),
            ("12 months", None),
            ("01/02/2026", None),
            ("26-01-02", None),
            ("2026-02-30", None),
        ] {
            let since = Since::parse(text, TimeZone::fixed(jiff::tz::offset(2)));
            let found = since.map(|since| Timestamp::from_second(since.start(now)).unwrap().to_string());
            assert_eq!(found.as_deref(), start, "{text}");
        }
    }
}
