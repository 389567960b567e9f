//! What the baseline remembers of one record. Facts are stored in postcard's wire format, so the order of the variants
//! and fields here is a stored format, and so are the digests.

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::editable::Editable;
use crate::model::cell::Value;
use crate::model::change::{Field, LogPosition};
use crate::model::decimal::Decimal;
use crate::model::key::{Key, Version};
use crate::plan::resolve::Cause;

/// A longer version is not remembered, so that a fact always fits in a segment.
const MAX_VERSION_BYTES: usize = 500;
const TOMBSTONE_DAYS: u16 = 90;

/// The 56-bit digest that a fact is filed under. A million of them collide with a chance of 1 in 140,000.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u64);

impl Id {
    pub const BYTES: usize = 7;

    pub fn from_digest(digest: u64) -> Self {
        Self(digest >> 8)
    }

    pub fn of_key(key: Key<&str>) -> Self {
        Self::from_digest(key.digest())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    /// Cancels the earlier facts with its id.
    #[default]
    Nothing,
    /// A key's row, as sheetsync left it. `load` is the number of the full load that added it before its end, or else 0.
    Written {
        cells: [u8; 4],
        doubted: Ordinals,
        version: StoredVersion,
        position: Option<StoredPosition>,
        load: u32,
        editable: Option<Box<Editable>>,
    },
    /// A tombstone: the key has had no row since this day of the Unix epoch.
    Gone { cause: Cause, day: u16, version: StoredVersion, position: Option<StoredPosition> },
    /// A tab without a key has this many rows whose cells have the id as their digest.
    Copies(u32),
    /// One record of the last run of a stream without a key. Its id is the digest of its place in that run.
    Appended { record: [u8; 4], boundary: Boundary },
}

/// Whether a source may resume just after a record.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Boundary {
    None,
    /// A commit ended there, and a checkpoint may have followed.
    Commit,
    /// A checkpoint with this digest followed.
    Checkpoint([u8; 4]),
}

impl Fact {
    /// Whether the fact says nothing any more, once no earlier one is left for it to cancel.
    pub fn is_spent(&self, today: u16) -> bool {
        match self {
            Self::Nothing => true,
            Self::Gone { day, .. } => today.saturating_sub(*day) > TOMBSTONE_DAYS,
            Self::Written { .. } | Self::Copies(_) | Self::Appended { .. } => false,
        }
    }

    /// A delete that comes again keeps its first day, so that it costs no write.
    pub fn says_the_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Gone { cause, version, position, .. }, Self::Gone { day, .. }) => {
                *other == Self::Gone { cause: *cause, day: *day, version: version.clone(), position: *position }
            }
            _ => self == other,
        }
    }

    pub fn position(&self) -> Option<StoredPosition> {
        match self {
            Self::Written { position, .. } | Self::Gone { position, .. } => *position,
            Self::Nothing | Self::Copies(_) | Self::Appended { .. } => None,
        }
    }
}

pub fn day_of(time: Timestamp) -> u16 {
    (time.as_second() / 86_400).try_into().unwrap_or(0)
}

/// A place in the source's log. It counts only while its tab is in the same epoch, which a full load ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredPosition {
    pub epoch: u32,
    pub position: LogPosition,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StoredVersion {
    #[default]
    None,
    Blank,
    Integer(i128),
    /// An integer, and the power of ten that it is multiplied by.
    Scaled(i128, i64),
    /// A number with more digits than an integer holds.
    Digits(CompactString),
    Text(CompactString),
}

impl StoredVersion {
    pub fn new(version: Option<&Version>) -> Self {
        let short = |text: CompactString| Some(text).filter(|text| text.len() <= MAX_VERSION_BYTES);
        match version {
            None => Self::None,
            Some(Version::Blank) => Self::Blank,
            Some(Version::Text(text)) => short(text.clone()).map_or(Self::None, Self::Text),
            Some(Version::Number(number)) => match number.as_scaled() {
                Some((integer, 0)) => Self::Integer(integer),
                Some((integer, power)) => Self::Scaled(integer, power),
                None => short(number.to_string().into()).map_or(Self::None, Self::Digits),
            },
        }
    }

    pub fn get(&self) -> Option<Version> {
        match self {
            Self::None => None,
            Self::Blank => Some(Version::Blank),
            Self::Integer(integer) => Some(Version::Number(Decimal::scaled(*integer, 0))),
            Self::Scaled(integer, power) => Some(Version::Number(Decimal::scaled(*integer, *power))),
            Self::Digits(digits) => Decimal::parse(digits).map(Version::Number),
            Self::Text(text) => Some(Version::Text(text.clone())),
        }
    }
}

/// A set of a tab's columns, by their ordinals. The last bit stands for all the ordinals from its own on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ordinals(u64);

impl Ordinals {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    pub fn contains(self, ordinal: usize) -> bool {
        self.0 & 1 << ordinal.min(63) != 0
    }
}

impl FromIterator<usize> for Ordinals {
    fn from_iter<T: IntoIterator<Item = usize>>(ordinals: T) -> Self {
        Self(ordinals.into_iter().fold(0, |bits, ordinal| bits | 1 << ordinal.min(63)))
    }
}

/// The digest of a row is a sum over its filled cells, so a new or moved column changes nothing. Each cell comes with a
/// number that names its field.
pub fn digest<'a>(cells: impl IntoIterator<Item = (usize, &'a Value)>) -> u64 {
    cells.into_iter().map(|(field, value)| cell_digest(field, value)).fold(0, u64::wrapping_add)
}

pub fn cell_digest(field: usize, value: &Value) -> u64 {
    let hash = |kind: u64, bytes: &[u8]| xxh3_64_with_seed(bytes, (field as u64) << 2 | kind);
    match value {
        // A column of checkboxes turns a blank into FALSE.
        Value::Blank | Value::Bool(false) => 0,
        Value::Bool(true) => hash(0, &[]),
        Value::Number(number) => hash(1, &(number + 0.0).to_le_bytes()),
        // A read of plain values gives formulas and errors as text.
        Value::Text(text) => hash(2, text.as_bytes()),
        Value::Formula(text) => hash(2, text.as_bytes()),
        Value::Error(text) => hash(2, text.as_bytes()),
    }
}

/// The digest of a record's fields by their names, in any order.
pub fn digest_of_fields<'a>(fields: impl IntoIterator<Item = &'a Field>) -> u64 {
    digest(fields.into_iter().map(|field| (xxh3_64(field.name.as_bytes()) as u32 as usize, &field.value)))
}

/// The part of a digest that a fact keeps.
pub fn short(digest: u64) -> [u8; 4] {
    (digest as u32).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn every_version_reads_back() {
        let long = "1234567890".repeat(5) + "1";
        for text in ["0", "-7", "1760000000", "1760000000.123456", "1e400", &long, "2026-01-02T03:04:05Z", "v2"] {
            let version = Version::parse(text, &TimeZone::UTC);
            assert_eq!(StoredVersion::new(Some(&version)).get(), Some(version), "{text}");
        }
    }

    #[test]
    fn a_digest_tells_fields_apart_and_ignores_blanks_and_order() {
        let [a, b] = ["a", "b"].map(Value::text);
        assert_eq!(digest([(1, &a), (2, &b)]), digest([(2, &b), (3, &Value::Blank), (1, &a)]));
        assert_ne!(digest([(1, &a), (2, &b)]), digest([(1, &b), (2, &a)]));
    }
}
