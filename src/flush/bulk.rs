//! Many new records go through a [stage](super::stage), since plain values take under a third of the bytes and calls of
//! typed cells. The commit that pastes them has the marker and the precondition, as any other does.

use super::progress::FlushingBatch;
use super::verify::VerifiedTab;
use crate::model::batch::Chain;
use crate::model::change::Op;
use crate::model::stream::NewRows;
use crate::plan::top;
use crate::store::Transaction;

/// One plan takes at most this many cells. With a request's bytes, that keeps its paste below any that is known to fail.
const MAX_CELLS: usize = 600_000;
const MAX_ROWS: usize = 100_000;
/// The stage, the new rows and the next stage exist side by side.
const COPIES: u64 = 4;

/// How many of the batch's next chains are worth a stage, if any are.
pub fn appends(tx: &Transaction<'_>, flushing: &FlushingBatch, tab: &VerifiedTab) -> Option<usize> {
    // A rival would clear the stage away.
    if flushing.is_atomic() || flushing.avoids_bulk || !tx.may_paste_by_choice() || tx.has_rivals() {
        return None;
    }
    let map = tx.maps().get(tab.binding.state.sheet);
    // Rows that go on top come in reverse, unlike those of a stage.
    if flushing.stream().options.new_rows == NewRows::Top
        && map.keys().next().is_some()
        && !top::is_mid_fill(&tab.binding.state)
    {
        return None;
    }

    let (mut rows, mut width, mut bytes, mut weight) = (0, tab.binding.state.columns.len(), 0, 0);
    for chain in flushing.remaining().iter().take(MAX_ROWS) {
        width = width.max(chain.last().fields.len());
        bytes += chain.last().plain_bytes();
        let is_new = is_one_record(chain) && chain.key().is_none_or(|key| !map.contains(key));
        if !is_new || bytes > tx.max_plain_bytes() || (rows + 1) * width > MAX_CELLS {
            break;
        }
        (rows, weight) = (rows + 1, weight + chain.weight());
    }
    let has_room = tx.known().cells() + COPIES * (rows * width) as u64 <= tx.settings().max_cells;
    (weight > 2 * tx.max_bytes() && has_room).then_some(rows)
}

fn is_one_record(chain: &Chain) -> bool {
    matches!(chain.changes(), [change] if matches!(change.op, Op::Put | Op::Patch))
}

/// The size of the stage for the appends that follow those of a plan, which are about as many.
pub fn next_size(rows: usize, columns: usize) -> (u32, u32) {
    ((rows + rows / 4) as u32, columns as u32)
}
