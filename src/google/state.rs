//! What we know of the spreadsheet as a whole: its tabs and our bookkeeping, as of the last read or commit.

use std::collections::{BTreeMap, BTreeSet};

use google_sheets4::api::DeveloperMetadata;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tokio::time::Instant;

use super::reply::{SheetReply, SpreadsheetReply};
use crate::error::Result;
use crate::model::stream::Stream;
use crate::tab::metadata::{self, Marker, SpreadsheetMetadata, TabState, TurnRequest};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sheet {
    pub id: i32,
    pub title: String,
    pub height: u32,
    pub width: u32,
    /// Only a tab that is ours has a state.
    pub state: Option<TabState>,
    /// The id of the metadata entry that holds `state`.
    pub state_id: Option<i32>,
    /// The notes that have moved here from the spreadsheet's entry, by name.
    pub notes: BTreeMap<String, TabNote>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TabNote {
    pub id: i32,
    pub value: Json,
}

fn entry<'a>(entries: &'a [DeveloperMetadata], key: &str) -> Option<(i32, &'a str)> {
    entries_of(entries, key).next()
}

fn entries_of<'a>(entries: &'a [DeveloperMetadata], key: &str) -> impl Iterator<Item = (i32, &'a str)> {
    let ours = entries.iter().filter(move |entry| entry.metadata_key.as_deref() == Some(key));
    ours.filter_map(|entry| Some((entry.metadata_id?, entry.metadata_value.as_deref().unwrap_or(""))))
}

impl Sheet {
    fn from_reply(reply: &SheetReply) -> Result<Self> {
        let id = reply.id();
        let [height, width, _] = reply.size();
        let state = entry(&reply.developer_metadata, metadata::TAB);
        let ours =
            state.map(|(_, json)| metadata::decode::<TabState>(json)).transpose()?.filter(|state| state.sheet == id);
        let note = |(id, json)| serde_json::from_str(json).ok().map(|(name, value)| (name, TabNote { id, value }));
        Ok(Self {
            id,
            notes: entries_of(&reply.developer_metadata, metadata::NOTE).filter_map(note).collect(),
            title: reply.properties.title.clone().unwrap_or_default(),
            height,
            width,
            state: ours,
            state_id: state.map(|(id, _)| id),
        })
    }

