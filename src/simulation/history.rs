//! What has been sent, acknowledged and typed for one tab. It says what the tab may hold, and never looks at it.

use std::collections::BTreeMap;

use super::edits::Edits;
use super::script::SourceChange;

/// Orders the moments at which events are sent and rows are deleted.
pub type Tick = u64;

#[derive(Default)]
pub struct History {
    pub keys: BTreeMap<String, KeyHistory>,
    /// What the person wrote beside records, in cells and in notes, by its text.
    pub remarks: BTreeMap<String, Remark>,
    /// What the person wrote in rows without a key.
    pub lines: Vec<String>,
    /// What the person typed over fields and in rows of their own, and the remarks that no one record has any more. Each
    /// must be in the tab or in `Removed`.
    pub typed: Vec<String>,
    /// The person has changed a field's cell or column, so that `Removed` may get cells of our own columns.
    pub has_edits: bool,
    pub late: Late,
    pub edits: Edits,
    /// The stream has no key, so a record that the person deletes does not return with a replay.
    pub is_append_only: bool,
    /// The version of each key in each snapshot that was sent whole.
    pub snapshots: Vec<BTreeMap<String, u32>>,
}

/// What the cells of the field `late` must hold.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Late {
    #[default]
    AsSent,
    /// The person has deleted the column, or the field is being excluded.
    AsSentOrBlank,
    Blank,
}

pub struct Remark {
    pub key: String,
    /// A delete of its record has been on its way since it was written, so it may be in the `Removed` tab.
    pub may_be_archived: bool,
}

#[derive(Default)]
pub struct KeyHistory {
    /// A replayed event is listed each time that it is sent.
    sent: Vec<SourceChange>,
    /// The serials that are sent and not yet acknowledged.
    pending: Vec<u32>,
    /// The highest serial acknowledged since the person last deleted the row.
    acknowledged: Option<u32>,
    /// When the person last deleted the row, and the highest serial that a deleted row can have stood for.
    deleted_by_person: Option<(Tick, u32)>,
    /// How many copies of its row the person has made.
    pub copies: usize,
    /// A change was on its way when the person cleared a Table's filter or, on the fallback, filled a formula down.
    pub may_lack_formula: bool,
}

impl History {
    pub fn send(&mut self, event: &SourceChange) {
        let key = self.keys.entry(event.key.clone()).or_default();
        key.sent.push(event.clone());
        key.pending.push(event.serial);
        for remark in self.remarks.values_mut().filter(|remark| event.deletes && remark.key == event.key) {
            remark.may_be_archived = true;
        }
    }

    pub fn acknowledge(&mut self, event: &SourceChange, sent_at: Tick) {
        let key = self.keys.get_mut(&event.key).expect("the event was sent");
        key.pending.retain(|&serial| serial != event.serial);
        // The change was stored, and the person deleted its row before the acknowledgement came.
        // An older change may stay out of a row that they deleted, as it would have stayed out of the row.
        let was_undone = key.deleted_by_person.is_some_and(|(tick, serial)| {
            event.serial < serial || ((sent_at < tick || self.is_append_only) && event.serial == serial)
        });
        if !was_undone {
            key.acknowledged = key.acknowledged.max(Some(event.serial));
        }
    }

    /// The person has deleted the row that showed `version`. It stays away until its record is sent again.
    pub fn delete_row(&mut self, key: &str, version: u32, now: Tick) {
        let Some(key) = self.keys.get_mut(key) else { return };
        let shown = key.sent.iter().filter(|event| event.version == version).map(|event| event.serial);
        let highest = shown.chain(key.deleted_by_person.map(|(_, serial)| serial)).max();
        key.deleted_by_person = highest.map(|serial| (now, serial));
        key.acknowledged = None;
    }

    /// These remarks are no longer beside one record, and so need only be kept somewhere.
    pub fn loosen(&mut self, is_loose: impl Fn(&str, &Remark) -> bool) {
        self.typed.extend(self.remarks.extract_if(.., |text, remark| is_loose(text, remark)).map(|(text, _)| text));
    }

    pub fn is_typed(&self, text: &str) -> bool {
        self.typed.iter().any(|typed| typed == text)
    }

    pub fn add_remark(&mut self, text: String, key: &str) {
        if self.keys.get(key).is_some_and(|key| key.copies > 0) {
            return self.typed.push(text);
        }
        let may_be_archived = self.is_being_deleted(key);
        self.remarks.insert(text, Remark { key: key.into(), may_be_archived });
    }

    pub fn has_pending_changes(&self) -> bool {
        self.keys.values().any(|key| !key.pending.is_empty())
    }

    pub fn is_being_deleted(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|key| key.pending().any(|event| event.deletes))
    }
}

impl KeyHistory {
    pub fn pending(&self) -> impl Iterator<Item = &SourceChange> {
        self.sent.iter().filter(|event| self.pending.contains(&event.serial))
    }

    /// The events whose result the tab may show: the last acknowledged one, and any that would win over it.
    pub fn current(&self) -> impl Iterator<Item = &SourceChange> {
        self.sent.iter().filter(|event| Some(event.serial) >= self.acknowledged)
    }

    pub fn may_be_absent(&self) -> bool {
        self.acknowledged.is_none() || self.current().any(|event| event.deletes)
    }

    pub fn sent(&self) -> impl Iterator<Item = &SourceChange> {
        self.sent.iter()
    }

    pub fn was_deleted_by_person(&self) -> bool {
        self.deleted_by_person.is_some()
    }
}
