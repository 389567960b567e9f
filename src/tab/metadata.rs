//! Our bookkeeping in the spreadsheet, as developer metadata. It is a stored format (docs/stored-format.md):
//! whatever a release has written must stay readable.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::error::{Error, ErrorKind, Result};
use crate::model::cell::CellKind;
use crate::model::notation::Notations;
use crate::model::stream::Stream;

/// The format that this release writes. [`crate::migrate`] brings older ones up to it.
pub const FORMAT: u32 = 2;
/// The metadata that the API allows a tab, keys included.
pub const TAB_CHARACTERS: usize = 30_000;
/// The spreadsheet itself has as much again, which all programs share.
pub const SPREADSHEET_CHARACTERS: usize = 30_000;

/// How the titles of our hidden tabs start.
pub const HIDDEN_TAB: &str = "sheetsync-";

pub const SPREADSHEET: &str = "sheetsync.book";
pub const MARKER: &str = "sheetsync.c";
pub const TAB: &str = "sheetsync.tab";
pub const HEADER: &str = "sheetsync.header";
pub const COLUMN: &str = "sheetsync.column";
pub const TURN: &str = "sheetsync.turn";
pub const NOTE: &str = "sheetsync.note";
pub const KEYS: [&str; 7] = [SPREADSHEET, MARKER, TAB, HEADER, COLUMN, TURN, NOTE];

/// We choose every id, from two ranges, so that no tag can take the id of a future marker.
const FIRST_MARKER_ID: u64 = 500_000_000;
const FIRST_TAG_ID: i32 = 1_500_000_000;
/// Tags are numbered from one, which leaves this id free.
pub const TURN_ID: i32 = FIRST_TAG_ID;

pub fn marker_id(sequence: u64) -> i32 {
    (FIRST_MARKER_ID + sequence % 1_000_000_000) as i32
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

pub fn is_newer(json: &str) -> bool {
    serde_json::from_str::<Versioned>(json).is_ok_and(|entry| entry.format > FORMAT)
}

pub fn is_hidden_tab(title: &str) -> bool {
    title
        .strip_prefix(HIDDEN_TAB)
        .is_some_and(|id| id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// Reads an entry that has a format version, and refuses one from a later release.
pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    let unreadable = |cause| {
        Error::new(ErrorKind::Sheet, format!("sheetsync's bookkeeping in the spreadsheet cannot be read: {cause}"))
            .advise("Run `sheetsync teardown`, which keeps the data, and then sync again.")
    };
    match serde_json::from_str::<Versioned>(json).map_err(unreadable)?.format {
        1..=FORMAT => serde_json::from_str(json).map_err(unreadable),
        other => Err(Error::new(
            ErrorKind::Sheet,
            format!(
                "the spreadsheet has bookkeeping in format version {other}, and this release knows version {FORMAT}"
            ),
        )
        .advise("Upgrade sheetsync. Nothing was written.")),
    }
}

pub fn encode(entry: &impl Serialize) -> String {
    serde_json::to_string(entry).expect("bookkeeping has only string keys")
}

/// Google counts text in UTF-16 units.
pub fn characters(text: &str) -> usize {
    text.encode_utf16().count()
}

/// A note is named by one word for its kind, a space, and the name of its tab in lower case.
pub fn tab_of_note(name: &str) -> &str {
    name.split_once(' ').map_or("", |(_, tab)| tab)
}

/// A random name for one attempt to commit.
pub type CommitId = String;

pub fn new_commit_id() -> CommitId {
    std::iter::repeat_with(fastrand::alphanumeric).take(8).collect::<String>().to_lowercase()
}

pub fn new_hidden_title() -> String {
    format!("{HIDDEN_TAB}{}", new_commit_id())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitStamp {
    pub sequence: u64,
    #[serde(rename = "flush")]
    pub commit_id: CommitId,
}

/// The spreadsheet's entry, rewritten by every commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpreadsheetMetadata {
    pub format: u32,
    pub sequence: u64,
    pub tags: i32,
    /// How many tabs were ours at the last commit.
    #[serde(default)]
    pub tabs: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
    /// Small values that features keep for a tab, which may not exist yet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, Json>,

    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub self_test: Option<SelfTestResult>,
    #[serde(flatten)]
    pub sections: Sections,
}

/// A feature's own part of the spreadsheet's entry or of a tab's. The core stores it, and never looks inside.
pub trait Section: Serialize + DeserializeOwned {
    /// The member of the entry that holds the section.
    const NAME: &'static str;
}

/// The members of an entry that belong to features.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sections(serde_json::Map<String, Json>);

impl Sections {
    pub fn get<T: Section>(&self) -> Option<T> {
        T::deserialize(self.0.get(T::NAME)?).ok()
    }

    /// `None` removes the section.
    pub fn set<T: Section>(&mut self, section: Option<T>) {
        match section {
            Some(section) => self.0.insert(T::NAME.into(), serde_json::json!(section)),
            None => self.0.shift_remove(T::NAME),
        };
    }

    pub fn take<T: Section>(&mut self) -> Option<T> {
        T::deserialize(self.0.shift_remove(T::NAME)?).ok()
    }
}

/// Whether the precondition worked on this spreadsheet at Unix time `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SelfTestResult {
    #[serde(rename = "at")]
    pub time: i64,
    pub passed: bool,
}

/// A hidden tab that is being filled with the data for `tab`, since Unix time `time`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub sheet: i32,
    pub tab: String,
    #[serde(rename = "at")]
    pub time: i64,
}

