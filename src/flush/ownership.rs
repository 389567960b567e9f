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

/// A protocol or a file that passes a service's records on leaves one of these columns.
const SERVICE_FIELDS: [&str; 3] = ["_updated_at", ACCOUNT, OBJECT];

/// The name of the service that fills a tab. It is `None` for a file whose columns only look like a service's.
#[derive(Serialize, Deserialize)]
pub struct FilledBy(pub Option<String>);

impl Section for FilledBy {
    const NAME: &str = "source";
}

/// Refuses a service a tab that another source has filled.
pub fn check_tab(stream: &Stream, state: &TabState) -> Result<()> {
    let SourceKind::Service(service) = stream.source else { return Ok(()) };
    let has_column = |&field: &&str| state.ordinal(field).is_some() || state.version.as_deref() == Some(field);
    let is_its_own = match state.sections.get() {
        Some(FilledBy(source)) => source.is_some(),
        None => state.columns.is_empty() || SERVICE_FIELDS.iter().any(has_column),
    };
    if is_its_own {
        return Ok(());
    }
    Err(refusal(stream, format!("its records are not from {service}")))
}

/// Notes a service as the tab's source, or refuses a service's tab to a file of other records.
pub fn claim(stream: &Stream, chains: &[Chain], state: &mut TabState) -> Result<()> {
    let is_sent = |name: &str| sent_fields(chains).any(|field| &*field.name == name);
    let is_foreign = || {
        let object = sent_fields(chains).find(|field| &*field.name == OBJECT).zip(stream.dialect);
        let is_known =
            object.is_some_and(|(object, dialect)| dialect.recognizes(&object.value.canonical_text(), &is_sent));
        sent_fields(chains).next().is_some() && !is_known
    };
    match (stream.source, state.sections.get()) {
        (SourceKind::Service(service), None) if !chains.is_empty() || state.columns.is_empty() => {
            state.sections.set(Some(FilledBy(Some(service.into()))))
        }
        (SourceKind::File, None)
            if state.columns.len() <= stream.key.len() && SERVICE_FIELDS.into_iter().any(is_sent) && is_foreign() =>
        {
            state.sections.set(Some(FilledBy(None)))
        }
        (SourceKind::File, Some(FilledBy(Some(service)))) if is_foreign() => {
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
