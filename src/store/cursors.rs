//! Notices a tab that has gone with its source's cursor. A new tab lacks the rows that the cursor covers.

use std::collections::BTreeSet;

use crate::error::{Error, ErrorKind, Result};
use crate::google::state::SpreadsheetState;
use crate::model::stream::Stream;

#[derive(Default)]
pub struct Cursors {
    /// The streams whose tab has held a cursor.
    streams: BTreeSet<String>,
}

impl Cursors {
    pub fn remember(&mut self, spreadsheet: &SpreadsheetState, stream: &Stream) {
        if stream.refreshed_at.is_none() && spreadsheet.cursor(stream).is_some() {
            self.streams.insert(stream.name.clone());
        }
    }

    pub fn check(&mut self, spreadsheet: &SpreadsheetState, stream: &Stream) -> Result<()> {
        if spreadsheet.cursor(stream).is_some() || !self.streams.remove(&stream.name) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::CursorLost, format!("tab {:?} has gone, and its cursor with it", stream.tab)))
    }
}
