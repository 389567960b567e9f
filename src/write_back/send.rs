//! Sends one stream's edits, around one read of its source.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Serialize, Serializer};

use super::merge::EditedRow;
use super::scan::{self, Found};
use super::triage::{self, Consent};
use crate::baseline::Id;
use crate::baseline::editable::{Editable, EditableColumns, Kept};
use crate::commit::Draft;
use crate::error::Result;
use crate::flush::{Flushed, Stored};
use crate::model::batch::{Batch, Intent};
use crate::model::cell::CellKind;
use crate::model::change::{Change, Op};
use crate::model::edit::{Answer, EditTally, Order, Orders, STATUS};
use crate::model::key::Key;
use crate::model::spelling::Spelt;
use crate::model::stream::Stream;
use crate::pipeline::{Receipt, Spreadsheet};
use crate::plan::Tally;
use crate::store::{Retry, transact};
use crate::tab::metadata::TabState;

/// One row's edit. It serializes as the line that a `write_back` command is given.
#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    /// It stays the same each time that this edit is sent.
    #[serde(serialize_with = "as_text")]
    pub id: u64,
    pub stream: String,
    pub key: IndexMap<String, Spelt>,
    pub before: IndexMap<String, Spelt>,
    pub after: IndexMap<String, Spelt>,
    /// An edited field is an amount in major units.
    #[serde(skip)]
    pub has_amount: bool,
}

/// Many programs would round a number of 64 bits.
fn as_text<S: Serializer>(id: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{id:016x}"))
}

/// The answers by the id of their edit.
pub type Answers = BTreeMap<u64, Answer>;

/// Where edits go.
pub trait Target {
    /// Adds each answer as it comes, since those before an error still count.
    async fn apply(&mut self, edits: &[Edit], answers: &mut Answers) -> Result<()>;
}

pub struct WriteBack {
    sheet: Spreadsheet,
    stream: Arc<Stream>,
    consent: Consent,
    /// The keys of the rows that the last scan found.
    keys: Vec<Key>,
    /// Some row waits for the source to be read.
    awaits_source: bool,
    /// The rows whose baseline the source is known to differ from, each with that baseline.
    outdated: Vec<(Key, Vec<Kept>)>,
    /// What has become of the edits, and what a dry run lists.
    pub flushed: Flushed,
}

impl WriteBack {
    pub fn new(sheet: &Spreadsheet, stream: Stream, consent: Consent) -> Self {
        let (sheet, stream) = (sheet.clone(), Arc::new(stream));
        Self {
            sheet,
            stream,
            consent,
            keys: Vec::new(),
            awaits_source: false,
            outdated: Vec::new(),
            flushed: Vec::new(),
        }
    }

    /// Sends the edits. It makes no call for a tab that has no editable column, and is to have none.
    pub async fn before_read(&mut self, target: &mut impl Target) -> Result<()> {
        let Some(state) = self.state().await else { return Ok(()) };
        if self.has_other_columns(&state) {
            self.order(Orders::new()).await?;
        }
        // A row takes one edit at a time, so a cell that was edited beside a pending or a rejected one needs another pass.
        if self.pass(target, false).await? {
            self.pass(target, false).await?;
        }
        self.count_standing().await
    }

    /// Sends the edits that waited for the read. Returns whether the source must be read whole, since the read has not
    /// brought the value that an edit lost to, or that it was turned into.
    pub async fn after_read(&mut self, target: &mut impl Target) -> Result<bool> {
        if self.awaits_source && !self.sheet.is_dry_run() {
            self.pass(target, true).await?;
        }
        self.count_standing().await?;
        let (keys, bases): (Vec<_>, Vec<_>) = std::mem::take(&mut self.outdated).into_iter().unzip();
        Ok(self.stored(&keys).await?.iter().zip(bases).any(|(now, then)| bases_of(now) == then))
    }

