//! Decides whether a refresh is an increment or a full pass, and which cursor it leaves. Whenever the cursor is in
//! doubt, the answer is a full pass. Nothing here does I/O or reads a clock.

use std::cmp::Ordering;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::CursorSettings;
use crate::convert::{Fields, Input};
use crate::error::{Error, ErrorKind, Result};
use crate::model::dates::Moment;

const TIME_OVERLAP: SignedDuration = SignedDuration::from_mins(5);
/// A command's words may hold a password, so too few bits of their digest are stored to confirm a guess at it.
const DIGEST_MASK: u64 = 0xff_ffff;

/// The tab's cursor, which is committed with the last of a refresh's rows.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// With none, the next refresh is a full pass.
    highest: Option<String>,
    /// The digest of all that decides which rows the source gives.
    source: u64,
    /// When the last full pass started.
    full_pass: Timestamp,
}

/// A value of the cursor's field.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Position {
    Number(Decimal),
    Time(Moment),
}

impl Position {
    fn parse(text: &str) -> Option<Self> {
        let number = || text.parse().or_else(|_| Decimal::from_scientific(text)).ok();
        Moment::parse(text).map(Self::Time).or_else(|| number().map(Self::Number))
    }

    /// Returns `None` for a number and a time.
    fn compare(self, other: Self, zone: &TimeZone) -> Option<Ordering> {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => Some(own.cmp(&other)),
            (Self::Time(Moment::Wall(own)), Self::Time(Moment::Wall(other))) => Some(own.cmp(&other)),
            (Self::Time(own), Self::Time(other)) => Some(own.instant(zone).cmp(&other.instant(zone))),
            _ => None,
        }
    }

    fn less(self, overlap: Option<Decimal>) -> Option<Self> {
        let seconds = |overlap: Decimal| overlap.ceil().to_i64().map(SignedDuration::from_secs);
        let length = || overlap.map_or(Some(TIME_OVERLAP), seconds);
        Some(match self {
            Self::Number(number) => Self::Number(number.checked_sub(overlap.unwrap_or_default())?),
            Self::Time(Moment::Instant(instant)) => Self::Time(Moment::Instant(instant.checked_sub(length()?).ok()?)),
            Self::Time(Moment::Wall(wall)) => Self::Time(Moment::Wall(wall.checked_sub(length()?).ok()?)),
            Self::Time(Moment::Day(day)) => {
                Self::Time(Moment::Day(DateTime::from(day).checked_sub(length()?).ok()?.date()))
            }
        })
    }

    /// One record that is dated in the future must not hide every change until then.
    fn at_most(self, now: Timestamp, zone: &TimeZone) -> Self {
        let Self::Time(moment) = self else { return self };
        Self::Time(match moment {
            Moment::Instant(instant) => Moment::Instant(instant.min(now)),
            Moment::Wall(wall) => Moment::Wall(wall.min(zone.to_datetime(now))),
            Moment::Day(day) => Moment::Day(day.min(zone.to_datetime(now).date())),
        })
    }

    /// The text that `parse` reads back.
    fn text(self) -> String {
        match self {
            Self::Number(number) => number.normalize().to_string(),
            Self::Time(Moment::Instant(instant)) => instant.to_string(),
            Self::Time(Moment::Wall(wall)) => wall.to_string(),
            Self::Time(Moment::Day(day)) => day.to_string(),
        }
    }

    /// RFC 3339 needs an offset, so a time without one gets the stream's, and keeps its digits.
    fn for_source(self, zone: &TimeZone) -> Option<String> {
        let Self::Time(Moment::Wall(wall)) = self else { return Some(self.text()) };
        let offset = zone.to_offset(zone.to_timestamp(wall).ok()?);
        Some(offset.to_timestamp(wall).ok()?.display_with_offset(offset).to_string())
    }
}

/// One refresh of a stream that has a cursor.
pub struct Pass {
    settings: CursorSettings,
    zone: TimeZone,
    source: u64,
    started: Timestamp,
    /// The stored position and the start of the last full pass, if this is an increment.
    resumes: Option<(Position, Timestamp)>,
    /// The source sends the records that have no position with every increment.
    pub resends_blanks: bool,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    highest: Option<Position>,
    has_field: bool,
    has_blank: bool,
}

impl Pass {
    /// `source` is what only running the source can tell of it, such as a table's columns.
    pub fn new(
        settings: &CursorSettings,
        zone: &TimeZone,
        source: &str,
        stored: Option<&Json>,
        now: Timestamp,
    ) -> Self {
        let source = xxh3_64(format!("{}{source}", settings.definition).as_bytes()) & DIGEST_MASK;
        let is_usable = |stored: &Stored| {
            stored.source == source && (stored.full_pass..settings.full_every.after(stored.full_pass)).contains(&now)
        };
        let stored = stored.and_then(|stored| Stored::deserialize(stored).ok()).filter(is_usable);
        let resumes = stored.and_then(|stored| Some((Position::parse(&stored.highest?)?, stored.full_pass)));
        let (settings, zone) = (settings.clone(), zone.clone());
        let mut pass =
            Self { settings, zone, source, started: now, resumes, resends_blanks: false, seen: Seen::default() };
        if pass.since().is_none() {
            pass.make_full();
        }
        pass
    }

    pub fn field(&self) -> &str {
        &self.settings.field
    }

    pub fn is_increment(&self) -> bool {
        self.resumes.is_some()
    }

    pub fn make_full(&mut self) {
        self.resumes = None;
    }

    /// The position that an increment resumes from.
    pub fn stored(&self) -> Option<String> {
        self.resumes?.0.for_source(&self.zone)
    }

    /// The least position that an increment asks for.
    pub fn since(&self) -> Option<String> {
        self.resumes?.0.less(self.settings.overlap)?.for_source(&self.zone)
    }

