//! Brings the bookkeeping of earlier releases up to today's format, in one commit before anything else is written.
//! No other module knows an older shape. A transaction that only reads sees the new shape, and changes nothing.

mod format_1;
mod journals;

use std::collections::BTreeSet;
use std::pin::Pin;

pub use self::format_1::DELETES;
#[cfg(test)]
pub use self::format_1::upgrade_tab;
pub use self::journals::journal_tabs;
use crate::baseline;
use crate::google::state::same_title;
use crate::google::{ranges, reply};
use crate::removed;
use crate::store::{Reason, Step, Transaction};
use crate::tab::metadata::FORMAT;
use crate::text::list_truncated;

/// A store calls this whenever it finds bookkeeping in an older format.
pub fn run<'a>(tx: &'a mut Transaction<'_>) -> Pin<Box<dyn Future<Output = Step<()>> + Send + 'a>> {
    Box::pin(async move {
        if tx.is_read_only() {
            tx.reinterpret(|spreadsheet| {
                format_1::upgrade_entry(spreadsheet);
                spreadsheet.sheets.iter_mut().filter_map(|sheet| sheet.state.as_mut()).for_each(format_1::upgrade_tab);
            });
            return Ok(());
        }
        if !tx.has_fresh_tab_list() {
            return Err(tx.restart_with_tab_list(Reason::TabListIsStale));
        }
        let sequence = tx.known().metadata.sequence;
        let verdicts = journals::judge(tx).await?;
        let ambiguous = ambiguous_entries(tx).await?;
        let listed = tx.get(reply::metadata_fields()).await?;
        if tx.known().metadata.sequence != sequence {
            return Err(Reason::RivalCommitted.into());
        }
        let outdated: Vec<_> =
            tx.known().tabs().filter(|state| state.format < FORMAT).map(|state| state.sheet).collect();
        tx.commit(|draft| {
            format_1::upgrade_entry(&mut draft.spreadsheet);
            for sheet in listed.sheets.iter().filter(|sheet| outdated.contains(&sheet.id())) {
                draft.update_tab(sheet.id(), format_1::upgrade_tab);
                let deletes =
                    sheet.developer_metadata.iter().find(|entry| entry.metadata_key.as_deref() == Some(DELETES));
                if let Some(text) = deletes.and_then(|entry| entry.metadata_value.as_deref()) {
                    baseline::start(draft, sheet.id(), format_1::deletes(text))?;
                }
            }
            draft.requests.delete_metadata(ranges::by_key(DELETES));
            verdicts.apply(draft);
            Ok(())
        })
        .await?;
        if !ambiguous.is_empty() {
            tx.warnings().warn(format!(
                "people's cells for {} stay in `Removed` if their record returns, since more than one key reads that way. Copy them to the right record",
                list_truncated(ambiguous)
            ));
        }
        Ok(())
    })
}

/// An entry of `Removed` used to name a composite key by its joined parts, even where other keys read the same.
async fn ambiguous_entries(tx: &Transaction<'_>) -> Step<BTreeSet<String>> {
    let composite: Vec<_> = tx
        .known()
        .sheets
        .iter()
        .filter_map(|sheet| Some((&sheet.title, sheet.state.as_ref().filter(|state| state.key.len() > 1)?)))
        .collect();
    let removed = removed::sheet_id(tx.known()).and_then(|id| tx.known().sheet(id));
    let Some(removed) = removed.filter(|sheet| !composite.is_empty() && sheet.width > 2) else {
        return Ok(BTreeSet::new());
    };
    let is_ambiguous = |tab: &str, name: &str| {
        let owner = composite.iter().find(|(title, state)| same_title(title, tab) || same_title(&state.name, tab));
        owner.is_some_and(|(_, state)| !removed::splits_one_way(name, state.key.len()))
    };
    let names = removed::read_names(tx, removed.id).await?.into_iter();
    let names = names.map(|(_, tab, name)| (tab.canonical_text(), name.canonical_text()));
    Ok(names.filter(|(tab, name)| is_ambiguous(tab, name)).map(|(tab, name)| format!("{name:?} of {tab:?}")).collect())
}
