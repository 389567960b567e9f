//! Deletes the rows that a complete load lacks: those of keys that a mirror did not see, or of an old generation.

use std::sync::Arc;

use hashbrown::HashSet;

use super::generation::{COLUMN, EndedLoad, TabGenerations};
use super::mass_delete::{Loss, NO_RECORDS};
use super::{Load, LoadEnd, Retirement};
use crate::commit::Draft;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{self, Flushed, Flusher};
use crate::model::batch::{Batch, Chain, Intent};
use crate::model::cell::Value;
use crate::model::change::Change;
use crate::model::grid::Row;
use crate::model::key::Key;
use crate::model::stream::{Generation, Stream};
use crate::plan::Tally;
use crate::store::{Retry, Store};
use crate::text::count;

/// Completes the loads whose source has said that they are whole. It marks their last batches, and adds a mirror's deletes.
pub async fn complete(flusher: &mut Flusher, batches: &mut Vec<Batch>, loads: Vec<Load>) -> Result<()> {
    // An atomic batch has stored nothing yet, so all of them are checked before any mirror deletes a row.
    for load in loads.iter().filter(|load| load.intent.is_atomic()) {
        let Some(batch) = batches.iter_mut().find(|batch| batch.stream.name == load.stream.name) else { continue };
        if load.may_lack_records || (load.has_skipped && batch.chains().is_empty()) {
            let problem = format!(
                "stream {:?} was not stored, since a record could not be read or none was usable",
                load.stream.name
            );
            return Err(Error::new(ErrorKind::Input, problem)
                .advise("The input may be cut off. The tab is as it was; mend the input and run again."));
        }
        if matches!(load.ending, Some(LoadEnd::Presumed | LoadEnd::OfFeed)) {
            loss_by_overwrite(flusher, batch).await?.with_doubt(load.doubt()).check(&flusher.store, &load.stream)?;
        }
        batch.completes = true;
    }
    for load in loads.iter().filter(|load| load.intent == Intent::Mirror) {
        let Load { stream, tally, .. } = load;
        if load.may_lack_records {
            flusher.store.warnings().warn(format!(
                "stream {:?}: mirror deletes nothing this time, since the key of a skipped record could not be read",
                stream.name
            ));
            continue;
        }
        let (unseen, records) = keys_lacking(&mut flusher.store, stream, |key| load.has_seen(key)).await?;
        if unseen.is_empty() && !load.has_records {
            continue;
        }
        let going = if load.doubt().is_some() { unseen.clone() } else { flusher.settled_keys(stream, &unseen).await? };
        Loss::of_keys("mirror", rows_at_start(records, *tally), &going)
            .with_doubt(load.doubt())
            .check(&flusher.store, stream)?;
        let at = batches.iter().position(|batch| batch.stream.name == stream.name).unwrap_or_else(|| {
            batches.push(Batch::with_intent(Intent::Mirror, stream.clone()));
            batches.len() - 1
        });
        // The deletes go first, since the new rows may need their room.
        batches[at].prepend(unseen.into_iter().map(Change::sweep));
        batches[at].completes = true;
    }
    Ok(())
}

/// What a `replace` would take away.
async fn loss_by_overwrite(flusher: &mut Flusher, batch: &Batch) -> Result<Loss> {
    let (stream, store) = (&batch.stream, &mut flusher.store);
    Ok(if stream.key.is_empty() {
        Loss::by_size("overwriting", store.records(stream, &[]).await?.count(), batch.chains().len() as u64)
    } else {
        let sent: HashSet<_> = batch.chains().iter().filter_map(Chain::key).collect();
        let (unseen, records) = keys_lacking(store, stream, |key| sent.contains(key)).await?;
        Loss::of_keys("overwriting", records, &flusher.settled_keys(stream, &unseen).await?)
    })
}

/// The keys in the stream's tab that a load lacks, and how many records the tab has in all.
async fn keys_lacking(store: &mut Store, stream: &Stream, is_loaded: impl Fn(&Key) -> bool) -> Result<(Vec<Key>, u64)> {
    let records = store.records(stream, &[]).await?;
    let keys = records.rows.iter().filter(|&&row| row > records.header).filter_map(|&row| records.key(row));
    Ok((keys.filter(|key| !is_loaded(key)).collect(), records.count()))
}

