//! Reads dates and times as people write them. This file picks a `strptime` format, and jiff parses the value.

use std::sync::LazyLock;

use jiff::Span;
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};
use regex_lite::Regex;

use super::DateOrder;
use crate::model::dates::Moment;

const CLOCK_FORMATS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
/// A space in a format matches any amount of white space, or none.
const OFFSET_FORMATS: [&str; 3] = ["", " %:::z", " %z"];
/// Names that stand for several zones, such as `CST`, `BST` and `IST`, are left out.
const ZONES: &str =
    "Z+00 UTC+00 GMT+00 EST-05 EDT-04 MST-07 MDT-06 PST-08 PDT-07 CET+01 CEST+02 JST+09 AEST+10 AEDT+11";
/// Written with two digits, these years could as well be a century earlier.
const FAR_YEARS: std::ops::RangeInclusive<i16> = 2040..=2068;

impl Moment {
    /// Returns the year, if the `text` that this was read from does not give its century.
    fn short_year(self, text: &str) -> Option<i16> {
        let has_century = text.as_bytes().windows(4).any(|four| four.iter().all(u8::is_ascii_digit));
        (!has_century).then(|| Some(Offset::UTC.to_datetime(self.instant(&TimeZone::UTC)?).year()))?
    }

    pub fn has_doubtful_century(self, text: &str) -> bool {
        self.short_year(text).is_some_and(|year| FAR_YEARS.contains(&year))
    }

    /// Moves a year that `text` gives as two digits into the hundred years from `first`.
    pub fn with_years_from(self, first: i16, text: &str) -> Option<Self> {
        let Some(year) = self.short_year(text) else { return Some(self) };
        let shift = Span::new().years(first + (year - first).rem_euclid(100) - year);
        let moved = |wall: DateTime| wall.checked_add(shift).ok();
        Some(match self {
            Self::Day(day) => Self::Day(moved(day.into())?.date()),
            Self::Wall(wall) => Self::Wall(moved(wall)?),
            Self::Instant(at) => Self::Instant(Offset::UTC.to_timestamp(moved(Offset::UTC.to_datetime(at))?).ok()?),
        })
    }
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    /// Reads text that can only be a date. Versions, bank codes and ids look like `1.2.10`, `10-11-12` and `20260314`.
    pub fn read(self, text: &str) -> Option<Moment> {
        self.read_if(text, |fields, separator| {
            fields[2].len() == 4
                || separator == "/"
                || (separator == "." && fields.iter().all(|field| field.len() == 2))
        })
    }

    pub fn read_iso(text: &str) -> Option<Moment> {
        // The parser would drop a zone's name in brackets, and take a bare number for an hour.
        Moment::parse(text).filter(|_| text.len() == 10 || (text.contains(':') && !text.contains('[')))
    }

    /// Reads text that is known to be a date.
    pub fn read_known(self, text: &str) -> Option<Moment> {
        match text.len() {
            _ if !text.starts_with(['1', '2', '9']) || !text.bytes().all(|byte| byte.is_ascii_digit()) => {
                self.read_if(text, |_, _| true)
            }
            8 => Date::strptime("%Y%m%d", text).ok().map(Moment::Day),
            // As Unix milliseconds, such values would all be in 1976.
            12 if matches!(&text[..2], "19" | "20") => DateTime::strptime("%Y%m%d%H%M", text).ok().map(Moment::Wall),
            14 => DateTime::strptime("%Y%m%d%H%M%S", text).ok().map(Moment::Wall),
            _ => None,
        }
    }

    /// Nobody who writes `14.03.26` puts a short year first, and few who write `14-Mar-26` do.
    pub fn is_usual_for(self, text: &str) -> bool {
        self != Self::Ymd
            || (text.split_once('.').is_none_or(|(first, _)| first.len() > 2)
                && !Self::has_name_amid_short_numbers(text))
    }