    /// Takes note of a record, whether or not `where` selects it.
    pub fn see(&mut self, record: &Fields<'_>) -> Result<()> {
        let input = record.at_path(&self.settings.field);
        self.seen.has_field |= input.is_some();
        let text = match &input {
            None | Some(Input::Json("null")) => String::new(),
            Some(Input::Time(moment)) => Position::Time(*moment).text(),
            Some(Input::Cell(value) | Input::Misfit(_, value)) => value.canonical_text().to_string(),
            Some(input @ Input::Json(json)) => input.as_str().map_or_else(|| (*json).to_owned(), Into::into),
        };
        // PostgreSQL's infinite times are before or after every cursor, so they do not move it.
        if text.trim_start_matches('-') == "infinity" {
            return Ok(());
        }
        if text.is_empty() {
            self.seen.has_blank = true;
            return Ok(());
        }
        let higher = Position::parse(&text).and_then(|position| {
            let highest = self.seen.highest.unwrap_or(position);
            Some(if position.compare(highest, &self.zone)?.is_gt() { position } else { highest })
        });
        self.seen.highest = Some(higher.ok_or_else(|| {
            self.unusable("must hold only numbers or only ISO 8601 times").quoting(&format!("a record has {text:?}"))
        })?);
        Ok(())
    }

    /// Returns the cursor to store once every record has been seen, and a warning if that cursor leads to a full pass.
    pub fn finish(&self) -> Result<(Json, Option<String>)> {
        let Seen { highest, has_field, has_blank } = self.seen;
        if has_blank && !has_field {
            return Err(self.unusable("is in none of the records"));
        }
        let (stored, full_pass) = self.resumes.unzip();
        let has_gone_back =
            highest.zip(stored).is_some_and(|(new, old)| new.compare(old, &self.zone).is_none_or(Ordering::is_lt));
        let doubt = match has_blank && !self.resends_blanks {
            true => Some("is empty in a record"),
            false => has_gone_back.then_some("has gone backwards"),
        };
        let highest = highest.map(|highest| highest.at_most(self.started, &self.zone)).or(stored);
        let cursor = Stored {
            highest: highest.filter(|_| doubt.is_none()).map(Position::text),
            source: self.source,
            full_pass: full_pass.unwrap_or(self.started),
        };
        let warning =
            |doubt| format!("the cursor field {:?} {doubt}, so the next refresh is a full pass", self.field());
        Ok((json!(cursor), doubt.map(warning)))
    }

    fn unusable(&self, problem: &str) -> Error {
        Error::new(ErrorKind::Input, format!("the cursor field {:?} {problem}", self.field()))
            .shareable()
            .advise("Point `source.cursor` at a field that grows whenever a record changes, such as `updated_at`.")
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    /// Runs a refresh for each list of values, `hours` apart, and returns where the next one asks from.
    fn since_after(refreshes: &[&[&str]], hours: i64, last_source: &str) -> Result<Option<String>> {
        let full_every = "1 day".parse().unwrap();
        let settings = CursorSettings { field: "at".into(), overlap: None, full_every, definition: String::new() };
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        let (mut now, mut stored) = ("2026-06-01T12:00:00Z".parse::<Timestamp>().unwrap(), None);
        for values in refreshes {
            let mut pass = Pass::new(&settings, &zone, "a", stored.as_ref(), now);
            for value in *values {
                pass.see(&Fields::from_json(&format!(r#"{{"at": {value}}}"#)).unwrap())?;
            }
            stored = Some(pass.finish()?.0);
            now += SignedDuration::from_hours(hours);
        }
        Ok(Pass::new(&settings, &zone, last_source, stored.as_ref(), now).since())
    }

    #[test]
    fn an_increment_asks_from_the_highest_value_less_the_overlap() {
        let cases: [(&[&[&str]], &str); 8] = [
            (&[&[r#""2026-03-01""#, r#""-infinity""#]], "2026-02-28"),
            (&[&["9", "10", "2"], &[]], "10"),
            (&[&["9007199254740993"]], "9007199254740993"),
            (&[&[r#""9""#], &[r#""10""#]], "10"),
            (&[&[r#""2026-03-01T10:00:00.000001+02:00""#, r#""2026-03-01T07:00:00Z""#]], "2026-03-01T07:55:00.000001Z"),
            (&[&[r#""2026-03-01 10:00:00""#]], "2026-03-01T09:55:00+01:00"),
            (&[&[r#""2026-03-01""#]], "2026-02-28"),
            (&[&[r#""2099-01-01T00:00:00Z""#]], "2026-06-01T11:55:00Z"),
        ];
        for (refreshes, since) in cases {
            assert_eq!(since_after(refreshes, 1, "a"), Ok(Some(since.into())), "{refreshes:?}");
        }
    }

    #[test]
    fn any_doubt_leads_to_a_full_pass() {
        let cases: [(&[&[&str]], i64, &str); 7] = [
            (&[&[]], 1, "a"),
            (&[&["1", "null"]], 1, "a"),
            (&[&["5"], &["4"]], 1, "a"),
            (&[&["5"], &[r#""2026-03-01""#]], 1, "a"),
            (&[&["5"]], 1, "another query"),
            (&[&["5"], &["6"]], 12, "a"),
            (&[&["5"]], -1, "a"),
        ];
        for (refreshes, hours, source) in cases {
            assert_eq!(since_after(refreshes, hours, source), Ok(None), "{refreshes:?}");
        }
    }

    #[test]
    fn a_value_with_no_order_is_refused_and_not_shared() {
        let error = since_after(&[&["1", r#""soon""#]], 1, "a").unwrap_err();
        assert_eq!((error.message().contains("soon"), error.shared().contains("soon")), (true, false));
    }
}
