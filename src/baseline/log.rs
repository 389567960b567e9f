//! One tab's facts, as a log of segments that each fit in a cell. The latest fact with an id is the one that counts.
//!
//! A commit appends its facts, and takes the small segments at the end of the log into the same one. While over a fifth
//! of the log is outdated, it also moves what still counts from the oldest segments to the end. So a commit's cost
//! follows the size of its change, however large the log is.

use std::collections::{BTreeMap, VecDeque};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fact::{Fact, Id};

/// A segment of this many bytes takes 16,000 of a cell's 50,000 characters, and adds little to a small commit.
pub const SEGMENT_BYTES: usize = 12_000;
/// A commit whose requests must be small still gets segments of this size.
const MIN_SEGMENT_BYTES: usize = 600;
/// A commit moves about this many old bytes for each new one, which keeps the log under 1.5 times its live size.
const CLEANING_RATE: usize = 6;

const FEW_CELLS: u64 = 1000;

/// The limits that a revision keeps to.
#[derive(Clone, Copy)]
pub struct Room {
    pub request_bytes: usize,
    /// How many cells the spreadsheet can still take, if that is known.
    pub free_cells: Option<u64>,
}

/// The index of a segment's cell in its column.
pub type Slot = u32;
pub type Facts = BTreeMap<Id, Fact>;

/// A run of entries, each of which is an id and its fact.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segment {
    /// A later segment has a higher number.
    number: u64,
    bytes: Vec<u8>,
}

struct Entry<'a> {
    id: Id,
    fact: Fact,
    offset: usize,
    bytes: &'a [u8],
}

impl Segment {
    /// The text of the segment's cell.
    pub fn encode(&self) -> String {
        format!("{} {}", self.number, BASE64.encode(&self.bytes))
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (number, bytes) = text.split_once(' ')?;
        let bytes = BASE64.decode(bytes).ok().filter(|bytes| bytes.len() <= SEGMENT_BYTES)?;
        Some(Self { number: number.parse().ok()?, bytes })
    }

    fn entry_at(&self, offset: usize) -> Option<Entry<'_>> {
        let bytes = self.bytes.get(offset..)?;
        let (fact, rest) = postcard::take_from_bytes(bytes.get(Id::BYTES..)?).ok()?;
        Some(Entry { id: self.id_at(offset), fact, offset, bytes: &bytes[..bytes.len() - rest.len()] })
    }

    fn id_at(&self, offset: usize) -> Id {
        let mut bytes = [0; 8];
        bytes[..Id::BYTES].copy_from_slice(&self.bytes[offset..offset + Id::BYTES]);
        Id(u64::from_le_bytes(bytes))
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        std::iter::successors(self.entry_at(0), |entry| self.entry_at(entry.offset + entry.bytes.len()))
    }

    fn checksum(&self, slot: Slot) -> u64 {
        xxh3_64_with_seed(&self.bytes, self.number << 20 ^ u64::from(slot))
    }
}

impl Entry<'_> {
    fn live_bytes(&self) -> usize {
        if self.fact == Fact::Nothing { 0 } else { self.bytes.len() }
    }
}

/// Where an entry is. The index has one for each record, so it is packed.
#[derive(Clone, Copy, PartialEq)]
struct Place(u32);

impl Place {
    const OFFSET_BITS: u32 = SEGMENT_BYTES.ilog2() + 1;

    fn new(slot: Slot, offset: usize) -> Self {
        Self(slot << Self::OFFSET_BITS | offset as u32)
    }

    fn find(self, slots: &[Segment]) -> (&Segment, usize) {
        (&slots[(self.0 >> Self::OFFSET_BITS) as usize], self.0 as usize % (1 << Self::OFFSET_BITS))
    }

    fn id(self, slots: &[Segment]) -> Id {
        let (segment, offset) = self.find(slots);
        segment.id_at(offset)
    }
}

