//! What the baseline keeps of `editable` columns: which they are, each cell's value as the source last had it, and how
//! far an edit of it has got. These types are a stored format. [`crate::write_back`] gives them their meaning.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::fact::{Fact, cell_digest, short};
use crate::error::{Error, ErrorKind};
use crate::google::state::SpreadsheetState;
use crate::model::cell::Value;
use crate::model::edit::EditTally;
use crate::model::stream::Stream;
use crate::tab::metadata::{Section, TabState};
use crate::text::count;

/// A fact must fit in a segment, with the values that the source has and those that it is being sent.
pub const MAX_ROW_BYTES: usize = 4500;
pub const MAX_EDITABLE_COLUMNS: usize = 40;
pub const MAX_REASON_CHARACTERS: usize = 200;

/// The editable columns of a tab. The tab remembers them, so that a command with another config spares their edits too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EditableColumns {
    pub columns: Vec<EditableColumn>,
    /// The last mark that was given to a column.
    pub last_mark: u32,
    /// The log may still hold the values of a column that is no longer editable.
    pub has_leftovers: bool,
    /// The edits that were settled so far, and those that stand in their cells now.
    pub edits: EditTally,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EditableColumn {
    pub field: String,
    /// A column that is deleted and added again gets a new mark, so that its blank cells do not pass for edits.
    pub mark: u32,
    /// The column was empty when it got its mark, so whatever an older row has in it was typed.
    pub began_blank: bool,
    pub style: Option<InputStyle>,
    /// The digest of the choices in its dropdown.
    pub choices: Option<u32>,
}

/// How a column has been styled to take input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputStyle {
    Any,
    Text,
    Checkbox,
}

impl Section for EditableColumns {
    const NAME: &str = "editable";
}

/// An editable column, by its ordinal and its mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tracked {
    pub ordinal: usize,
    mark: u32,
    began_blank: bool,
}

impl EditableColumns {
    pub fn of(state: &TabState) -> Self {
        state.sections.get().unwrap_or_default()
    }

    pub fn of_stream(known: &SpreadsheetState, stream: &Stream) -> Self {
        known.own_tab(stream).map(|(_, state)| Self::of(state)).unwrap_or_default()
    }

    /// Rows that are taken into the baseline may have the source's values in any column.
    pub(super) fn start_as_they_stand(state: &mut TabState) {
        let mut editable = state.sections.get::<Self>();
        editable.iter_mut().flat_map(|it| &mut it.columns).for_each(|column| column.began_blank = false);
        state.sections.set(editable);
    }

    pub fn tracked(&self, state: &TabState) -> Vec<Tracked> {
        let tracked = |&EditableColumn { ref field, mark, began_blank, .. }| {
            Some(Tracked { ordinal: state.ordinal(field)?, mark, began_blank })
        };
        self.columns.iter().filter_map(tracked).collect()
    }

    /// The error for edits that should have reached the source and have not.
    pub fn unsent(&self) -> Option<Error> {
        let (problem, advice) = match self.edits {
            EditTally { held: held @ 1.., .. } => (
                format!("{} held, since so many changes at once may be an accident", count(held, "edit")),
                "Check them, then send them with `--allow-mass-edit`, or move them to `Removed` with `--discard-edits`.",
            ),
            EditTally { pending: pending @ 1.., .. } => (
                format!("{} pending, since the source has not answered", count(pending, "edit")),
                "The run's log says why. The next refresh tries again.",
            ),
            _ => return None,
        };
        Some(Error::new(ErrorKind::Sheet, problem).advise(advice))
    }
}

