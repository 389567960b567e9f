//! A state on its way back to Airbyte: the message as it came, plus the count of the records that it covers.

use indexmap::IndexMap;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

/// The records since the last state.
#[derive(Clone, Copy, Default)]
pub struct RecordCount {
    pub stored: u64,
    pub rejected: u64,
}

/// The members stay unparsed, so that unknown ones and long numbers go back as they came.
type Members<'a> = IndexMap<String, &'a RawValue>;

/// `line` is a STATE message.
pub fn with_count(line: &str, count: RecordCount) -> serde_json::Result<String> {
    // The protocol's counts are doubles, and some of its parsers insist on the decimal point.
    let mut stats = json!({"recordCount": count.stored as f64});
    if count.rejected > 0 {
        stats["rejectedRecordCount"] = json!(count.rejected as f64);
    }
    let stats = to_raw_value(&stats)?;
    let mut message: Members<'_> = serde_json::from_str(line)?;
    let mut state: Members<'_> = serde_json::from_str(message.get("state").map_or("", |state| state.get()))?;
    state.insert("destinationStats".into(), &stats);
    let state = to_raw_value(&state)?;
    message.insert("state".into(), &state);
    // JSON takes a carriage return for a space, but some readers end a line at it.
    Ok(serde_json::to_string(&message)?.replace('\r', " "))
}
