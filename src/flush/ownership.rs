//! Keeps two sources out of one tab. A bank's file may have the name of a service's stream, such as `transfers`, and a
//! full load of either would delete the other's rows. Nothing here does I/O.

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Chain;
use crate::model::dialect::OBJECT;
use crate::model::grid::Position;
use crate::model::stream::{ACCOUNT, SourceKind, Stream};
use crate::plan::classify::RowClassifier;
use crate::plan::columns::sent_fields;
use crate::plan::resolve::RowChanges;
use crate::tab::metadata::{Section, TabState};

/// The name of the service that fills a tab.
#[derive(Serialize, Deserialize)]
struct FilledBy(String);

impl Section for FilledBy {
    const NAME: &str = "source";
}

/// Refuses a service a tab that another source has filled.
pub fn check_tab(stream: &Stream, state: &TabState) -> Result<()> {
    let SourceKind::Service(service) = stream.source else { return Ok(()) };
    // A protocol or a file that passes the service's records on leaves one of these columns.
    let has_its_columns = ["_updated_at", ACCOUNT, OBJECT]
        .iter()
        .any(|&field| state.ordinal(field).is_some() || state.version.as_deref() == Some(field));
    if state.columns.is_empty() || has_its_columns || state.sections.get::<FilledBy>().is_some() {
        return Ok(());
    }
    Err(refusal(stream, format!("its records are not from {service}")))
}

/// Notes a service as the tab's source, or refuses a service's tab to a file of other records.
pub fn claim(stream: &Stream, chains: &[Chain], state: &mut TabState) -> Result<()> {
    let is_foreign = || {
        let mut fields = sent_fields(chains).peekable();
        stream.columns.is_none() && fields.peek().is_some() && fields.all(|field| &*field.name != OBJECT)
    };
    match (stream.source, state.sections.get()) {
        (SourceKind::Service(service), None) if !chains.is_empty() || state.columns.is_empty() => {
            state.sections.set(Some(FilledBy(service.into())))
        }
        (SourceKind::File, Some(FilledBy(service))) if is_foreign() => {
            return Err(refusal(stream, format!("{service} fills it, and the input has other records")));
        }
        _ => {}
    }
    Ok(())
}

fn refusal(stream: &Stream, problem: String) -> Error {
    Error::new(ErrorKind::Config, problem)
        .advise(format!("Set `streams.{}.tab` to another title, or delete the tab.", stream.name))
}

/// Refuses to overwrite one account's record with another's. Two accounts can choose the same id for a coupon.
pub fn check_accounts(stream: &Stream, rows: &RowClassifier<'_>, changes: &RowChanges<'_>) -> Result<()> {
    let column = rows.columns.all().find(|(field, _)| *field == ACCOUNT);
    let (Some((_, column)), SourceKind::Service(_)) = (column, stream.source) else { return Ok(()) };
    for (&row, write) in &changes.updates {
        let held = rows.cells_or_empty(row).value(column.position);
        let mut sent = write.changes.iter().flat_map(|change| &change.fields).filter(|field| &*field.name == ACCOUNT);
        if !held.is_blank() && sent.any(|field| !field.value.is_blank() && field.value != *held) {
            let problem = format!("row {} is of another account than the record with its key", row.number());
            return Err(Error::new(ErrorKind::Sheet, problem)
                .advise("Point `tab` at a new tab, with the key `id,_account_id`."));
        }
    }
    Ok(())
}
