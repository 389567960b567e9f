//! Writes notes, and keeps the spreadsheet's entry within its share of the metadata that Google allows.
//!
//! A note is set in the entry, whose copy is always the newer. When the entry grows, notes move to their tabs, which have
//! room of their own. Only if that is not enough is anything lost: first the length of error texts, then the notes of
//! streams that have no tab, and then the notes that name no time.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value as Json;

use super::marker;
use crate::error::{Error, ErrorKind, Result};
use crate::google::ranges;
use crate::google::requests::{Place, Requests};
use crate::google::state::{SpreadsheetState, TabNote};
use crate::tab::metadata::{self, SPREADSHEET_CHARACTERS};
use crate::text::{grouped, shortened};

/// What a tab's notes may take of the room that its state leaves spare.
const TAB_CHARACTERS: usize = 800;

/// Gives a note's next value, if it is to change. It may be shown a value from before another writer's last commits.
pub type Renewal = dyn Fn(&Json, Timestamp) -> Option<Json> + Send + Sync;

/// Lets a commit that is made anyway keep notes such as leases alive, wherever they are.
pub fn renew(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, renewal: &Renewal, now: Timestamp) {
    let in_entry = &mut spreadsheet.metadata.notes;
    for note in in_entry.values_mut() {
        if let Some(renewed) = renewal(note, now) {
            *note = renewed;
        }
    }
    let on_tabs = spreadsheet.sheets.iter_mut().flat_map(|sheet| &mut sheet.notes);
    for (name, note) in on_tabs.filter(|(name, _)| !in_entry.contains_key(*name)) {
        if let Some(renewed) = renewal(&note.value, now) {
            requests.update_metadata(note.id, &metadata::encode(&(name, &renewed)));
            note.value = renewed;
        }
    }
}

/// Removes the notes that were set to null, and those that a tab has from another name or from the tab it is a copy of.
fn drop_deleted(requests: &mut Requests, spreadsheet: &mut SpreadsheetState) {
    let in_entry = &mut spreadsheet.metadata.notes;
    for sheet in spreadsheet.sheets.iter_mut().filter(|sheet| !sheet.notes.is_empty()) {
        let Some(tab) = sheet.state.as_ref().map(|state| state.name.to_lowercase()) else { continue };
        let is_dead =
            |name: &String| metadata::tab_of_note(name) != tab || in_entry.get(name).is_some_and(Json::is_null);
        for (_, note) in sheet.notes.extract_if(.., |name, _| is_dead(name)) {
            requests.delete_metadata(ranges::by_id(note.id));
        }
    }
    in_entry.retain(|_, note| !note.is_null());
}

/// Moves each note that has a tab with room for it.
fn move_to_tabs(requests: &mut Requests, spreadsheet: &mut SpreadsheetState) {
    let SpreadsheetState { metadata: entry, sheets, .. } = spreadsheet;
    let mut tabs: BTreeMap<_, _> =
        sheets.iter_mut().filter_map(|sheet| Some((sheet.state.as_ref()?.name.to_lowercase(), sheet))).collect();
    let characters =
        |name: &str, value: &Json| metadata::NOTE.len() + metadata::characters(&metadata::encode(&(name, value)));
    for (name, value) in std::mem::take(&mut entry.notes) {
        let sheet = tabs.get_mut(metadata::tab_of_note(&name)).filter(|sheet| {
            let others = sheet.notes.iter().filter(|(other, _)| **other != name);
            let used: usize = others.map(|(other, note)| characters(other, &note.value)).sum();
            used + characters(&name, &value) <= TAB_CHARACTERS
        });
        let Some(sheet) = sheet else {
            entry.notes.insert(name, value);
            continue;
        };
        let text = metadata::encode(&(&name, &value));
        let id = match sheet.notes.get(&name) {
            Some(old) => {
                requests.update_metadata(old.id, &text);
                old.id
            }
            None => {
                let id = entry.new_tag_id();
                requests.create_metadata(id, metadata::NOTE, text, Place::Tab(sheet.id));
                id
            }
        };
        sheet.notes.insert(name, TabNote { id, value });
    }
}

/// Room for the keys, a request for a turn, and the fields that a commit sets last.
const SPARE_CHARACTERS: usize = 300;
/// Every read and commit carries the entry, so notes move to their tabs well before it is full.
const MAX_NOTE_CHARACTERS: usize = 4000;
/// The lengths to which error texts are cut, one after another.
const ERROR_LENGTHS: [usize; 3] = [120, 60, 20];
/// A stream that has no tab counts as retired after this long without news.
const RETIRED_AFTER_SECONDS: i64 = 30 * 86_400;

/// The characters that the entry may take. Markers have theirs set aside, since a burst of commits needs them all. Where
/// other programs leave too little for that, the two share what is left.
fn allowance(spreadsheet: &SpreadsheetState) -> usize {
    let ours = SPREADSHEET_CHARACTERS.saturating_sub(spreadsheet.foreign_characters + SPARE_CHARACTERS);
    ours.saturating_sub(marker::MAX_CHARACTERS.min(ours / 2).max(marker_characters(spreadsheet)))
}

