//! Clears the secrets that release 0.1.0 wrote from a tab, before the first write to it. The write then marks the tab.

use std::sync::Arc;

use crate::google::state::SpreadsheetState;
use crate::model::batch::Batch;
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Change, Field, Op};
use crate::model::dialect::{self, Dialect};
use crate::model::key::Key;
use crate::model::stream::{Mode, Stream};
use crate::model::table::Table;
use crate::store::fields;
use crate::store::retry::Step;
use crate::store::workbook::Workbook;
use crate::text::count;

/// Returns the changes that clear the stream's tab, if it needs any.
pub async fn clearing(workbook: &mut Workbook, stream: &Stream) -> Step<Option<Batch>> {
    // A stopped tab takes no write but a resync, and that rewrites every row, as an atomic batch does.
    let tab = workbook.session.spreadsheet.own_tab(stream);
    let tab = tab.filter(|(_, state)| state.may_hold_secrets(stream) && state.stop.is_none());
    let (Some((_, state)), Some(dialect)) = (tab, stream.dialect) else { return Ok(None) };
    if stream.is_atomic() || workbook.session.settings.is_dry_run() {
        return Ok(None);
    }
    let texts = state.columns[state.key.len()..].iter().filter(|column| column.1 == Some(CellKind::Text));
    let names: Vec<_> = state.key.iter().chain(texts.map(|column| &column.0)).cloned().collect();
    let table = fields::read(workbook, stream, &names.iter().map(String::as_str).collect::<Vec<_>>()).await?;

    let mut batch = Batch::new(Arc::new(Stream { mode: Mode::FullCdc, ..stream.clone() }));
    patches(dialect, &table, stream.key.len()).for_each(|patch| batch.push(patch));
    if batch.chains().is_empty() {
        return Ok(None);
    }
    tracing::warn!(
        "tab {:?}: `{}` is being cleared from {}. The spreadsheet's version history still has it",
        stream.tab,
        dialect.secret_field(),
        count(batch.chains().len(), "row")
    );
    Ok(Some(batch))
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
        "tab {:?}: old rows may still hold Stripe's `{field}`. To clear it, add it to `streams.{}.exclude`",
        sheet.title, stream.name
    ))
}

/// One change for each row that has a secret. The table's first fields are the key's.
fn patches(dialect: &dyn Dialect, table: &Table, key_parts: usize) -> impl Iterator<Item = Change> {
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
