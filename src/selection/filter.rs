//! A stream's `where`: the conditions that a record must meet to have a row. They test values as cells show them, so a
//! record and its row get the same answer.

use std::cmp::Ordering;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::model::cell::{CellKind, Value};
use crate::model::dates::{self, Moment};
use crate::model::decimal::Decimal;

/// A plain number is taken for Unix seconds only from 1973 on, so that an amount or `20260314` is never a time.
const MIN_UNIX_SECONDS: f64 = 1e8;

/// All of its conditions must hold. With none, every record matches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(pub Vec<Condition>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub path: String,
    pub test: Test,
    /// The condition as the config has it, such as `amount gt 0`.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    OneOf(Vec<Literal>),
    NoneOf(Vec<Literal>),
    /// The value must stand to the bound in one of these ways.
    Compare(&'static [Ordering], Bound),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    Null,
    Bool(bool),
    Number(Decimal),
    Text(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Bound {
    Number(Decimal),
    Fixed(Moment),
    /// A time that keeps its distance from the present. The distance is negative for the past.
    Rolling(jiff::SpanFieldwise),
    Today,
}

impl Eq for Bound {}

/// The present, on the clock that a stream's date cells show.
#[derive(Clone, Copy)]
pub struct Clock<'a> {
    pub now: Timestamp,
    pub zone: &'a TimeZone,
}

/// The value has no order against the bound, as a word has none against a number.
#[derive(Debug, PartialEq, Eq)]
pub struct Incomparable;

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The conditions that a record can stop meeting through the passing of time alone.
    pub fn expiring(&self) -> impl Iterator<Item = (&str, &Bound)> {
        self.0.iter().filter_map(|condition| match &condition.test {
            Test::Compare(ways, bound @ (Bound::Rolling(_) | Bound::Today)) if ways.contains(&Ordering::Greater) => {
                Some((condition.path.as_str(), bound))
            }
            _ => None,
        })
    }

    /// Identifies the conditions, whatever their order. It is `None` if there are none.
    pub fn digest(&self) -> Option<String> {
        digest(self.0.iter().map(|condition| condition.text.as_str()))
    }
}

impl Test {
    /// A missing field is a blank value.
    pub fn holds(&self, kind: CellKind, value: &Value, clock: Clock<'_>) -> Result<bool, Incomparable> {
        let is_among = |literals: &[Literal]| literals.iter().any(|literal| literal.equals(kind, value, clock));
        match self {
            Self::OneOf(literals) => Ok(is_among(literals)),
            Self::NoneOf(literals) => Ok(!is_among(literals)),
            Self::Compare(..) if value.is_blank() => Ok(false),
            Self::Compare(ways, bound) => Ok(ways.contains(&bound.order_of(kind, value, clock).ok_or(Incomparable)?)),
        }
    }
}

impl Literal {
    fn equals(&self, kind: CellKind, value: &Value, clock: Clock<'_>) -> bool {
        let is_at = |bound: Bound| bound.order_of(kind, value, clock) == Some(Ordering::Equal);
        match (self, value) {
            (Self::Null, value) => value.is_blank(),
            (Self::Bool(flag), value) => value.canonical_text().eq_ignore_ascii_case(&flag.to_string()),
            (Self::Number(number), _) => is_at(Bound::Number(number.clone())),
            (Self::Text(text), Value::Number(_)) if Moment::parse(text).is_none() => {
                number(text).is_some_and(|number| is_at(Bound::Number(number)))
            }
            (Self::Text(text), value) => {
                value.canonical_text() == text || Moment::parse(text).is_some_and(|moment| is_at(Bound::Fixed(moment)))
            }
        }
    }
}

impl Bound {
    /// Reads a number, an ISO 8601 date or time, `now`, `today`, `12 months ago` or `in 30 days`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Some(fixed) = number(text).map(Self::Number).or_else(|| Moment::parse(text).map(Self::Fixed)) {
            return Some(fixed);
        }
        let text = text.to_lowercase();
        let distance = match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["today"] => return Some(Self::Today),
            ["now"] => Span::new(),
            [.., "ago"] => text.parse().ok()?,
            ["in", ..] => text["in".len()..].trim().parse().ok()?,
            _ => return None,
        };
        Some(Self::Rolling(distance.fieldwise()))
    }

    /// The time that the bound stands for. A number stands for Unix seconds.
    pub fn moment(&self, clock: Clock<'_>) -> Option<Moment> {
        let now = || clock.now.to_zoned_datetime(clock.zone.clone());
        Some(match self {
            Self::Number(seconds) => Moment::Instant(dates::from_unix(seconds.to_string().parse().ok()?)?),
            Self::Fixed(moment) => *moment,
            Self::Rolling(distance) => Moment::Instant(now().saturating_add(distance.0).timestamp()),
            Self::Today => Moment::Day(now().date()),
        })
    }

    /// How a value stands to the bound. Where either is a date, the time of day is left aside.
    fn order_of(&self, kind: CellKind, value: &Value, clock: Clock<'_>) -> Option<Ordering> {
        let shown = match (self, kind, value) {
            (_, CellKind::Time, Value::Number(serial)) => Moment::Wall(dates::wall_clock(*serial)?),
            (_, CellKind::Date, Value::Number(serial)) => Moment::Day(dates::wall_clock(*serial)?.date()),
            (Self::Number(bound), _, Value::Number(shown)) => return Some(Decimal::from_f64(*shown)?.cmp(bound)),
            (Self::Number(bound), _, Value::Text(text)) => return Some(number(text.trim())?.cmp(bound)),
            (_, _, Value::Number(seconds)) if *seconds >= MIN_UNIX_SECONDS => {
                Moment::Instant(dates::from_unix(*seconds)?)
            }
            (_, _, Value::Text(text)) => Moment::parse(text)?,
            _ => return None,
        };
        let bound = self.moment(clock)?;
        let is_by_day = matches!(shown, Moment::Day(_)) || matches!(bound, Moment::Day(_));
        let [shown, bound] = [shown, bound].map(|moment| wall_clock(moment, clock.zone));
        Some(if is_by_day { shown.date().cmp(&bound.date()) } else { shown.cmp(&bound) })
    }
}

/// As with keys, `007` is a code and not the number 7.
fn number(text: &str) -> Option<Decimal> {
    Decimal::parse(text).filter(|_| !matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]))
}

fn wall_clock(moment: Moment, zone: &TimeZone) -> DateTime {
    match moment {
        Moment::Instant(instant) => zone.to_datetime(instant),
        Moment::Wall(wall) => wall,
        Moment::Day(day) => day.into(),
    }
}

/// A short name for a set of texts. Spreadsheets store it, so it must not change between releases.
pub fn digest<'a>(texts: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut texts: Vec<_> = texts.collect();
    texts.sort_unstable();
    (!texts.is_empty()).then(|| format!("{:x}", xxhash_rust::xxh3::xxh3_64(texts.join("\n").as_bytes())))
}
