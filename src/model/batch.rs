//! In-batch reconciliation: one stream's pending changes, folded by key.
//!
//! Applying what is kept for a key gives the same tab as applying each change in turn, so the result does not depend on
//! where flushes fall. That is why an insert and its delete leave the delete: a replayed insert may be in the tab already.

use std::sync::Arc;

use hashbrown::HashTable;
use jiff::Timestamp;

use super::change::{Change, Op};
use super::edit::Orders;
use super::key::{Key, Version};
use super::stream::{Mode, Stream};

/// The changes to one key that still matter, oldest first. It has several only for partial updates and deletes.
#[derive(Clone, Debug)]
pub struct Chain {
    /// The digest of the checkpoint that came next in the input. Only a stream without a key keeps it.
    pub checkpoint: Option<u64>,
    changes: Vec<Change>,
    weight: usize,
    in_log_order: bool,
    ties_undo_deletes: bool,
}

impl Chain {
    fn of(change: Change, &Stream { in_log_order, ties_undo_deletes, .. }: &Stream) -> Self {
        Self { checkpoint: None, weight: change.weight(), changes: vec![change], in_log_order, ties_undo_deletes }
    }

    /// Whether `change` overrides what came before it: a row or a delete, at `version`.
    pub fn applies(&self, change: &Change, version: Option<&Version>, deleted: bool) -> bool {
        (deleted && self.in_log_order) || change.beats(version, deleted && !self.ties_undo_deletes)
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn last(&self) -> &Change {
        self.changes.last().expect("a chain is never empty")
    }

    pub fn key(&self) -> Option<&Key> {
        self.last().key.as_ref()
    }

    fn push(&mut self, change: Change) {
        let last = self.last();
        if change.is_behind(last.position.as_deref())
            || !self.applies(&change, last.version.as_ref(), last.op == Op::Delete)
        {
            return;
        }
        // A delete with no version or a higher one stays: it takes away the row whose version could have refused `change`.
        let superseded = |old: &mut Change| {
            !matches!(change.op, Op::Patch | Op::Amend)
                && match (&old.version, &change.version) {
                    (Some(old), Some(new)) => old.compare(new).is_le(),
                    (old, new) => old.is_none() && new.is_none(),
                }
        };
        while let Some(old) = self.changes.pop_if(superseded) {
            self.weight -= old.weight();
        }
        self.weight += change.weight();
        self.changes.push(change);
    }

    pub fn weight(&self) -> usize {
        self.weight
    }
}

/// Why a batch is being stored. The intent, and not the stream's mode, steers a flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Each change stands alone.
    Changes,
    /// The changes are a part of the stream's whole data, so they may mend a stopped tab.
    Mirror,
    /// The tab's records become the batch's, in one commit.
    Replace,
    /// The records are appended in one commit, and only once.
    Snapshot,
    /// The changes come from sheetsync itself, and are about rows that are stored already.
    Upkeep,
    /// As `Upkeep`, for rows that seem not to belong in the tab at this time.
    Review(Timestamp),
}

impl Intent {
    /// The intent of the changes that a stream's source sends, unless the source says otherwise.
    pub fn of(stream: &Stream) -> Self {
        match stream.mode {
            Mode::Replace => Self::Replace,
            Mode::Mirror => Self::Mirror,
            Mode::FullCdc | Mode::AppendOnly if stream.refreshed_at.is_some() => Self::Snapshot,
            Mode::FullCdc | Mode::AppendOnly => Self::Changes,
        }
    }

    /// Whether all of the input lands in one commit, or none of it does.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Replace | Self::Snapshot)
    }

    /// Whether the input is all that the tab should hold.
    pub fn is_full_load(self) -> bool {
        matches!(self, Self::Mirror | Self::Replace)
    }
}

/// The run that a batch of appends belongs to.
#[derive(Clone, Copy, Debug)]
pub struct RunMark {
    pub id: u32,
    /// Once the batch is stored, its source will never send these records again.
    pub is_confirmed: bool,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub stream: Arc<Stream>,
    pub intent: Intent,
    /// The batch ends an input that was the stream's whole data, so the tab matches the source once it is stored.
    pub completes: bool,
    /// More of the same input is known to follow, as when the batch was taken from a full buffer.
    pub is_cut_off: bool,
    /// The source's cursor is stored with the last of the changes.
    pub cursor: Option<serde_json::Value>,
    /// A replay is looked for only in a batch that names its run.
    pub run: Option<RunMark>,
    /// What to do with the edits in the rows of its keys. Only a command that writes back gives orders.
    pub orders: Option<Orders>,
    /// Some key has changed more than once, so a part of the input would leave the tab in another state.
    pub has_repeats: bool,
    /// The chains are in the order that their keys were first seen.
    chains: Vec<Chain>,
    by_key: HashTable<(u64, usize)>,
    weight: usize,
}

impl Batch {
    pub fn new(stream: Arc<Stream>) -> Self {
        Self::with_intent(Intent::of(&stream), stream)
    }

    pub fn with_intent(intent: Intent, stream: Arc<Stream>) -> Self {
        Self {
            stream,
            intent,
            completes: false,
            has_repeats: false,
            is_cut_off: false,
            cursor: None,
            run: None,
            orders: None,
            chains: Vec::new(),
            by_key: HashTable::new(),
            weight: 0,
        }
    }