impl Default for SpreadsheetMetadata {
    fn default() -> Self {
        Self {
            format: FORMAT,
            sequence: 0,
            tags: 0,
            tabs: 0,
            stages: Vec::new(),
            notes: BTreeMap::new(),
            sections: Sections::default(),
            self_test: None,
        }
    }
}

impl SpreadsheetMetadata {
    pub fn new_tag_id(&mut self) -> i32 {
        self.tags += 1;
        FIRST_TAG_ID + self.tags
    }
}

/// Proof that a commit landed. Its id is unique, so a repeat or a rival with the same id fails whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    pub id: i32,
    pub time: i64,
    pub commit_id: CommitId,
}

impl Marker {
    /// The text is terse, since ten minutes of markers share 30,000 characters.
    pub fn encode(&self) -> String {
        format!("{:x} {}", self.time, self.commit_id)
    }

    pub fn decode(id: i32, text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self { id, time: i64::from_str_radix(words.next()?, 16).ok()?, commit_id: words.next()?.to_owned() })
    }
}

/// A writer that keeps losing to others asks them, at Unix time `time`, to pause for `seconds`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TurnRequest {
    pub time: i64,
    pub writer: String,
    pub seconds: u64,
}

impl TurnRequest {
    pub fn encode(&self) -> String {
        format!("{:x} {} {}", self.time, self.writer, self.seconds)
    }

    pub fn decode(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let time = i64::from_str_radix(words.next()?, 16).ok()?;
        Some(Self { time, writer: words.next()?.to_owned(), seconds: words.next()?.parse().ok()? })
    }
}

/// A tab's entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TabState {
    pub format: u32,
    /// In a person's copy of our tab, this differs from the copy's own id, which shows that the copy is not ours.
    pub sheet: i32,
    pub stream: String,
    /// The title that the config asks for. People may have given the tab another.
    pub name: String,
    pub key: Vec<String>,
    /// The field that held the records' versions at the last write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The key columns come first. A column's tag holds its ordinal: its index in this list, which only grows.
    pub columns: Vec<ColumnState>,
    pub stamp: CommitStamp,
    /// The last commit that changed a row, if the stamp's commit changed none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_changed: Option<u64>,
    /// The source accounts that its schema last allowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accounts: Vec<String>,
    /// The clock that its date cells show, unless that is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// How files have written its columns.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notations: Notations,
    /// How far the source has been read. It is committed with the rows.
    #[serde(rename = "progress", default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Json>,

    /// The other headers of a tab that was adopted before any field was known. The first records may still match them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmatched: Vec<String>,
    #[serde(rename = "damage", default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<Unchecked>,
    /// How many tags features have put on people's columns. Each takes some of the tab's metadata.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub feature_tags: usize,
    #[serde(flatten)]
    pub sections: Sections,
}

