//! The shapes of format 1 that format 2 replaces, and what each becomes. Nothing here does I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::google::state::SpreadsheetState;
use crate::model::cell::CellKind;
use crate::model::stream::Money;
use crate::removed::Archived;
use crate::selection::rows::Unscrubbed;
use crate::status::overview::Overview;
use crate::status::{Failure, Lease, Success, TabStatus};
use crate::tab::metadata::{FORMAT, Section, TabState};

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
    spreadsheet.metadata.tabs = spreadsheet.tabs().count();
    spreadsheet.metadata.format = FORMAT;
}

/// Returns the statuses that the Overview showed, by the name of their tab in lower case.
fn take_overview(spreadsheet: &mut SpreadsheetState) -> BTreeMap<String, TabStatus> {
    let mut statuses = BTreeMap::new();
    let Some(old) = spreadsheet.metadata.sections.take::<OldOverview>() else { return statuses };
    spreadsheet.metadata.sections.set(Some(Overview { sheet: old.sheet, lines: old.streams.len() }));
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
    let is_clean = state.sections.take::<WithoutSecrets>().is_some();
    let has_objects = state.columns.iter().any(|column| column.0 == "object" || column.0.ends_with("client_secret"));
    state.sections.set((has_objects && !is_clean && !state.key.is_empty()).then_some(Unscrubbed(true)));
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
    }
}
