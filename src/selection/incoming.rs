//! Tests a record that a source has sent against its stream's `where`.

use jiff::Timestamp;

use super::filter::{Clock, Condition, Incomparable};
use crate::error::{Result, Warnings};
use crate::model::cell::{CellKind, Value};
use crate::model::change::Op;
use crate::model::stream::Stream;

/// Returns what becomes of a record that was sent as `op`. `cell_at` gives the cell that the field at a path would get
/// in a column of its own, and `lacks` says that the record is a partial update without that field.
pub fn select(
    stream: &Stream,
    op: Op,
    warnings: &Warnings,
    lacks: impl Fn(&str) -> bool,
    mut cell_at: impl FnMut(&str) -> Result<(CellKind, Value)>,
) -> Result<Op> {
    let clock = Clock { now: Timestamp::now(), zone: &stream.zone };
    let mut selected = op;
    for Condition { path, test, .. } in &stream.filter.0 {
        let (kind, value) = cell_at(path)?;
        let holds = test.holds(kind, &value, clock).unwrap_or_else(|Incomparable| {
            warnings.warn_now_and_then(format!(
                "stream {:?}: field {path:?} has a value that `where` cannot compare with its bound, so such \
                 records are left out. Numbers compare with numbers, and ISO 8601 or Unix seconds with times",
                stream.name
            ));
            false
        });
        match holds {
            true => {}
            // A partial update says nothing of the fields that it lacks. If its record has a row, they matched.
            false if lacks(path) => selected = Op::Amend,
            false => return Ok(Op::LeaveOut),
        }
    }
    Ok(selected)
}