/// An id's top bits are empty, and the hash table needs those.
fn hash(id: Id) -> u64 {
    id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[derive(Default)]
pub struct Log {
    /// A free slot has a segment with no bytes.
    slots: Vec<Segment>,
    /// The slots in use, oldest first.
    order: VecDeque<Slot>,
    /// The latest entry of each id.
    index: HashTable<Place>,
    bytes: usize,
    live_bytes: usize,
    checksum: u64,
}

/// What one commit does to a log.
#[derive(Debug, Default)]
pub struct Revision {
    /// The slots that change, each with its new segment or none.
    pub cells: BTreeMap<Slot, Option<Segment>>,
    /// The log was empty, so whatever its column holds is left over from another.
    pub starts_log: bool,
    /// The checksum of the log afterwards, and how many slots it then reaches over.
    pub checksum: u64,
    pub slots: Slot,
}

impl Room {
    pub fn for_requests_of(request_bytes: usize) -> Self {
        Self { request_bytes, free_cells: Some(u64::MAX) }
    }
}

impl Revision {
    /// The segments that are written, in the order of their slots.
    pub fn written(&self) -> impl Iterator<Item = (Slot, &Segment)> {
        self.cells.iter().filter_map(|(&slot, segment)| Some((slot, segment.as_ref()?)))
    }

    /// About how many bytes of a request it takes.
    pub fn bytes(&self) -> usize {
        self.written().map(|(_, segment)| segment.bytes.len() / 3 * 4).sum()
    }
}

impl Log {
    /// Returns `None` unless the segments of these slots have the checksum.
    pub fn open(slots: Vec<Option<Segment>>, checksum: u64) -> Option<Self> {
        let revision = Revision { cells: (0..).zip(slots).collect(), checksum, ..Revision::default() };
        let sum = revision.written().map(|(slot, segment)| segment.checksum(slot)).fold(0, u64::wrapping_add);
        (sum == checksum).then(|| {
            let mut log = Self::default();
            log.apply(revision);
            log
        })
    }

    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    /// The text of each slot's cell, which is empty for a free one.
    pub fn cells(&self) -> impl Iterator<Item = String> {
        self.slots.iter().map(|segment| if segment.bytes.is_empty() { String::new() } else { segment.encode() })
    }

    pub fn get(&self, id: Id) -> Fact {
        let entry = |place: Place| {
            let (segment, offset) = place.find(&self.slots);
            segment.entry_at(offset)
        };
        self.place_of(id).and_then(entry).map_or(Fact::Nothing, |entry| entry.fact)
    }

    /// How many keys have a row that sheetsync wrote.
    pub fn written_rows(&self) -> usize {
        self.facts().filter(|fact| matches!(fact, Fact::Written { .. })).count()
    }

    /// Every fact that counts, in no order.
    pub(super) fn facts(&self) -> impl Iterator<Item = Fact> {
        self.ids().map(|id| self.get(id))
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.index.iter().map(|place| place.id(&self.slots))
    }

    fn place_of(&self, id: Id) -> Option<Place> {
        self.index.find(hash(id), |place| place.id(&self.slots) == id).copied()
    }

    /// Plans the change that stores `facts`. Equal input gives an equal revision.
    pub fn revise(&self, mut facts: Facts, today: u16, room: Room) -> Revision {
        facts.retain(|&id, fact| !fact.says_the_same(&self.get(id)));
        let mut packer = Packer::new(room);
        facts.iter().for_each(|(&id, fact)| packer.add_fact(id, fact));
        let new_bytes = packer.bytes;

        let mut kept = self.order.clone();
        let mut freed = Vec::new();
        let size = |slot: Slot| self.slots[slot as usize].bytes.len();
        // Returns how many bytes the log has lost by it.
        let mut take_in = |packer: &mut Packer, slot: Slot, is_oldest: bool| {
            let before = packer.bytes;
            for entry in self.slots[slot as usize].entries() {
                let is_latest =
                    !facts.contains_key(&entry.id) && self.place_of(entry.id) == Some(Place::new(slot, entry.offset));
                if is_latest && !(is_oldest && entry.fact.is_spent(today)) {
                    packer.add(entry.bytes);
                }
            }
            freed.push(slot);
            size(slot) - (packer.bytes - before)
        };
        let mut bytes = self.bytes;
        // In a full spreadsheet a cell is dearer than the bytes that fill the last one.
        let ratio = if room.free_cells.is_some_and(|free| free > FEW_CELLS) { 2 } else { SEGMENT_BYTES };
        while let Some(slot) =
            kept.pop_back_if(|slot| size(*slot) <= ratio * packer.bytes && size(*slot) + packer.bytes <= packer.limit)
        {
            bytes -= take_in(&mut packer, slot, kept.is_empty());
        }
        let mut budget = CLEANING_RATE * new_bytes;
        while let Some(slot) = kept.pop_front_if(|_| budget > 0 && bytes > self.live_bytes / 4 * 5 + MIN_SEGMENT_BYTES)
        {
            bytes -= take_in(&mut packer, slot, true);
            budget = budget.saturating_sub(size(slot));
        }
        self.replace(&freed, packer.segments)
    }

    /// Plans one step of passing every fact through `change`, which leaves no trace of the old ones. Returns `None` once
    /// there is nothing left for it to change.
    pub fn rewrite(&self, change: impl Fn(Fact) -> Fact, today: u16, room: Room) -> Option<Revision> {
        self.slots.iter().flat_map(Segment::entries).find(|entry| change(entry.fact.clone()) != entry.fact)?;
        let (mut packer, mut freed) = (Packer::new(room), Vec::new());
        for &slot in &self.order {
            for entry in self.slots[slot as usize].entries() {
                if self.place_of(entry.id) == Some(Place::new(slot, entry.offset)) && !entry.fact.is_spent(today) {
                    packer.add_fact(entry.id, &change(entry.fact));
                }
            }
            freed.push(slot);
            if packer.bytes > room.request_bytes / 2 {
                break;
            }
        }
        Some(self.replace(&freed, packer.segments))
    }

    /// Frees some slots, and puts the new segments in the first free ones.
    fn replace(&self, freed: &[Slot], segments: Vec<Vec<u8>>) -> Revision {
        let mut cells: BTreeMap<_, _> = freed.iter().map(|&slot| (slot, None)).collect();
        let mut checksum = self.checksum;
        freed.iter().for_each(|&slot| checksum = checksum.wrapping_sub(self.slots[slot as usize].checksum(slot)));
        let is_free = |slot: &Slot| self.slots.get(*slot as usize).is_none_or(|segment| segment.bytes.is_empty());
        let free: Vec<_> =
            (0..).filter(|slot| is_free(slot) || cells.contains_key(slot)).take(segments.len()).collect();
        let last_number = self.order.back().map_or(0, |&slot| self.slots[slot as usize].number);
        for ((slot, bytes), number) in free.into_iter().zip(segments).zip(last_number + 1..) {
            let segment = Segment { number, bytes };
            checksum = checksum.wrapping_add(segment.checksum(slot));
            cells.insert(slot, Some(segment));
        }
        let is_used = |slot: &Slot| cells.get(slot).is_none_or(Option::is_some);
        let slots = self.order.iter().chain(cells.keys()).copied().filter(is_used).max().map_or(0, |last| last + 1);
        Revision { cells, starts_log: self.order.is_empty(), checksum, slots }
    }

    /// Follows a commit that has landed.
    pub fn apply(&mut self, Revision { cells, checksum, .. }: Revision) {
        let reach = cells.keys().next_back().map_or(0, |&last| last as usize + 1);
        self.slots.resize_with(self.slots.len().max(reach), Segment::default);
        self.order.retain(|slot| !cells.contains_key(slot));
        cells.keys().for_each(|&slot| self.free(slot));
        let mut written: Vec<_> = cells.into_iter().filter_map(|(slot, segment)| Some((slot, segment?))).collect();
        written.sort_by_key(|(_, segment)| segment.number);
        written.into_iter().for_each(|(slot, segment)| self.append(slot, segment));
        self.checksum = checksum;
    }

    fn free(&mut self, slot: Slot) {
        let segment = std::mem::take(&mut self.slots[slot as usize]);
        self.bytes -= segment.bytes.len();
        for entry in segment.entries() {
            if let Ok(found) = self.index.find_entry(hash(entry.id), |&place| place == Place::new(slot, entry.offset)) {
                found.remove();
                self.live_bytes -= entry.live_bytes();
            }
        }
    }

    fn append(&mut self, slot: Slot, segment: Segment) {
        self.bytes += segment.bytes.len();
        self.slots[slot as usize] = segment;
        self.order.push_back(slot);
        let slots = &self.slots;
        for entry in slots[slot as usize].entries() {
            let new = Place::new(slot, entry.offset);
            self.live_bytes += entry.live_bytes();
            match self.index.find_mut(hash(entry.id), |place| place.id(slots) == entry.id) {
                Some(place) => {
                    let (segment, offset) = std::mem::replace(place, new).find(slots);
                    self.live_bytes -= segment.entry_at(offset).map_or(0, |old| old.live_bytes());
                }
                None => _ = self.index.insert_unique(hash(entry.id), new, |place| hash(place.id(slots))),
            }
        }
    }
}

/// Fills segments of at most `limit` bytes with entries.
struct Packer {
    limit: usize,
    segments: Vec<Vec<u8>>,
    bytes: usize,
    scratch: Vec<u8>,
}

impl Packer {
    fn new(room: Room) -> Self {
        let limit = (room.request_bytes / 8).clamp(MIN_SEGMENT_BYTES, SEGMENT_BYTES);
        Self { limit, segments: Vec::new(), bytes: 0, scratch: Vec::new() }
    }

    fn add_fact(&mut self, id: Id, fact: &Fact) {
        let mut entry = std::mem::take(&mut self.scratch);
        entry.clear();
        entry.extend(&id.0.to_le_bytes()[..Id::BYTES]);
        let entry = postcard::to_extend(fact, entry).expect("a vector has room for any fact");
        self.add(&entry);
        self.scratch = entry;
    }

    fn add(&mut self, entry: &[u8]) {
        self.bytes += entry.len();
        match self.segments.last_mut().filter(|last| last.len() + entry.len() <= self.limit) {
            Some(last) => last.extend(entry),
            None => {
                self.segments.last_mut().into_iter().for_each(Vec::shrink_to_fit);
                self.segments.push(entry.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;
    use crate::baseline::fact::{Ordinals, StoredVersion};
    use crate::plan::resolve::Cause;

    fn id(number: u64) -> Id {
        Id::from_digest(xxh3_64_with_seed(&number.to_le_bytes(), 0))
    }

    fn written(version: u32) -> Fact {
        let (cells, version) = (version.to_le_bytes(), StoredVersion::Integer(1_760_000_001 + i128::from(version)));
        Fact::Written { cells, doubted: Ordinals::NONE, version, position: None, load: 0, editable: None }
    }

    fn store(log: &mut Log, facts: Facts, today: u16) {
        log.apply(log.revise(facts, today, Room::for_requests_of(2_000_000)));
    }

    fn reopened(log: &Log) -> Log {
        Log::open(log.cells().map(|text| Segment::decode(&text)).collect(), log.checksum()).unwrap()
    }

    #[test]
    fn a_segment_keeps_its_format() {
        let mut log = Log::default();
        let gone =
            Fact::Gone { cause: Cause::Left, day: 300, version: StoredVersion::Text("v".into()), position: None };
        store(&mut log, [(Id(1), written(0)), (Id(2), gone), (Id(3), Fact::Copies(2))].into(), 0);
        let bytes = [
            &[1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 2, 0x82, 0xe0, 0xbb, 0x8e, 0x0d, 0, 0, 0][..],
            &[2, 0, 0, 0, 0, 0, 0, 2, 1, 0xac, 2, 5, 1, b'v', 0],
            &[3, 0, 0, 0, 0, 0, 0, 3, 2],
        ];
        assert_eq!(log.cells().collect::<Vec<_>>(), [format!("1 {}", BASE64.encode(bytes.concat()))]);
    }

    #[test]
    fn a_log_agrees_with_a_plain_map_and_reads_back() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut log, mut expected) = (Log::default(), Facts::new());
            for _ in 0..60 {
                let count = [1, 3, 40, 300][rng.usize(0..4)];
                let mut fact =
                    |_| (id(rng.u64(0..400)), if rng.u8(0..4) == 0 { Fact::Nothing } else { written(rng.u32(0..9)) });
                let facts: Facts = (0..count).map(&mut fact).collect();
                expected.extend(facts.clone());
                log.apply(log.revise(facts, 0, Room::for_requests_of(5000)));
            }
            let again = reopened(&log);
            assert_eq!(again.live_bytes, log.live_bytes);
            assert!(expected.iter().all(|(&id, fact)| log.get(id) == *fact && again.get(id) == *fact), "seed {seed}");
        }
    }

    #[test]
    fn updates_do_not_grow_a_log_past_50_characters_a_record() {
        const RECORDS: u64 = 5000;
        for hot in [RECORDS, RECORDS / 5] {
            let (mut log, mut rng) = (Log::default(), fastrand::Rng::with_seed(1));
            store(&mut log, (0..RECORDS).map(|number| (id(number), written(0))).collect(), 0);
            for version in 1..=1000 {
                store(&mut log, (0..100).map(|_| (id(rng.u64(0..hot)), written(version))).collect(), 0);
                assert!(log.bytes / 3 * 4 < 42 * RECORDS as usize && log.slots.len() < 40, "after {version} commits");
            }
        }
    }

    #[test]
    fn a_tombstone_lasts_90_days() {
        let gone = Fact::Gone { cause: Cause::Deleted, day: 10, version: StoredVersion::Integer(1), position: None };
        for (today, expected) in [(100, gone.clone()), (101, Fact::Nothing)] {
            let mut log = Log::default();
            store(&mut log, [(id(0), gone.clone())].into(), 10);
            store(&mut log, [(id(1), written(0))].into(), today);
            assert_eq!(reopened(&log).get(id(0)), expected);
        }
    }

    #[test]
    fn a_fact_that_is_known_costs_no_write_and_a_changed_cell_is_noticed() {
        let mut log = Log::default();
        store(&mut log, [(id(0), written(0))].into(), 0);
        assert!(
            log.revise([(id(0), written(0)), (id(1), Fact::Nothing)].into(), 0, Room::for_requests_of(5000))
                .cells
                .is_empty()
        );
        let changed = log.cells().map(|text| Segment::decode(&text.replacen('1', "2", 1))).collect();
        assert!(Log::open(changed, log.checksum()).is_none());
    }
}