/// One record's editable cells. The digest in its fact leaves them out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Editable {
    pub cells: Vec<Synced>,
    /// The id of the edit that is being sent.
    pub id: Option<u64>,
    pub is_held: bool,
    /// Why the rejected cells were rejected.
    pub reason: CompactString,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Synced {
    pub column: Tracked,
    /// The value that the source last had.
    pub base: Kept,
    /// The value that is on its way to the source. It is recorded first, so that a killed run leaves no doubt of it.
    pub sent: Option<Kept>,
    /// The digest of the value that was rejected.
    pub rejected: Option<[u8; 4]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kept {
    Blank,
    Bool(bool),
    Number(f64),
    Text(CompactString),
    /// The digest of a cell for which the fact has no room.
    Long(u64),
}

impl Kept {
    pub fn new(value: &Value) -> Self {
        match value {
            Value::Blank => Self::Blank,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => Self::Number(*number),
            text => Self::Text(text.canonical_text()),
        }
    }

    pub fn value(&self) -> Option<Value> {
        match self {
            Self::Blank => Some(Value::Blank),
            Self::Bool(flag) => Some(Value::Bool(*flag)),
            Self::Number(number) => Some(Value::Number(*number)),
            Self::Text(text) => Some(Value::Text(text.clone())),
            Self::Long(_) => None,
        }
    }

    fn bytes(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }
}

impl Synced {
    /// What a value in this column adds to its row's digest.
    pub fn digest_of(&self, value: &Value) -> u64 {
        cell_digest(self.column.ordinal, value)
    }

    pub fn short_digest_of(&self, value: &Value) -> [u8; 4] {
        short(self.digest_of(value))
    }

    fn base_digest(&self) -> u64 {
        match &self.base {
            Kept::Long(digest) => *digest,
            kept => self.digest_of(&kept.value().unwrap_or_default()),
        }
    }
}

impl Editable {
    /// Whether no edit of the row is pending, held or rejected.
    pub fn is_quiet(&self) -> bool {
        self.id.is_none() && !self.is_held && self.reason.is_empty()
    }

    pub fn has(&self, ordinal: usize) -> bool {
        self.cells.iter().any(|cell| cell.column.ordinal == ordinal)
    }

    /// Starts from the row's own value in each column that has none yet. Returns the sum of those values' digests.
    pub(super) fn take_in<'v>(&mut self, tracked: &[Tracked], value: impl Fn(usize) -> &'v Value) -> u64 {
        let mut digests = 0_u64;
        for &column in tracked {
            if !self.has(column.ordinal) {
                let value = value(column.ordinal);
                digests = digests.wrapping_add(cell_digest(column.ordinal, value));
                self.cells.push(Synced { column, base: Kept::new(value), sent: None, rejected: None });
            }
        }
        while self.cells.iter().map(|cell| cell.base.bytes()).sum::<usize>() > MAX_ROW_BYTES
            && let Some(longest) = self.cells.iter_mut().max_by_key(|cell| cell.base.bytes())
        {
            longest.base = Kept::Long(longest.base_digest());
        }
        digests
    }
}

impl Fact {
    pub fn editable(&self) -> Option<&Editable> {
        if let Self::Written { editable, .. } = self { editable.as_deref() } else { None }
    }

    /// Drops the values of the columns that are not `tracked`. The row's digest covers them again, so an edit that was
    /// not sent shows as any other typing does. A column that was added after the row was written has a blank.
    #[must_use]
    pub fn only(mut self, tracked: &[Tracked]) -> Self {
        if let Self::Written { cells, editable, .. } = &mut self
            && let Some(kept) = editable
        {
            for dropped in kept.cells.extract_if(.., |cell| !tracked.contains(&cell.column)) {
                *cells = plus(*cells, dropped.base_digest());
            }
            editable.take_if(|kept| kept.cells.is_empty());
        }
        if let Self::Written { editable, .. } = &mut self {
            for column in tracked.iter().filter(|column| column.began_blank) {
                editable.get_or_insert_default().take_in(std::slice::from_ref(column), |_| &Value::Blank);
            }
        }

        self
    }

    /// Keeps a value for each tracked column, from the row as it stands where there is none. The row's digest still shows
    /// whether that value was typed.
    #[must_use]
    pub fn tracking<'v>(self, tracked: &[Tracked], value: impl Fn(usize) -> &'v Value) -> Self {
        let mut fact = self.only(tracked);
        if let Self::Written { cells, editable, .. } = &mut fact {
            *cells = plus(*cells, editable.get_or_insert_default().take_in(tracked, value).wrapping_neg());
        }
        fact
    }
}

fn plus(digest: [u8; 4], more: u64) -> [u8; 4] {
    short(u64::from(u32::from_le_bytes(digest)).wrapping_add(more))
}
