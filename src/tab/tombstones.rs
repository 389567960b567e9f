//! What a tab remembers of records that have no row, so that an older version which comes late cannot add one.

use std::cmp::Ordering;

use indexmap::IndexMap;
use jiff::tz::TimeZone;

use crate::model::key::{Key, Version};

/// An entry's id has the top 56 bits of its key's digest, and its cause above them.
const DIGEST_BITS: u32 = 56;

/// Why a record has no row. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Deleted = 0,
    /// The record stopped matching `where`.
    Left = 1,
    /// The record did not match `where`, and had no row to lose.
    NeverMatched = 2,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tombstone {
    pub key: Key,
    pub version: Version,
    pub cause: Cause,
}

/// A tab's latest deletes, oldest first, as key digests with versions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tombstones(IndexMap<u64, Version>);

impl Tombstones {
    pub const MAX_ENTRIES: usize = 500;
    /// Records that never matched can be most of a source, so they have a bound of their own and never crowd out a delete.
    const MAX_NEVER_MATCHED: usize = 250;

    fn id(key: &Key, cause: Cause) -> u64 {
        key.digest() >> (u64::BITS - DIGEST_BITS) | (cause as u64) << DIGEST_BITS
    }

    /// The highest version at which the key had no row, and why. A delete wins a tie.
    pub fn latest(&self, key: &Key) -> Option<(&Version, Cause)> {
        if self.0.is_empty() {
            return None;
        }
        let causes = [Cause::NeverMatched, Cause::Left, Cause::Deleted].into_iter();
        causes.filter_map(|cause| Some((self.0.get(&Self::id(key, cause))?, cause))).max_by(|a, b| a.0.compare(b.0))
    }

    /// The list with `latest` at its end, cut to its bounds and to `room` characters.
    pub fn with(&self, latest: Vec<Tombstone>, room: usize) -> Self {
        let latest = latest.into_iter().map(|tombstone| (Self::id(&tombstone.key, tombstone.cause), tombstone.version));
        let (mut never_matched, had_rows): (Vec<_>, Vec<_>) = self
            .0
            .clone()
            .into_iter()
            .chain(latest)
            .partition(|(id, _)| id >> DIGEST_BITS == Cause::NeverMatched as u64);
        // The highest versions stay, and not the latest arrivals, so that sending the same input again changes nothing.
        never_matched.sort_by(|a, b| rank(&a.1, &b.1).then(a.0.cmp(&b.0)));
        let mut kept = IndexMap::new();
        let mut characters = 0;
        for (entries, bound) in [(had_rows, Self::MAX_ENTRIES), (never_matched, Self::MAX_NEVER_MATCHED)] {
            let bound = kept.len() + bound;
            for (id, version) in entries.into_iter().rev() {
                if kept.contains_key(&id) {
                    continue;
                }
                characters += 16 + usize::from(id >> DIGEST_BITS > 0) + version.to_string().len();
                if kept.len() == bound || characters > room {
                    break;
                }
                kept.insert(id, version);
            }
        }
        kept.reverse();
        Self(kept)
    }

    pub fn encode(&self) -> String {
        let line = |(id, version): (&u64, &Version)| format!("{id:x} {}\n", version.to_string().replace('\n', " "));
        self.0.iter().map(line).collect()
    }

    pub fn decode(text: &str) -> Self {
        let entry = |line: &str| {
            let (id, version) = line.split_once(' ')?;
            Some((u64::from_str_radix(id, 16).ok()?, Version::parse(version, &TimeZone::UTC)))
        };
        Self(text.lines().filter_map(entry).collect())
    }
}

/// A total order of versions, as sorting needs one: numbers come before text.
fn rank(a: &Version, b: &Version) -> Ordering {
    let is_text = |version: &Version| matches!(version, Version::Text(_));
    is_text(a).cmp(&is_text(b)).then_with(|| a.compare(b))
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;
    use crate::model::cell::Value;

    fn tombstone(number: u32, cause: Cause) -> Tombstone {
        let key = Key::from_parts([&Value::Number(number.into())]).unwrap();
        Tombstone { key, version: Version::parse(&(number % 700).to_string(), &TimeZone::UTC), cause }
    }

    #[test]
    fn records_that_never_matched_crowd_out_no_delete_and_a_reload_changes_nothing() {
        let deleted = tombstone(0, Cause::Deleted);
        let load = |deletes: Tombstones| {
            let batch = |first| (first..first + 1000).map(|number| tombstone(number, Cause::NeverMatched)).collect();
            [1, 1001].into_iter().fold(deletes, |deletes, first| deletes.with(batch(first), 30_000))
        };
        let loaded = load(Tombstones::default().with(vec![deleted.clone()], 30_000));
        assert_eq!(loaded.latest(&deleted.key), Some((&deleted.version, Cause::Deleted)));
        assert_eq!(load(Tombstones::decode(&loaded.encode())), loaded);
    }
}