    pub fn cells(&self) -> u64 {
        u64::from(self.height) * u64::from(self.width)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpreadsheetState {
    pub metadata: SpreadsheetMetadata,
    pub metadata_id: Option<i32>,
    /// The markers of recent commits, oldest first.
    pub markers: Vec<Marker>,
    #[serde(skip)]
    pub turn: Option<TurnRequest>,
    /// How much of the spreadsheet's own metadata other programs take, as far as we can see it.
    pub foreign_characters: usize,
    pub sheets: Vec<Sheet>,
    /// The named ranges in lower case, as of the last time that all tabs were listed.
    pub range_names: BTreeSet<String>,
    /// When all tabs were last listed, unless another process has committed since.
    #[serde(skip)]
    pub listed_at: Option<Instant>,
    /// When `metadata` was last known to be current.
    #[serde(skip, default = "Instant::now")]
    pub seen_at: Instant,
    /// The spreadsheet holds its bookkeeping in an older format, and this brings each reply's copy of it up to date.
    #[serde(skip)]
    pub reinterpretation: Option<fn(&mut Self)>,
}

impl SpreadsheetState {
    pub fn blank(time: Instant) -> Self {
        Self {
            metadata: SpreadsheetMetadata::default(),
            metadata_id: None,
            markers: Vec::new(),
            turn: None,
            foreign_characters: 0,
            sheets: Vec::new(),
            range_names: Default::default(),
            listed_at: None,
            seen_at: time,
            reinterpretation: None,
        }
    }

    /// Reads a reply that lists every tab, and that arrived at `time`.
    pub fn from_tab_list(reply: &SpreadsheetReply, time: Instant) -> Result<Self> {
        let mut spreadsheet = Self::blank(time);
        spreadsheet.merge(reply, time)?;

        spreadsheet.metadata.stages.retain(|stage| reply.sheets.iter().any(|sheet| sheet.id() == stage.sheet));
        spreadsheet.range_names =
            reply.named_ranges.iter().filter_map(|range| Some(range.name.as_ref()?.to_lowercase())).collect();
        let texts = reply.developer_metadata.iter().filter_map(|entry| {
            let key = entry.metadata_key.as_deref().filter(|key| !metadata::KEYS.contains(key))?;
            Some([key, entry.metadata_value.as_deref().unwrap_or("")])
        });
        spreadsheet.foreign_characters = texts.flatten().map(metadata::characters).sum();
        spreadsheet.listed_at = Some(time);
        Ok(spreadsheet)
    }

    /// Takes in a reply that lists some tabs.
    pub fn merge(&mut self, reply: &SpreadsheetReply, time: Instant) -> Result<()> {
        if let Some((id, json)) = entry(&reply.developer_metadata, metadata::SPREADSHEET) {
            let metadata: SpreadsheetMetadata = metadata::decode(json)?;
            let mut markers: Vec<_> = entries_of(&reply.developer_metadata, metadata::MARKER)
                .filter_map(|(id, text)| Marker::decode(id, text))
                .collect();
            markers.sort_by_key(|marker| marker.id);
            // Unchanged metadata is not taken again, so a stage whose tab was found deleted stays forgotten.
            if markers.last() != self.markers.last() || self.metadata_id.is_none() {
                (self.metadata, self.metadata_id, self.markers, self.listed_at) = (metadata, Some(id), markers, None);
            }
        }
        self.seen_at = time;
        self.turn = entry(&reply.developer_metadata, metadata::TURN).and_then(|(_, text)| TurnRequest::decode(text));
        for reply in &reply.sheets {
            if !self.is_state_missing(reply) {
                self.put(Sheet::from_reply(reply)?);
            }
        }
        self.reinterpret(self.reinterpretation);
        Ok(())
    }

    pub fn reinterpret(&mut self, upgrade: Option<fn(&mut Self)>) {
        self.reinterpretation = upgrade;
        upgrade.into_iter().for_each(|upgrade| upgrade(self));
    }

    /// Whether a reply shows a tab that we know to be ours without its state.
    pub fn is_state_missing(&self, reply: &SheetReply) -> bool {
        self.sheet(reply.id()).is_some_and(|sheet| sheet.state.is_some())
            && entry(&reply.developer_metadata, metadata::TAB).is_none()
    }

    /// Whether the last commit knew of more tabs of ours. One was deleted, or was listed without its state.
    pub fn lacks_a_tab(&self) -> bool {
        self.tabs().count() < self.metadata.tabs
    }

    /// Whether any of the bookkeeping is in an older format.
    pub fn is_outdated(&self) -> bool {
        self.metadata.format < metadata::FORMAT || self.tabs().any(|state| state.format < metadata::FORMAT)
    }

    pub fn sheet_mut(&mut self, id: i32) -> Option<&mut Sheet> {
        self.sheets.iter_mut().find(|sheet| sheet.id == id)
    }

    pub fn put(&mut self, sheet: Sheet) {
        match self.sheets.iter_mut().find(|known| known.id == sheet.id) {
            Some(known) => *known = sheet,
            None => self.sheets.push(sheet),
        }
    }

    pub fn remove(&mut self, id: i32) {
        self.sheets.retain(|sheet| sheet.id != id);
    }

    pub fn has_landed(&self, stamp: &metadata::CommitStamp) -> bool {
        self.markers
            .iter()
            .any(|marker| marker.id == metadata::marker_id(stamp.sequence) && marker.commit_id == stamp.commit_id)
    }

    pub fn sheet(&self, id: i32) -> Option<&Sheet> {
        self.sheets.iter().find(|sheet| sheet.id == id)
    }

    /// The state of each tab that is ours.
    pub fn tabs(&self) -> impl Iterator<Item = &TabState> {
        self.sheets.iter().filter_map(|sheet| sheet.state.as_ref())
    }

    /// The tab that is ours under the stream's tab name, whatever its title is now.
    pub fn own_tab(&self, stream: &Stream) -> Option<(&Sheet, &TabState)> {
        let ours = || self.sheets.iter().filter_map(|sheet| Some((sheet, sheet.state.as_ref()?)));
        let renamed_in_both =
            |(sheet, state): &(&Sheet, &TabState)| state.stream == stream.name && same_title(&sheet.title, &stream.tab);
        ours().find(|(_, state)| same_title(&state.name, &stream.tab)).or_else(|| ours().find(renamed_in_both))
    }

    /// How far the stream's source had been read when its rows were last committed.
    pub fn cursor(&self, stream: &Stream) -> Option<&serde_json::Value> {
        self.own_tab(stream)?.1.cursor.as_ref()
    }

    /// The names of all notes, wherever they are.
    pub fn note_names(&self) -> BTreeSet<&str> {
        self.metadata
            .notes
            .keys()
            .chain(self.sheets.iter().flat_map(|sheet| sheet.notes.keys()))
            .map(String::as_str)
            .collect()
    }

    /// A note that is on a tab is as new as the last read of that tab.
    pub fn note(&self, name: &str) -> Option<&Json> {
        let is_its_tab = |state: &TabState| same_title(&state.name, metadata::tab_of_note(name));
        let mut on_tabs = self.sheets.iter().filter_map(|Sheet { notes, state, .. }| {
            notes.get(name).filter(|_| state.as_ref().is_some_and(is_its_tab)).map(|note| &note.value)
        });
        self.metadata.notes.get(name).or_else(|| on_tabs.next()).filter(|note| !note.is_null())
    }

    pub fn titled(&self, title: &str) -> Option<&Sheet> {
        self.sheets.iter().find(|sheet| same_title(&sheet.title, title))
    }

    /// `wanted`, or the first of `wanted (2)` and so on that no tab has.
    pub fn free_title(&self, wanted: &str) -> String {
        let mut titles =
            (1..).map(|number| if number == 1 { wanted.to_owned() } else { format!("{wanted} ({number})") });
        titles.find(|title| self.titled(title).is_none()).unwrap_or_default()
    }

    pub fn cells(&self) -> u64 {
        self.sheets.iter().map(Sheet::cells).sum()
    }
}

pub fn same_title(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { a.to_lowercase() == b.to_lowercase() }
}

pub fn new_sheet_id() -> i32 {
    fastrand::i32(1..i32::MAX)
}