    /// The tab's state, unless its rows cannot be trusted under the stream's settings until the source is read.
    async fn state(&self) -> Option<TabState> {
        let (session, stream) = (self.sheet.session().await, &self.stream);
        let (_, state) = session.known().own_tab(stream)?;
        (state.key == stream.key && state.stop.is_none() && state.other_zone(stream).is_none()).then(|| state.clone())
    }

    fn has_other_columns(&self, state: &TabState) -> bool {
        let (known, wanted) = (EditableColumns::of(state).columns, self.stream.editable_fields());
        known.len() != wanted.len()
            || known.iter().any(|column| !wanted.contains(&column.field))
            || (!wanted.is_empty() && state.ordinal(STATUS).is_none())
    }

    /// Finds the edits, records them, sends them and records the answers. Returns whether an older edit was settled.
    async fn pass(&mut self, target: &mut impl Target, is_source_read: bool) -> Result<bool> {
        let stream = self.stream.clone();
        let scanned = {
            let mut session = self.sheet.session().await;
            let (store, baselines) = session.flusher.parts();
            transact!(store.begin(), Retry::until_timeout(), |tx| scan::scan(tx, baselines, &stream).await).await?
        };
        let Some((state, found)) = scanned else { return Ok(false) };
        let (repeated, found): (Vec<_>, Vec<_>) = found.into_iter().partition(|row| row.is_repeated);
        let mut rows: Vec<_> = found.iter().map(|row| row.edited(&stream, &state)).collect();
        let orders = triage::orders(&mut rows, found.iter().map(|row| row.lookalike), self.consent, is_source_read);
        self.awaits_source = rows.iter().any(EditedRow::is_superseded);
        self.keys = found.iter().map(|row| row.key.clone()).collect();
        let unsendable = if self.consent == Consent::Discard { Order::Discard } else { Order::Check };
        let repeated = repeated.into_iter().map(|row| (row.key, unsendable.clone()));
        let orders: Orders = self.keys.iter().cloned().zip(orders).chain(repeated).collect();
        if !orders.is_empty() {
            self.order(orders).await?;
        }
        if self.sheet.is_dry_run() {
            return Ok(false);
        }

        // The planner has read each row again, so what it has recorded counts, and not what the scan saw.
        let stored = self.stored(&self.keys).await?;
        let recorded = found.iter().zip(&rows).zip(stored).filter(|((_, row), _)| !row.is_superseded());
        let sent: Vec<_> =
            recorded.filter_map(|((row, _), stored)| Some((row, self.edit(&state, row, &stored)?, stored))).collect();
        if sent.is_empty() {
            return Ok(false);
        }
        let (edits, mut answers) = (sent.iter().map(|(_, edit, _)| edit.clone()).collect::<Vec<_>>(), Answers::new());
        if let Err(error) = target.apply(&edits, &mut answers).await {
            self.sheet.warnings().warn(format!("stream {:?}: sending its edits failed: {error}", stream.name));
        }

        let (mut orders, mut has_older) = (Orders::new(), false);
        for (row, Edit { id, .. }, stored) in sent {
            let Some(answer) = answers.remove(&id) else { continue };
            let taken = || stored.cells.iter().map(|cell| cell.sent.as_ref().unwrap_or(&cell.base).clone()).collect();
            match answer {
                Answer::Conflict => self.outdated.push((row.key.clone(), bases_of(&stored))),
                Answer::Adjusted => self.outdated.push((row.key.clone(), taken())),
                Answer::Applied | Answer::Rejected(_) => {}
            }
            has_older |= row.stored.id == Some(id) || !stored.reason.is_empty();
            orders.insert(row.key.clone(), Order::Settle { id, answer });
        }
        let is_answered = orders.len() == edits.len();
        if !orders.is_empty() {
            self.order(orders).await?;
        }
        Ok(has_older && is_answered)
    }

