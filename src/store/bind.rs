//! Finds a stream's tab: ours by its metadata, someone's by its title, or a new one.

use std::collections::BTreeMap;

use google_sheets4::api::DataFilter;

use super::retry::{Interrupt, Reason, Step};
use super::{ReadRequest, Transaction};
use crate::commit::Origin;
use crate::error::{Error, ErrorKind};
use crate::google::ranges::{self, Dimension};
use crate::google::state::{Sheet, new_sheet_id};
use crate::model::batch::Chain;
use crate::model::cell::RowCells;
use crate::model::grid::{Column, Row, Span};
use crate::model::stream::Stream;
use crate::plan;
use crate::tab::metadata::TabState;

/// How far down a header is looked for in a tab that is not ours yet.
const HEADER_DEPTH: u32 = 30;

pub struct Binding {
    pub origin: Origin,
    pub state: TabState,
    /// Only a tab that has no tags yet needs its header found.
    pub found: Option<Found>,
}

/// The header of a tab that we are about to make or adopt.
#[derive(Default)]
pub struct Found {
    pub header: Row,
    pub labels: RowCells,
    pub positions: BTreeMap<usize, Column>,
}

impl Binding {
    pub fn ours(state: TabState) -> Self {
        Self { origin: Origin::Ours, state, found: None }
    }

    /// The data filter for the whole column with this ordinal.
    pub fn column_filter(&self, ordinal: usize) -> DataFilter {
        match self.found.as_ref().and_then(|found| found.positions.get(&ordinal)) {
            Some(&position) => ranges::by_range(ranges::columns(self.state.sheet, Row::FIRST, Span::one(position))),
            None => ranges::by_column_tag(self.state.sheet, ordinal),
        }
    }
}

impl Transaction<'_> {
    /// As `catch_up`, with a fresh list of the tabs if one of the streams has no tab yet.
    pub async fn catch_up_for(&mut self, streams: &[&Stream]) -> Step<()> {
        if streams.iter().all(|stream| self.known.own_tab(stream).is_some()) {
            self.catch_up().await
        } else {
            self.catch_up_with_tab_list().await
        }
    }

    /// The fields of `chains` help to match the headers of a tab that someone else made.
    pub async fn bind(&mut self, stream: &Stream, chains: &[Chain]) -> Step<Binding> {
        if let Some((_, state)) = self.known.own_tab(stream) {
            return Ok(Binding::ours(state.clone()));
        }
        match self.known.titled(&stream.tab).cloned() {
            Some(sheet) => adopt(self, stream, chains, &sheet).await,
            None => Ok(Binding {
                origin: Origin::New,
                state: TabState::new(stream, new_sheet_id()),
                found: Some(Found::default()),
            }),
        }
    }
}

/// Takes over a tab that someone else made, if it is empty or its header names the stream's key.
async fn adopt(tx: &mut Transaction<'_>, stream: &Stream, chains: &[Chain], sheet: &Sheet) -> Step<Binding> {
    let refuse = |why: String| {
        Error::new(ErrorKind::Sheet, format!("stream {:?} cannot use the tab {:?}: {why}", stream.name, sheet.title))
            .advise(format!(
                "Rename that tab, or set `streams.{}.tab` to another title. It was not changed.",
                stream.name
            ))
    };
    if let Some(other) = &sheet.state {
        return Err(refuse(format!("it holds stream {:?}", other.stream)).into());
    }
    let mut top = tx.read_tab(sheet.id, ReadRequest::for_first_rows(HEADER_DEPTH.min(sheet.height))).await?;
    if !top.positions.is_empty() || top.tagged_header.is_some() {
        return Err(find_lost_state(tx, sheet).await);
    }
    if let Some(adoption) = plan::adopt(stream, chains, &top) {
        let (columns, positions): (Vec<_>, Vec<_>) = adoption.columns.into_iter().unzip();
        let labels = top.rows.remove(&adoption.header).unwrap_or_default();
        let found = Found { header: adoption.header, labels, positions: positions.into_iter().enumerate().collect() };
        let state = TabState { unmatched: adoption.unmatched, columns, ..TabState::new(stream, sheet.id) };
        return Ok(Binding { origin: Origin::Adopted, state, found: Some(found) });
    }
    let is_empty = top.rows.values().flat_map(RowCells::cells).all(|(_, cell)| cell.value.is_blank()) && {
        let whole = tx.read_values(vec![ranges::by_range(ranges::whole_tab(sheet.id))], Dimension::Rows).await?;
        whole.is_blank()
    };
    if !is_empty {
        let lacking = if stream.key.is_empty() {
            "any of its fields".into()
        } else {
            format!("its key ({})", stream.key.join(", "))
        };
        return Err(refuse(format!("it is not empty, and no header in it names {lacking}")).into());
    }
    Ok(Binding { origin: Origin::Adopted, state: TabState::new(stream, sheet.id), found: Some(Found::default()) })
}

/// A tab that has our tags is ours, though the list of tabs did not show its state. Adopting it again would forget its
/// renamed columns, its deletes and its cursor.
async fn find_lost_state(tx: &mut Transaction<'_>, sheet: &Sheet) -> Interrupt {
    let is_lost = |tx: &Transaction<'_>| tx.known.sheet(sheet.id).is_some_and(|sheet| sheet.state.is_none());
    if is_lost(tx)
        && let Err(error) = tx.list_tabs().await
    {
        return error.into();
    }
    if !is_lost(tx) {
        return Reason::TabListIsStale.into();
    }
    let problem =
        format!("tab {:?} has sheetsync's marks on its columns, but Google shows none of its bookkeeping", sheet.title);
    Error::new(ErrorKind::Sheet, problem)
        .advise("It was not changed. Try again. If this persists, run `sheetsync teardown`, which keeps the data, and then sync again.")
        .into()
}
