//! What a clean end of input allows: `mirror`'s deletes, and the one commit of `replace`.

use hashbrown::HashSet;
use indexmap::IndexMap;

use super::mass_delete::{self, Loss};
use super::seen::MirrorState;
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::{Batch, Chain};
use crate::model::change::Change;
use crate::plan::Tally;
use crate::store::Store;

/// Marks the last batches as ending the whole data, and adds a delete for each key that a mirror did not see.
pub async fn complete(
    store: &mut Store,
    batches: &mut Vec<Batch>,
    mirror: MirrorState,
    so_far: &IndexMap<String, Tally>,
) -> Result<()> {
    complete_atomic(batches, &mirror)?;
    for batch in batches.iter().filter(|batch| mirror.presumed.contains(&batch.stream.name)) {
        guard_replace(store, batch).await?;
    }
    delete_unseen(store, batches, mirror, so_far).await
}

fn complete_atomic(batches: &mut [Batch], mirror: &MirrorState) -> Result<()> {
    for batch in batches.iter_mut().filter(|batch| batch.stream.is_atomic()) {
        if mirror.has_unreadable || (mirror.has_skipped && batch.chains().is_empty()) {
            return Err(Error::new(
                ErrorKind::Input,
                format!(
                    "stream {:?} was not stored, since a line could not be read or no record was usable",
                    batch.stream.name
                ),
            )
            .advise("The input may be cut off. The tab is as it was; mend the input and run again."));
        }
        batch.completes = true;
    }
    Ok(())
}

async fn delete_unseen(
    store: &mut Store,
    batches: &mut Vec<Batch>,
    mirror: MirrorState,
    so_far: &IndexMap<String, Tally>,
) -> Result<()> {
    for (name, seen) in mirror.streams.into_iter().filter(|(_, seen)| seen.is_complete && seen.has_records) {
        if mirror.has_unreadable || seen.has_unknown {
            tracing::warn!(
                "stream {name:?}: mirror deletes nothing this time, since the key of a skipped record could not be read"
            );
            continue;
        }
        let (unseen, rows) = store.keys_where(&seen.stream, |key| !seen.contains(key)).await?;
        let so_far = so_far.get(&name).copied().unwrap_or_default();
        let rows_at_start = (rows + so_far.deleted).saturating_sub(so_far.added);
        mass_delete::guard(store, &seen.stream, Loss::of_keys("mirror", rows_at_start, unseen.clone())).await?;
        let at = batches.iter().position(|batch| batch.stream.name == name).unwrap_or_else(|| {
            batches.push(Batch::new(seen.stream.clone()));
            batches.len() - 1
        });
        unseen.into_iter().for_each(|key| batches[at].push(Change::sweep(key)));
        batches[at].completes = true;
    }
    Ok(())
}

/// Applies the mass-delete rule to a `replace`, which has stored nothing yet.
async fn guard_replace(store: &mut Store, batch: &Batch) -> Result<()> {
    let stream = &batch.stream;
    let loss = if stream.key.is_empty() {
        Loss::by_size("overwriting", store.count_rows(stream).await?, batch.chains().len() as u64)
    } else {
        let sent: HashSet<_> = batch.chains().iter().filter_map(Chain::key).collect();
        let (unseen, keys) = store.keys_where(stream, |key| !sent.contains(key)).await?;
        Loss::of_keys("overwriting", keys, unseen)
    };
    loss.check(stream)
}
