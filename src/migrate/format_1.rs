//! The shapes of format 1 that format 2 replaces, and what each becomes. Nothing here does I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::flush::ownership::FilledBy;
use crate::google::state::{SpreadsheetState, same_title};
use crate::load::mass_delete::RowsBeforeLoad;
use crate::model::cell::CellKind;
use crate::model::key::Version;
use crate::model::stream::Money;
use crate::plan::resolve::Cause;
use crate::removed::Archived;
use crate::selection::hidden::Unscrubbed;
use crate::status::overview::Overview;
use crate::status::{Failure, Lease, Success, TabStatus};
use crate::tab::metadata::{FORMAT, Section, TabState, tab_of_note};

/// The Overview's part of the entry held its rows, by the name of each tab or, earlier still, of its stream.
#[derive(Serialize, Deserialize)]
struct OldOverview {
    sheet: i32,
    #[serde(default)]
    at: i64,
    /// Each has a count of rows, the Unix time of the last success, and the last error.
    #[serde(default)]
    streams: BTreeMap<String, (u64, Option<i64>, Option<String>)>,
    /// The Unix time of the last failure of each stream that had no tab.
    #[serde(default)]
    unmade: BTreeMap<String, i64>,
}

impl Section for OldOverview {
    const NAME: &str = Overview::NAME;
}

/// The note `failed TAB`.
#[derive(Deserialize)]
struct Failed {
    since: Timestamp,
    error: String,
    notified: bool,
}

/// The note `refresh TAB`.
#[derive(Deserialize)]
struct Refreshed {
    success: Option<OldSuccess>,
    failure: Option<Failure>,
    lease: Option<Lease>,
}

#[derive(Deserialize)]
struct OldSuccess {
    rows: u64,
    #[serde(flatten)]
    success: Success,
}

/// A tab without this mark could hold Stripe's `client_secret`.
#[derive(Serialize, Deserialize)]
struct WithoutSecrets(bool);

impl Section for WithoutSecrets {
    const NAME: &str = "is_without_secrets";
}

/// Joins the three places that held a tab's status into one note.
pub fn upgrade_entry(spreadsheet: &mut SpreadsheetState) {
    if spreadsheet.metadata.format >= FORMAT {
        return;
    }
    let mut statuses = take_overview(spreadsheet);
    let names: Vec<_> = spreadsheet.note_names().into_iter().map(str::to_owned).collect();
    for name in names {
        let (Some((kind @ ("failed" | "refresh"), tab)), Some(note)) = (name.split_once(' '), spreadsheet.note(&name))
        else {
            continue;
        };
        let status = statuses.entry(tab.to_owned()).or_insert(TabStatus { is_plain: true, ..TabStatus::default() });
        if kind == "failed" {
            add_failed(status, tab, note)
        } else {
            add_refreshed(status, tab, note)
        };
        spreadsheet.metadata.notes.insert(name, Json::Null);
    }

    statuses.iter().for_each(|(tab, status)| status.store(spreadsheet, tab));
    move_mirror_notes(spreadsheet);
    spreadsheet.metadata.tabs = spreadsheet.tabs().count();
    spreadsheet.metadata.format = FORMAT;
}

/// Returns the statuses that the Overview showed, by the name of their tab in lower case.
fn take_overview(spreadsheet: &mut SpreadsheetState) -> BTreeMap<String, TabStatus> {
    let mut statuses = BTreeMap::new();
    let Some(old) = spreadsheet.metadata.sections.take::<OldOverview>() else { return statuses };
    spreadsheet.metadata.sections.set(Some(Overview { sheet: old.sheet, lines: old.streams.len(), order: None }));
    // Once a person had deleted the Overview, its rows were no longer kept current.
    for (name, (rows, synced_at, error)) in old.streams.iter().filter(|_| spreadsheet.sheet(old.sheet).is_some()) {
        let is_tab_name = spreadsheet.tabs().any(|state| state.name == *name) || old.unmade.contains_key(name);
        let by_stream = spreadsheet.tabs().find(|state| !is_tab_name && state.stream == *name).map(|state| &state.name);
        if by_stream.is_some_and(|tab| old.streams.contains_key(tab)) {
            continue;
        }
        let tab = by_stream.unwrap_or(name);
        let at = Timestamp::from_second(old.unmade.get(name).copied().unwrap_or(old.at)).unwrap_or_default();
        let failure = error.clone().map(|error| Failure { at, error, tab: tab.clone(), ..Failure::default() });
        statuses.insert(
            tab.to_lowercase(),
            TabStatus {
                rows: Some(*rows).filter(|&rows| rows > 0 || synced_at.is_some()),
                synced_at: *synced_at,
                failure,
                ..TabStatus::default()
            },
        );
    }
    statuses
}