/// The tab's last commit had no precondition, and its writer has not yet said that it was sound.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unchecked {
    /// The commit's Unix time.
    pub since: i64,
    /// What to tell people if the writer never does.
    pub what: String,
    /// The source's progress before the commit.
    #[serde(rename = "progress", default, skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Json>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl TabState {
    /// The state of a tab that has no columns of ours yet.
    pub fn new(stream: &Stream, sheet: i32) -> Self {
        Self {
            format: FORMAT,
            sheet,
            stream: stream.name.clone(),
            name: stream.tab.clone(),
            key: stream.key.clone(),
            version: stream.version_field().map(Into::into),
            columns: Vec::new(),
            stamp: CommitStamp::default(),
            rows_changed: None,
            accounts: Vec::new(),
            zone: stream.zone_name(),
            notations: Notations::new(),
            cursor: None,
            unmatched: Vec::new(),
            stop: None,
            unchecked: None,
            feature_tags: 0,
            sections: Sections::default(),
        }
    }

    /// The `timezone` setting that the tab's times were written under, if the stream's is another.
    pub fn other_zone(&self, stream: &Stream) -> Option<&str> {
        let has_times = self.columns.iter().any(|column| column.1 == Some(CellKind::Time));
        (has_times && self.zone != stream.zone_name()).then(|| self.zone.as_deref().unwrap_or("UTC"))
    }

    /// The sequence number of the last commit that changed a row.
    pub fn last_change(&self) -> u64 {
        self.rows_changed.unwrap_or(self.stamp.sequence)
    }

    pub fn ordinal(&self, field: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.0 == field)
    }

    /// How many characters of the tab's metadata this entry and the tags take, with some spare for a stop and for notes.
    pub fn characters(&self) -> usize {
        let tagged = self.columns.len() + self.feature_tags;
        let tags = tagged * (COLUMN.len() + column_tag(self.sheet, tagged).len()) + self.feature_tags;
        encode(&Self { stop: None, ..self.clone() }).chars().count() + tags + Stop::MAX_CHARACTERS * 2
    }

    /// How many of the first columns the row map holds.
    pub fn mapped_columns(&self) -> usize {
        self.key.len().max(1).min(self.columns.len())
    }
}

/// A field's name, and its kind once it has had a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnState(pub String, pub Option<CellKind>);

impl ColumnState {
    /// Whether values of kind `sent` would put major and minor units of money in this one column.
    pub fn changes_unit(&self, sent: CellKind) -> bool {
        (self.1 == Some(CellKind::Money)) != (sent == CellKind::Money)
            && matches!(sent, CellKind::Money | CellKind::Number)
    }
}

pub fn header_tag(sheet: i32) -> String {
    format!("{sheet}/header")
}

pub fn column_tag(sheet: i32, ordinal: usize) -> String {
    format!("{sheet}/{ordinal}")
}

pub fn read_column_tag(tag: &str) -> Option<(i32, usize)> {
    let (sheet, ordinal) = tag.split_once('/')?;
    Some((sheet.parse().ok()?, ordinal.parse().ok()?))
}

/// Harm that a commit without the precondition may have done. It stops the stream while its notice, a tab, exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub what: String,
    pub notice: Option<i32>,
}

impl Stop {
    pub const MAX_CHARACTERS: usize = 1000;
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    /// Stored text must be read whole: writing it again gives the same text.
    #[track_caller]
    fn check<T: DeserializeOwned + Serialize>(stored: &str) {
        let stored: String = stored.lines().map(str::trim).collect();
        assert_eq!(encode(&decode::<T>(&stored).unwrap()), stored);
    }

    #[test]
    fn the_spreadsheets_entry_keeps_its_format() {
        check::<SpreadsheetMetadata>(r#"{"format":2,"sequence":0,"tags":0,"tabs":0}"#);
        check::<SpreadsheetMetadata>(
            r#"{"format":2,"sequence":9,"tags":4,"tabs":1,"stages":[{"sheet":6,"tab":"orders","at":100}],
            "notes":{"mirror orders":40},"self_test":{"at":100,"passed":true},
            "removed_tab":5,"overview":{"sheet":2,"lines":1}}"#,
        );
    }

    #[test]
    fn a_tabs_entry_keeps_its_format() {
        check::<TabState>(
            r#"{"format":2,"sheet":7,"stream":"orders","name":"Orders","key":["id"],"version":"updated",
            "columns":[["id","text"],["total","money"],["paid_at",null]],"stamp":{"sequence":9,"flush":"abcdefgh"},
            "accounts":["acct_1"],"zone":"Europe/Berlin","progress":{"after":"x"},
            "unmatched":["remarks"],
            "damage":{"what":"rows moved","notice":3},"unchecked":{"since":100,"what":"a write"},
            "generations":{"base":1,"latest":2}}"#,
        );
    }

    #[test]
    fn a_marker_keeps_its_format() {
        let marker = Marker::decode(marker_id(9), "64 abcdefgh undid ijklmnop 7").unwrap();
        assert_eq!((marker.id, marker.encode()), (500_000_009, "64 abcdefgh".into()));
    }

    #[test]
    fn a_later_format_is_refused() {
        let error = decode::<SpreadsheetMetadata>(r#"{"format":3}"#).unwrap_err();
        assert_eq!(error.advice.as_deref(), Some("Upgrade sheetsync. Nothing was written."));
    }
}