    fn edit(&self, state: &TabState, found: &Found, stored: &Editable) -> Option<Edit> {
        let row = EditedRow::new(&self.stream, state, stored.clone(), |_| Default::default());
        let sent = || row.cells.iter().filter_map(|cell| Some((cell, cell.synced.sent.as_ref()?)));
        Some(Edit {
            id: row.id?,
            stream: self.stream.name.clone(),
            key: found.key_fields.clone(),
            before: sent().map(|(cell, _)| (cell.field.into(), cell.spell(&cell.synced.base))).collect(),
            after: sent().map(|(cell, sent)| (cell.field.into(), cell.spell(sent))).collect(),
            has_amount: sent().any(|(cell, _)| cell.kind == Some(CellKind::Money)),
        })
    }

    /// Has the planner carry out the orders, each on its row as it is by then.
    async fn order(&mut self, orders: Orders) -> Result<()> {
        let mut batch = Batch::with_intent(Intent::Upkeep, self.stream.clone());
        orders.keys().for_each(|key| batch.push(Change::bare(Op::Amend, Some(key.clone()))));
        batch.orders = Some(orders);
        let flushed = self.sheet.session().await.flusher.flush(vec![batch]).await?;
        let news = flushed.into_iter().filter(|it| !it.tally.edits.is_zero() || !it.differences.is_empty());
        self.flushed.extend(news.map(|it| Stored { tally: Tally { edits: it.tally.edits, ..Tally::default() }, ..it }));
        Ok(())
    }

    /// What the baseline now has for each of the keys.
    async fn stored(&self, keys: &[Key]) -> Result<Vec<Editable>> {
        let mut session = self.sheet.session().await;
        let (store, baselines) = session.flusher.parts();
        let stream = &*self.stream;
        transact!(store.begin(), Retry::until_timeout(), |tx| {
            let state = tx.known().own_tab(stream).map(|(_, state)| state.clone()).filter(|_| !keys.is_empty());
            let Some(state) = state else { return Ok(Vec::new()) };
            let tracked = EditableColumns::of(&state).tracked(&state);
            let Some(log) = baselines.fetch(tx, &state).await? else { return Ok(Vec::new()) };
            let stored = |key: &Key| log.get(Id::of_key(key.borrowed())).only(&tracked).editable().cloned();
            Ok(keys.iter().map(|key| stored(key).unwrap_or_default()).collect())
        })
        .await
    }

    /// Stores how many edits stand in their cells, for `status`, the notices and the exit code.
    async fn count_standing(&self) -> Result<()> {
        let Some(state) = self.state().await.filter(|_| !self.sheet.is_dry_run()) else { return Ok(()) };
        let mut standing = EditTally::default();
        for row in self.stored(&self.keys).await? {
            standing.pending += u64::from(row.id.is_some());
            standing.held += u64::from(row.is_held);
            standing.rejected += u64::from(!row.reason.is_empty());
        }
        let known = EditableColumns::of(&state).edits;
        if known.with_standing(standing) == known {
            return Ok(());
        }
        let count = |draft: &mut Draft<'_>| {
            draft.update_tab(state.sheet, |state| {
                let old = EditableColumns::of(state);
                state.sections.set(Some(EditableColumns { edits: old.edits.with_standing(standing), ..old }));
            })
        };
        self.sheet.session().await.store().update(Retry::until_timeout(), count).await
    }
}

fn bases_of(stored: &Editable) -> Vec<Kept> {
    stored.cells.iter().map(|cell| cell.base.clone()).collect()
}

/// Adds the edits that still stand in the stream's tab to a receipt. It fails if any of them are held or pending.
pub async fn conclude(sheet: &Spreadsheet, stream: &Stream, receipt: &mut Receipt) -> Result<()> {
    let columns = EditableColumns::of_stream(sheet.session().await.known(), stream);
    if sheet.is_dry_run() || columns.edits.is_zero() {
        return Ok(());
    }
    let tally = receipt.tallies.entry(stream.name.clone()).or_default();
    tally.edits = tally.edits.with_standing(columns.edits);
    columns.unsent().map_or(Ok(()), |error| Err(error.at(format_args!("stream {:?}", stream.name))))
}
