//! Converts times to and from date cells. A cell holds a serial: the days since 1899-12-30 in some time zone. A double
//! holds it to the microsecond until 2079.

use jiff::civil::{self, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::error::{Result, invalid};

const EPOCH: DateTime = civil::datetime(1899, 12, 30, 0, 0, 0, 0);
const MICROS_A_DAY: i64 = 86_400_000_000;

/// A moment is a date or a time, with as much detail as its text gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Instant(Timestamp),
    /// No zone was given, so the time is shown unchanged in every time zone.
    Wall(DateTime),
    Day(civil::Date),
}

impl Moment {
    /// Reads ISO 8601 with its dashes, so that no plain number passes for a date.
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = text.as_bytes();
        if bytes.len() < 10 || bytes[4] != b'-' || bytes[7] != b'-' {
            return None;
        }
        if bytes.len() == 10 {
            return text.parse().ok().map(Self::Day);
        }
        text.parse().map(Self::Instant).or_else(|_| text.parse().map(Self::Wall)).ok()
    }

    pub fn serial(self, zone: &TimeZone) -> f64 {
        const UNIX_EPOCH_SECONDS: i64 = 25_569 * 86_400;
        let since_epoch = match self {
            Self::Instant(instant) => {
                let offset = i64::from(zone.to_offset(instant).seconds());
                instant.as_duration() + SignedDuration::from_secs(UNIX_EPOCH_SECONDS + offset)
            }
            Self::Wall(wall) => wall.duration_since(EPOCH),
            Self::Day(day) => DateTime::from(day).duration_since(EPOCH),
        };
        since_epoch.as_micros() as i64 as f64 / MICROS_A_DAY as f64
    }

    pub fn instant(self, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Instant(instant) => Some(instant),
            Self::Wall(wall) => zone.to_timestamp(wall).ok(),
            Self::Day(day) => zone.to_timestamp(day.into()).ok(),
        }
    }
}

/// Returns the local time of a serial, or `None` past the year 9999, where a number in a date column is just a number.
pub fn wall_clock(serial: f64) -> Option<DateTime> {
    let days = serial.floor();
    let micros =
        (days as i64).checked_mul(MICROS_A_DAY)?.checked_add(((serial - days) * MICROS_A_DAY as f64).round() as i64)?;
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

pub fn instant(serial: f64, zone: &TimeZone) -> Option<Timestamp> {
    zone.to_timestamp(wall_clock(serial)?).ok()
}

pub fn from_unix(seconds: f64) -> Option<Timestamp> {
    let whole = seconds.floor();
    Timestamp::from_second(whole as i64)
        .ok()?
        .checked_add(SignedDuration::from_micros(((seconds - whole) * 1e6).round() as i64))
        .ok()
}

/// Formats a time of day or a duration, which can be negative or longer than a day: `25:02:03.5`.
pub fn clock_text(nanos: i128) -> String {
    const SECOND: i128 = 1_000_000_000;
    let sign = if nanos < 0 { "-" } else { "" };
    let seconds = nanos.abs() / SECOND;
    let fraction = format!(".{:09}", nanos.abs() % SECOND);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Formats an instant as the TypeScript connector does: `2023-11-14 22:15:00Z`.
pub fn as_text(instant: Timestamp) -> String {
    instant.to_string().replacen('T', " ", 1)
}

/// The time zone with an IANA name, as the `timezone` setting gives it.
pub fn zone(name: &str) -> Result<TimeZone> {
    if name.eq_ignore_ascii_case("UTC") {
        return Ok(TimeZone::UTC);
    }
    TimeZone::get(name).map_err(|_| {
        invalid("timezone", format!("names {name:?}, which is no time zone"))
            .advise("Use an IANA name, such as `Europe/Berlin`.")
    })
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn serials_match_the_documented_example() {
        assert_eq!(Moment::parse("2020-01-01").unwrap().serial(&TimeZone::UTC), 43831.0);
        assert_eq!(Moment::parse("2020-01-01T13:00:00+01:00").unwrap().serial(&TimeZone::UTC), 43831.5);
        assert_eq!(Moment::parse("20200101"), None);
    }

    #[test]
    fn an_instant_has_the_serial_of_its_wall_clock() {
        let (mut rng, zone) = (fastrand::Rng::with_seed(1), TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap());
        for _ in 0..10_000 {
            let time = Timestamp::new(rng.i64(-5_000_000_000..5_000_000_000), rng.i32(0..1_000_000_000)).unwrap();
            assert_eq!(Moment::Instant(time).serial(&zone), Moment::Wall(zone.to_datetime(time)).serial(&zone));
        }
    }

    #[test]
    fn microseconds_survive_a_date_cell() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let time = Timestamp::from_microsecond(rng.i64(-2_000_000_000_000_000..3_400_000_000_000_000)).unwrap();
            assert_eq!(instant(Moment::Instant(time).serial(&TimeZone::UTC), &TimeZone::UTC), Some(time));
        }
    }
}