    pub fn push(&mut self, change: Change) {
        if let Some(digest) = change.key.as_ref().map(Key::digest) {
            let same = |&(_, at): &(u64, usize)| self.chains[at].key() == change.key.as_ref();
            if let Some(&(_, at)) = self.by_key.find(digest, same) {
                self.has_repeats = true;
                let chain = &mut self.chains[at];
                self.weight -= chain.weight;
                chain.push(change);
                self.weight += chain.weight;
                return;
            }
            self.by_key.insert_unique(digest, (digest, self.chains.len()), |&(digest, _)| digest);
        }
        let chain = Chain::of(change, &self.stream);
        self.weight += chain.weight;
        self.chains.push(chain);
    }

    /// Notes that a checkpoint with this digest follows the records so far.
    pub fn mark_checkpoint(&mut self, digest: u64) {
        if let Some(last) = self.chains.last_mut().filter(|last| last.key().is_none()) {
            last.checkpoint.get_or_insert(digest);
        }
    }

    pub fn chains(&self) -> &[Chain] {
        &self.chains
    }

    pub fn into_chains(self) -> Vec<Chain> {
        self.chains
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Lets `edit` alter the fields of each change.
    pub fn edit(&mut self, mut edit: impl FnMut(&mut Change)) {
        for chain in &mut self.chains {
            chain.changes.iter_mut().for_each(&mut edit);
            chain.weight = chain.changes.iter().map(Change::weight).sum();
        }
        self.weight = self.chains.iter().map(Chain::weight).sum();
    }

    /// Keeps the chains that `keep` accepts, by their position.
    pub fn retain(&mut self, keep: impl FnMut(usize) -> bool) {
        self.refill([], keep);
    }

    /// Puts these changes before the others.
    pub fn prepend(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.refill(changes, |_| true);
    }

    fn refill(&mut self, first: impl IntoIterator<Item = Change>, mut keep: impl FnMut(usize) -> bool) {
        let chains = std::mem::take(&mut self.chains);
        self.weight = 0;
        self.by_key = HashTable::new();
        first.into_iter().for_each(|change| self.push(change));
        for (_, chain) in chains.into_iter().enumerate().filter(|(at, _)| keep(*at)) {
            chain.changes.into_iter().for_each(|change| self.push(change));
            chain.checkpoint.into_iter().for_each(|digest| self.mark_checkpoint(digest));
        }
    }
}

#[cfg(test)]
pub mod tests {
    use jiff::tz::TimeZone;
    use pretty_assertions::assert_eq;

    use super::*;
    use crate::model::cell::{CellKind, Value};
    use crate::model::change::Field;

    /// Reads a change such as `put a=1`, `patch a=2 @5` or `delete a`. `@5` is a version, `@5?` one that loses ties, and
    /// the key `_` means none. The text itself is the change's only field, so that [`show`] can give it back.
    pub fn change(text: &str) -> Change {
        let words: Vec<_> = text.split([' ', '=']).collect();
        let op = match words[0] {
            "put" => Op::Put,
            "patch" => Op::Patch,
            "delete" => Op::Delete,
            other => panic!("{other:?} is not an operation"),
        };
        let version = text.split_once('@').map(|(_, version)| version.trim_end_matches('?'));
        Change {
            op,
            key: Key::from_parts([&Value::text(words[1])]).filter(|_| words[1] != "_"),
            version: version.map(|version| Version::parse(version, &TimeZone::UTC)),
            loses_ties: text.ends_with('?'),
            position: None,
            fields: vec![Field { name: "text".into(), kind: CellKind::Text, value: Value::text(text) }],
        }
    }

    pub fn show(batch: &Batch) -> String {
        let changes = batch.chains().iter().flat_map(|chain| chain.changes());
        changes.map(|change| change.fields[0].value.canonical_text().to_string()).collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    fn check(input: &str, kept: &str) {
        let mut batch = Batch::new(Arc::new(Stream::new("s", Mode::FullCdc, vec!["id".into()])));
        input.split(", ").for_each(|text| batch.push(change(text)));
        assert_eq!(show(&batch), kept);
        let kept_bytes: usize = kept.split(", ").map(|text| change(text).weight()).sum();
        assert_eq!(batch.weight(), kept_bytes, "only the changes that are kept count towards the size");
    }

    #[test]
    fn the_last_whole_record_wins_and_keys_keep_their_first_order() {
        check("put a=1, put b=1, put a=22", "put a=22, put b=1");
    }

    #[test]
    fn an_insert_and_its_delete_leave_the_delete() {
        check("put a=1, delete a", "delete a");
        check("delete a, put a=2", "put a=2");
    }

    #[test]
    fn partial_updates_stack_until_a_whole_record_or_a_delete() {
        check("put a=1, patch a=2, patch a=3", "put a=1, patch a=2, patch a=3");
        check("delete a, patch a=2", "delete a, patch a=2");
        check("put a=1, patch a=2, put a=3", "put a=3");
        check("put a=1, patch a=2, delete a", "delete a");
    }

    #[test]
    fn an_older_version_is_dropped() {
        check("put a=1 @10, put a=2 @9, patch a=3 @9, delete a @9", "put a=1 @10");
        check("delete a @2, put a=1 @1", "delete a @2");
        check("put a=1 @2, patch a=2 @3, put a=3 @4", "put a=3 @4");
    }

    #[test]
    fn equal_versions_go_to_the_delete_and_then_to_the_later_change() {
        check("put a=1 @1, put a=2 @1", "put a=2 @1");
        check("put a=1 @1, put a=2 @1?", "put a=1 @1");
        check("put a=1 @1, delete a @1, put a=2 @1", "delete a @1");
    }

    #[test]
    fn a_delete_without_a_version_stays_before_a_versioned_record() {
        check("delete a, put a=1 @1, put a=2 @2", "delete a, put a=2 @2");
    }

    #[test]
    fn records_without_a_key_are_never_folded() {
        check("put _=1, put _=1", "put _=1, put _=1");
    }
}