    /// In `26-Mar-14`, either number can be the year.
    pub fn has_name_amid_short_numbers(text: &str) -> bool {
        let is_short = |field: &str| (1..=2).contains(&field.bytes().take_while(u8::is_ascii_digit).count());
        let mut fields = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|field| !field.is_empty());
        fields.next().is_some_and(is_short)
            && fields.next().is_some_and(|field| field.starts_with(char::is_alphabetic))
            && fields.next().is_some_and(is_short)
    }

    /// `is_date` judges three numbers and their separator, where no month name or leading year shows them to be a date.
    fn read_if(self, text: &str, is_date: fn([&str; 3], &str) -> bool) -> Option<Moment> {
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            let date = r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d{1,2}|[a-z]{3,9})([-/., ]) ?(\d{1,4})";
            Regex::new(&format!(r"(?i)^{date}(?:(?:,? |T)(\d\d?:\d\d.*))?$")).expect("the pattern is valid")
        });
        // A day has no use for the offset in `2026-03-14Z`.
        let has_offset =
            |rest: &str| rest == "Z" || (rest.starts_with(['+', '-']) && strtime::parse("%:z", rest).is_ok());
        let text = text.split_at_checked(10).filter(|(_, rest)| has_offset(rest)).map_or(text, |(day, _)| day);
        if !(6..=48).contains(&text.len()) || !text.contains(['-', '/', '.', ' ']) {
            return None;
        }
        if let Some(moment) = Self::read_iso(text) {
            return Some(moment);
        }
        let text = text.replace(['\u{a0}', '\u{202f}'], " ");
        let found = PATTERN.captures(&text)?;
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let date = self.date([part(1), part(3), part(5)], [part(2), part(4)], is_date)?;
        match part(6) {
            "" => Some(Moment::Day(date)),
            clock => with_clock(date, clock),
        }
    }

    /// The order applies only where no leading month name or four-digit year settles it.
    fn date(self, fields: [&str; 3], separators: [&str; 2], is_date: fn([&str; 3], &str) -> bool) -> Option<Date> {
        let [first, second, third] = fields;
        let is_name = |field: &str| field.starts_with(char::is_alphabetic);
        let [year, month, day] = match self {
            _ if is_name(first) => [third, first, second],
            _ if is_name(second) && first.len() == 4 => fields,
            Self::Ymd if is_name(second) && third.len() <= 2 => fields,
            _ if is_name(second) => [third, second, first],
            _ if separators[0] != separators[1] || separators[0] == " " => return None,
            _ if first.len() == 4 => fields,
            _ if !is_date(fields, separators[0]) => return None,
            Self::Dmy => [third, second, first],
            Self::Mdy => [third, first, second],
            Self::Ymd => fields,
        };
        let year_format = match year.len() {
            2 => "%y",
            4 if !year.starts_with('0') => "%Y",
            _ => return None,
        };
        let month = if month.eq_ignore_ascii_case("sept") { "sep" } else { month };
        let month_format = match month.len() {
            ..3 => "%m",
            3 => "%b",
            _ => "%B",
        };
        Date::strptime(format!("{year_format}/{month_format}/%d"), format!("{year}/{month}/{day}")).ok()
    }
}

/// Adds a time of day, such as `3:04 PM` or `15:04:05,5 +01:00`, to a date.
fn with_clock(date: Date, clock: &str) -> Option<Moment> {
    let mut clock = clock.to_ascii_uppercase().replace(',', ".");
    let before_name = clock.trim_end_matches(char::is_alphabetic);
    let mut zones = ZONES.split(' ').map(|zone| zone.split_at(zone.len() - "+00".len()));
    if let Some((_, offset)) = zones.find(|(name, _)| *name == &clock[before_name.len()..]) {
        clock = [before_name, offset].concat();
    }
    let mut formats = OFFSET_FORMATS.iter().flat_map(|offset| CLOCK_FORMATS.map(|time| [time, offset]));
    let parsed = formats.find_map(|format| strtime::parse(format.concat(), &clock).ok())?;
    let wall = date.to_datetime(parsed.to_time().ok()?);
    match parsed.offset() {
        Some(offset) => offset.to_timestamp(wall).ok().map(Moment::Instant),
        None => Some(Moment::Wall(wall)),
    }
}