fn add_failed(status: &mut TabStatus, tab: &str, note: &Json) {
    let Ok(Failed { since, error, notified }) = Failed::deserialize(note) else { return };
    let failure = status.failure.get_or_insert(Failure { error, tab: tab.into(), ..Failure::default() });
    (failure.at, failure.is_notified) = (since, notified);
}

fn add_refreshed(status: &mut TabStatus, tab: &str, note: &Json) {
    let Ok(Refreshed { success, failure, lease }) = Refreshed::deserialize(note) else { return };
    if let Some(OldSuccess { rows, success }) = success {
        status.rows.get_or_insert(rows);
        status.synced_at.get_or_insert(success.finished.as_second());
        status.success = Some(success);
    }
    if let Some(failure) = failure {
        let known = status.failure.take().unwrap_or(Failure { tab: tab.into(), ..Failure::default() });
        status.failure = Some(Failure { tab: known.tab, is_notified: known.is_notified, ..failure });
    }
    status.lease = lease;
}

pub fn upgrade_tab(state: &mut TabState) {
    if state.format >= FORMAT {
        return;
    }
    // A tab that was cleared of client secrets may still hold other secrets, and private links.
    state.sections.take::<WithoutSecrets>();
    let is_stripes = |field: &str| {
        ["object", "_updated_at"].contains(&field) || ["secret", "_url", "_pdf"].iter().any(|end| field.ends_with(end))
    };
    state.sections.set(state.columns.iter().any(|column| is_stripes(&column.0)).then_some(Unscrubbed(true)));
    state.feature_tags = Archived::of(state).labels.len();
    add_stripe_listing(state);
    state.format = FORMAT;
}

/// A Stripe cursor did not say with which settings its tab was listed. No settings have an empty digest, so such a tab is
/// listed once more.
fn add_stripe_listing(state: &mut TabState) {
    let holds_money = state.columns.iter().any(|column| column.1 == Some(CellKind::Money));
    if let Some(Json::Object(cursor)) = state.cursor.as_mut().and_then(|cursor| cursor.get_mut("stripe")) {
        let money = if holds_money { Money::Major } else { Money::Minor };
        cursor.entry("listing").or_insert(json!({"began": 0, "money": money, "selection": ""}));
        state.sections.set(Some(FilledBy(Some("Stripe".into()))));
    }
}

/// The note `mirror TAB` held the size of a tab before a load that was refused.
fn move_mirror_notes(spreadsheet: &mut SpreadsheetState) {
    let names: Vec<_> =
        spreadsheet.note_names().into_iter().filter(|name| name.starts_with("mirror ")).map(str::to_owned).collect();
    for name in names {
        let rows = spreadsheet.note(&name).and_then(Json::as_u64).map(RowsBeforeLoad);
        let mut states = spreadsheet.sheets.iter_mut().filter_map(|sheet| sheet.state.as_mut());
        if let Some(state) = states.find(|state| same_title(&state.name, tab_of_note(&name))) {
            state.sections.set(rows);
        }
        spreadsheet.metadata.notes.insert(name, Json::Null);
    }
}

/// The key of the metadata that held a tab's latest deletes.
pub const DELETES: &str = "sheetsync.deletes";

/// Reads each key's latest delete from that metadata. Each line has an id in hex, and a version. The id is the top 56 bits of a
/// key's digest, with a bit above them if the record was left out and not deleted.
pub fn deletes(text: &str) -> impl Iterator<Item = (u64, Version, Cause)> + use<> {
    let entry = |line: &str| {
        let (id, version) = line.split_once(' ')?;
        let id = u64::from_str_radix(id, 16).ok()?;
        Some((
            id % (1 << 56),
            Version::parse(version, &TimeZone::UTC),
            if id >> 56 == 0 { Cause::Deleted } else { Cause::Left },
        ))
    };
    let mut latest = BTreeMap::<u64, (Version, Cause)>::new();
    for (id, version, cause) in text.lines().filter_map(entry) {
        let wins = |(old, _): &(Version, Cause)| {
            version.compare(old).is_gt() || (cause == Cause::Deleted && version.compare(old).is_eq())
        };
        if latest.get(&id).is_none_or(wins) {
            latest.insert(id, (version, cause));
        }
    }
    latest.into_iter().map(|(id, (version, cause))| (id, version, cause))
}
