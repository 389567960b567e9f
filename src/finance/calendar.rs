//! Days and months on the clock of `timezone`.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

/// Unix seconds.
pub type Time = i64;
/// A month, by its first day.
pub type Month = Date;

pub const DAY: Time = 86_400;

#[derive(Clone, Debug)]
pub struct Calendar {
    pub zone: TimeZone,
    pub now: Time,
}

impl Calendar {
    pub fn day(&self, time: Time) -> Date {
        self.zone.to_datetime(Timestamp::from_second(time).unwrap_or(Timestamp::MAX)).date()
    }

    pub fn month(&self, time: Time) -> Month {
        self.day(time).first_of_month()
    }

    pub fn running_month(&self) -> Month {
        self.month(self.now)
    }

    /// The latest month that has ended.
    pub fn closed_month(&self) -> Month {
        self.running_month().saturating_sub(1.month())
    }

    /// The first second after a month.
    pub fn end(&self, month: Month) -> Time {
        self.zone.to_timestamp(month.saturating_add(1.month()).into()).map_or(Time::MAX, Timestamp::as_second)
    }

    /// The months from `first` to the running one.
    pub fn months_from(&self, first: Month) -> impl Iterator<Item = Month> + use<> {
        let last = self.running_month();
        first.series(1.month()).take_while(move |month| *month <= last)
    }

    /// States a report's day, which is today unless one is given, and the clock on which its days and months end.
    pub fn dateline(&self, day: Option<Date>) -> String {
        format!("{} ({})", day.unwrap_or(self.day(self.now)), self.zone.iana_name().unwrap_or("UTC"))
    }
}
