//! Clears a dialect's secret field from rows that were stored without that care, before the next write to their tab.
//! The field is excluded whatever `exclude` says.

use super::rows::{Unscrubbed, may_hold_secrets};
use crate::error::Result;
use crate::flush::Flusher;
use crate::google::state::SpreadsheetState;
use crate::model::batch::{Batch, Intent};
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Change, Field, Op};
use crate::model::dialect::{self, Dialect};
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::model::table::FieldValues;
use crate::store::Retry;
use crate::tab::metadata::TabState;
use crate::text::count;

/// Clears the secrets from a batch's tab, if its rows may hold some.
pub async fn scrub(flusher: &mut Flusher, Batch { stream, intent, .. }: &Batch) -> Result<()> {
    let store = &mut flusher.store;
    let is_due = |state: &TabState| state.sections.get::<Unscrubbed>().is_some() && may_hold_secrets(stream, state);
    // A stopped tab takes no write but a resync, and that rewrites every row, as an atomic batch does.
    let tab = store.known().own_tab(stream).filter(|(_, state)| is_due(state) && state.stop.is_none());
    let (Some((_, state)), Some(dialect)) = (tab, stream.dialect) else { return Ok(()) };
    if intent.is_atomic() || store.is_dry_run() {
        return Ok(());
    }
    let state = state.clone();
    let texts = state.columns[state.key.len()..].iter().filter(|column| column.1 == Some(CellKind::Text));
    let fields: Vec<_> = state.key.iter().chain(texts.map(|column| &column.0)).map(String::as_str).collect();
    let table = store.records(stream, &fields).await?.into_table(&fields);
    let mut batch = Batch::with_intent(Intent::Upkeep, stream.clone());
    patches(dialect, &table, stream.key.len()).for_each(|patch| batch.push(patch));
    if !batch.chains().is_empty() {
        store.warnings().warn(format!(
            "tab {:?}: `{}` is being cleared from {}. The spreadsheet's version history still has it",
            stream.tab,
            dialect.secret_field(),
            count(batch.chains().len(), "row")
        ));
        flusher.flush(vec![batch]).await?;
    }
    flusher
        .store
        .update(Retry::until_timeout(), |draft| {
            draft.update_tab(state.sheet, |state| state.sections.set::<Unscrubbed>(None))
        })
        .await
}

/// The warning for a tab without a key that has a column for the secret. Its rows cannot be patched by key, but
/// `exclude` clears them.
pub fn keyless_warning(spreadsheet: &SpreadsheetState, stream: &Stream) -> Option<String> {
    let (dialect, (sheet, state)) = stream.dialect.zip(spreadsheet.own_tab(stream))?;
    let fields = || state.columns.iter().map(|column| column.0.as_str());
    if !state.key.is_empty() || stream.is_atomic() || !fields().any(|field| field == "object") {
        return None;
    }
    let field = fields().find(|field| dialect::is_secret_field(dialect, field) && !stream.exclude.covers(field))?;
    Some(format!(
        "tab {:?}: old rows may still hold the secret `{field}`. To clear it, add it to `streams.{}.exclude`",
        sheet.title, stream.name
    ))
}

/// One change for each row that has a secret. The table's first fields are the key's.
fn patches(dialect: &dyn Dialect, table: &FieldValues, key_parts: usize) -> impl Iterator<Item = Change> {
    let position = |name: &str| table.fields.iter().position(|(field, _)| field == name);
    let object = position("object");
    table.rows.iter().filter_map(move |row| {
        let is_in_dialect =
            object.is_some_and(|at| dialect.recognizes(&row[at].canonical_text(), &|name| position(name).is_some()));
        let cleared = |((name, _), cell): (&(String, _), &Value)| {
            let Value::Text(text) = cell else { return None };
            let value = match dialect::is_secret_field(dialect, name) {
                _ if !is_in_dialect && !text.split('"').any(|piece| dialect.is_secret(piece)) => return None,
                true => Value::Blank,
                false => Value::text(dialect::remove_from(dialect, text)?),
            };
            Some(Field { name: name.as_str().into(), kind: CellKind::Text, value })
        };
        let fields: Vec<_> = table.fields.iter().zip(row).skip(key_parts).filter_map(cleared).collect();
        let key = Key::from_parts(&row[..key_parts]).filter(|_| !fields.is_empty())?;
        Some(Change { op: Op::Patch, fields, ..Change::sweep(key) })
    })
}
