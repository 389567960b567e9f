//! Tests a record against its stream's `where`.

use jiff::Timestamp;

use super::rule::in_major_units;
use super::{Fields, RecordConverter};
use crate::error::Result;
use crate::model::cell::{CellKind, Value};
use crate::model::change::Op;
use crate::model::paths;
use crate::model::stream::Stream;
use crate::selection::filter::{Clock, Incomparable};

impl RecordConverter {
    /// Returns what becomes of a record that was sent as `op`.
    pub(super) fn filtered(&mut self, stream: &Stream, op: Op, fields: &Fields<'_>, in_dialect: bool) -> Result<Op> {
        if stream.filter.is_empty() {
            return Ok(op);
        }
        let clock = Clock { now: Timestamp::now(), zone: &stream.zone };
        let mut filtered = op;
        for condition in &stream.filter.0 {
            let path = condition.path.as_str();
            let (kind, value) = self.cell_at(stream, op, fields, path, in_dialect)?;
            let holds = condition.test.holds(kind, &value, clock).unwrap_or_else(|Incomparable| {
                if self.incomparable.insert(path.into()) {
                    self.warnings.warn(format!(
                        "stream {:?}: field {path:?} has a value that `where` cannot compare with its bound, so such \
                         records are left out. Numbers compare with numbers, and ISO 8601 or Unix seconds with times",
                        stream.name
                    ));
                }
                false
            });
            let is_sent = || fields.0.iter().any(|(name, _)| paths::under(path, name).is_some());
            match holds {
                true => {}
                // A partial update says nothing of the fields that it lacks. If its record has a row, they matched.
                false if op == Op::Patch && !stream.key.is_empty() && !self.is_atomic && !is_sent() => {
                    filtered = Op::Amend;
                }
                false => return Ok(Op::LeaveOut),
            }
        }
        Ok(filtered)
    }

    /// The cell that the field at `path` would get in a column of its own.
    fn cell_at(
        &mut self,
        stream: &Stream,
        op: Op,
        fields: &Fields<'_>,
        path: &str,
        in_dialect: bool,
    ) -> Result<(CellKind, Value)> {
        let Some(mut field) = self.field_at(stream, fields, path, in_dialect)? else {
            return Ok((CellKind::Text, Value::Blank));
        };
        if self.rule(path)?.is_amount && (in_dialect || fields.get("currency").is_some()) {
            field = in_major_units(stream, field, fields, op)?;
        }
        Ok((field.kind, field.value))
    }
}