fn marker_characters(spreadsheet: &SpreadsheetState) -> usize {
    spreadsheet.markers.iter().map(|marker| metadata::MARKER.len() + marker.encode().len()).sum()
}

fn characters(entry: &impl Serialize) -> usize {
    metadata::characters(&metadata::encode(entry))
}

fn excess(spreadsheet: &SpreadsheetState) -> usize {
    characters(&spreadsheet.metadata).saturating_sub(allowance(spreadsheet))
}

/// An entry that is over its share may leave no room for the marker, so it is emptied until the commit rewrites it.
pub fn make_room_for_marker(requests: &mut Requests, spreadsheet: &SpreadsheetState) {
    if let Some(id) = spreadsheet.metadata_id.filter(|_| excess(spreadsheet) > 0) {
        requests.update_metadata(id, "{}");
    }
}

/// Returns the tabs whose last status had to be forgotten.
pub fn fit(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, now: Timestamp) -> BTreeSet<String> {
    // Without a current list of the tabs, one that a rival has made would look deleted.
    let knows_all_tabs = spreadsheet.listed_at.is_some();
    if knows_all_tabs {
        drop_deleted(requests, spreadsheet);
        let retired = |(time, _): &(i64, String)| *time < now.as_second() - RETIRED_AFTER_SECONDS;
        for (_, name) in notes_without_tab(spreadsheet, now).into_iter().take_while(retired) {
            spreadsheet.metadata.notes.remove(&name);
        }
        if characters(&spreadsheet.metadata.notes) > MAX_NOTE_CHARACTERS || excess(spreadsheet) > 0 {
            move_to_tabs(requests, spreadsheet);
        }
    }
    for length in ERROR_LENGTHS {
        if excess(spreadsheet) == 0 {
            return BTreeSet::new();
        }
        spreadsheet.metadata.notes.values_mut().for_each(|note| shorten_errors(note, length));
    }
    let mut forgotten = BTreeSet::new();
    let mut excess = excess(spreadsheet);
    let notes = if knows_all_tabs { notes_without_tab(spreadsheet, now) } else { Vec::new() };
    let all_notes = &mut spreadsheet.metadata.notes;
    let undated = all_notes.iter().filter(|(_, note)| note.is_object() && latest_time(note).is_none());
    let undated: Vec<_> = undated.map(|(name, _)| name.clone()).collect();
    for name in notes.into_iter().map(|(_, name)| name).chain(undated) {
        if let Some(note) = (excess > 0).then(|| all_notes.remove(&name)).flatten() {
            // A member of a JSON object has a colon and a comma too.
            excess = excess.saturating_sub(characters(&name) + characters(&note) + 2);
            forgotten.insert(metadata::tab_of_note(&name).into());
        }
    }
    forgotten
}

/// Refuses a commit that Google would refuse, with the cause.
pub fn check(spreadsheet: &SpreadsheetState) -> Result<()> {
    let ours = marker_characters(spreadsheet) + metadata::SPREADSHEET.len() + characters(&spreadsheet.metadata);
    if ours + spreadsheet.foreign_characters <= SPREADSHEET_CHARACTERS {
        return Ok(());
    }
    let [allowed, theirs, ours] =
        [SPREADSHEET_CHARACTERS, spreadsheet.foreign_characters, ours].map(|n| grouped(n as u64));
    let problem = format!(
        "the spreadsheet's {allowed} characters of developer metadata are used up: other programs hold {theirs}, and sheetsync needs {ours}"
    );
    Err(Error::new(ErrorKind::Sheet, problem)
        .advise("Nothing was written. Remove the add-on that stores metadata there, or use another spreadsheet."))
}

/// Lists them by the latest time that they name, oldest first. One that names a time to come is a live lease, and is
/// left out.
fn notes_without_tab(spreadsheet: &SpreadsheetState, now: Timestamp) -> Vec<(i64, String)> {
    let tabs: BTreeSet<_> = spreadsheet.tabs().map(|state| state.name.to_lowercase()).collect();
    let notes = spreadsheet.metadata.notes.iter().filter(|(name, _)| !tabs.contains(metadata::tab_of_note(name)));
    let dated = notes.map(|(name, note)| (latest_time(note).unwrap_or(now), name));
    let mut past: Vec<_> =
        dated.filter(|(time, _)| *time <= now).map(|(time, name)| (time.as_second(), name.clone())).collect();
    past.sort();
    past
}

fn latest_time(note: &Json) -> Option<Timestamp> {
    match note {
        Json::String(text) => text.parse().ok(),
        Json::Object(members) => members.values().filter_map(latest_time).max(),
        _ => None,
    }
}

fn shorten_errors(note: &mut Json, length: usize) {
    for (name, member) in note.as_object_mut().into_iter().flatten() {
        match member {
            Json::String(error) if name == "error" => *error = shortened(error, length),
            other => shorten_errors(other, length),
        }
    }
}
