//! Generations tell the rows of a table's latest full load from those of earlier ones. They are Airbyte's generation
//! ids and Singer's table versions.
//!
//! Each row keeps its generation in a cell, so a load can be resumed by another process. A blank cell stands for the
//! tab's base generation, so a tab that only ever sees one generation needs no such column.

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Change, Field};
use crate::model::stream::{Generation, Stream};
use crate::tab::metadata::{Section, TabState};

pub const COLUMN: &str = "_sync_generation";

/// What a tab remembers of its generations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TabGenerations {
    /// A row with a blank cell counts as this one. It is the first that the tab saw, or the last completed minimum.
    pub base: i64,
    /// The highest that any record has had since the last complete load.
    pub latest: i64,
}

impl Section for TabGenerations {
    const NAME: &str = "generations";
}

/// The generation of the last load that ran to its end, and did not say whether it was whole.
#[derive(Serialize, Deserialize)]
pub struct EndedLoad(pub i64);

impl Section for EndedLoad {
    const NAME: &str = "ended_load";
}

impl Generation {
    /// The field that marks a record as current.
    pub fn field(self) -> Field {
        // A cell shows at most 15 digits of a number.
        let value = if self.current.unsigned_abs() < 10_u64.pow(15) {
            Value::Number(self.current as f64)
        } else {
            Value::text(self.current.to_string())
        };
        Field { name: COLUMN.into(), kind: CellKind::Number, value }
    }

    /// Whether a row with this cell is old. A cell that someone has overtyped with text proves nothing, so its row stays.
    pub fn is_old(self, cell: &Value, tab: TabGenerations) -> bool {
        let generation = if cell.is_blank() { Some(tab.base) } else { cell.canonical_text().parse().ok() };
        generation.is_some_and(|generation| self.retires(generation))
    }

    /// Whether a tab may have old rows, so that this load is to take their place.
    pub fn replaces(self, tab: TabGenerations) -> bool {
        self.retires(tab.base) || self.retires(tab.latest)
    }

    /// A connection that is made anew counts from the start, so a higher generation is as old as a lower one.
    fn retires(self, generation: i64) -> bool {
        generation < self.minimum || (self.minimum > 0 && generation > self.current)
    }
}

impl TabGenerations {
    /// A tab's generations. If someone has deleted their column, every row counts as the latest, so that none is lost.
    pub fn of(load: Generation, state: &TabState, has_column: bool) -> Self {
        let held = state.sections.get().unwrap_or(Self::only(load.first));
        if state.ordinal(COLUMN).is_some() && !has_column { Self::only(held.latest) } else { held }
    }

    pub fn only(generation: i64) -> Self {
        Self { base: generation, latest: generation }
    }
}

/// A source's own field of that name would be taken for the row's generation.
pub fn refuse_reserved_field(stream: &Stream, change: &Change) -> Result<()> {
    if stream.generation.is_none() || change.fields.iter().all(|field| &*field.name != COLUMN) {
        return Ok(());
    }
    let name = &stream.name;
    Err(Error::new(ErrorKind::Config, format!("stream {name:?}: sheetsync needs the field name {COLUMN:?} for itself"))
        .advise(format!("Rename that field at the source, or leave it out of `streams.{name}.columns`.")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generation_reads_back_to_the_last_digit() {
        for current in [0, 7, 1_767_225_600_123, 1_767_225_600_123_456_789] {
            let load = |minimum| Generation { current, minimum, first: 0 };
            let (cell, tab) = (load(0).field().value, TabGenerations::only(-1));
            assert!(!load(current).is_old(&cell, tab) && load(current + 1).is_old(&cell, tab), "{current}");
        }
    }

    #[test]
    fn a_blank_cell_is_the_base_and_text_is_never_old() {
        let load = Generation { current: 3, minimum: 3, first: 3 };
        assert!(load.is_old(&Value::Blank, TabGenerations::only(2)));
        assert!(!load.is_old(&Value::Blank, TabGenerations::only(3)));
        assert!(!load.is_old(&Value::text("keep"), TabGenerations::only(2)));
    }
}
