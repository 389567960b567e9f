//! Some fields of a tab's records, as they were read back.

use super::cell::{CellKind, Value};

#[derive(Debug, Default)]
pub struct FieldValues {
    /// Each field has its column's kind.
    pub fields: Vec<(String, Option<CellKind>)>,
    /// Each record is here once, with a value for each field.
    pub rows: Vec<Vec<Value>>,
}