/// How many records a tab had before a load, which has done `so_far` to it.
fn rows_at_start(records_now: u64, so_far: Tally) -> u64 {
    (records_now + so_far.deleted).saturating_sub(so_far.added)
}

/// Deletes the rows of old generations. `so_far` is what this run has done to the stream.
pub async fn retire(flusher: &mut Flusher, retirement: &Retirement, so_far: Tally) -> Result<Flushed> {
    let Retirement { stream, is_confirmed, unproven } = retirement;
    let Some(ended) = *unproven else { return delete_old_rows(flusher, stream, *is_confirmed, so_far).await };
    // Such a load takes only the rows that the one before it lacked too. A load that died is neither of the two.
    let Some((_, state)) = flusher.store.known().own_tab(stream) else { return Ok(Flushed::new()) };
    let (sheet, before) = (state.sheet, state.sections.get().filter(|EndedLoad(before)| *before < ended));
    let mut flushed = Flushed::new();
    if let Some((load, EndedLoad(minimum))) = stream.generation.zip(before) {
        let stream = Arc::new(Stream { generation: Some(Generation { minimum, ..load }), ..Stream::clone(stream) });
        flushed = delete_old_rows(flusher, &stream, false, so_far).await?;
    }
    let note = |draft: &mut Draft<'_>| draft.update_tab(sheet, |state| state.sections.set(Some(EndedLoad(ended))));
    flusher.store.update(Retry::until_timeout(), note).await?;
    Ok(flushed)
}

async fn delete_old_rows(
    flusher: &mut Flusher,
    stream: &Arc<Stream>,
    is_confirmed: bool,
    so_far: Tally,
) -> Result<Flushed> {
    let store = &mut flusher.store;
    let (Some(load), Some((_, state))) = (stream.generation, store.known().own_tab(stream)) else {
        return Ok(Flushed::new());
    };
    if state.ordinal(COLUMN).is_none() && !load.replaces(TabGenerations::of(load, state, false)) {
        return Ok(Flushed::new());
    }
    let records = store.records(stream, &[COLUMN]).await?;
    let Some((_, state)) = store.known().own_tab(stream) else { return Ok(Flushed::new()) };
    let column = records.column_of(COLUMN);
    let held = TabGenerations::of(load, state, column.is_some());
    let is_old = |&&row: &&Row| {
        row > records.header && load.is_old(column.map_or(&Value::Blank, |column| records.cell(row, column)), held)
    };
    // In a tab without a key, these are the first cells of the old rows, which may be blank.
    let old: Vec<_> = records.rows.iter().filter(is_old).map(|&row| records.key(row)).collect();
    let (old_count, current) = (old.len() as u64, records.count() - old.len() as u64);
    drop(records);

    if old.is_empty() && !load.replaces(held) {
        return Ok(Flushed::new());
    }
    let (has_blank, keys) = (old.contains(&None), old.into_iter().flatten().collect::<Vec<_>>());
    if !is_confirmed {
        let doubt = (current == 0 && so_far.left_out == 0).then_some(NO_RECORDS);
        let cause = format!("the load of generation {}", load.current);
        let loss = match stream.key.is_empty() {
            // A changed record is a new row there, so only the sizes of the two loads can be compared.
            true => Loss::by_size(cause, old_count + so_far.updated, current),
            false => {
                let going = flusher.settled_keys(stream, &keys).await?;
                Loss::of_keys(cause, rows_at_start(old_count + current, so_far), &going)
            }
        };
        loss.with_doubt(doubt).check(&flusher.store, stream)?;
    }

    let mut sweep = Batch::with_intent(Intent::Upkeep, stream.clone());
    keys.into_iter().map(Some).chain(has_blank.then_some(None)).for_each(|key| sweep.push(Change::sweep_row(key)));
    sweep.completes = true;
    let flushed = flusher.flush(vec![sweep]).await?;
    let deleted = flush::total(&flushed).deleted;
    if deleted > 0 {
        tracing::info!("stream {:?}: deleted {} that the latest load lacks", stream.name, count(deleted, "row"));
    }
    Ok(flushed)
}
