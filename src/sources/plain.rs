//! Plain JSON records: each object is a whole row.

use std::io::BufRead;

use super::json::Documents;
use super::lines::Line;
use super::records::RecordSink;
use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};

pub fn read_plain(input: impl BufRead, records: &mut RecordSink<'_>) -> Result<()> {
    let mut documents = Documents::new(input)?;
    while let Some(Line { number: line, text, fault }) = documents.next()? {
        match fault.map_or_else(|| Fields::from_json(&text).map_err(|cause| malformed(&cause)), Err) {
            Ok(fields) => records.send_row(line, &text, &fields)?,
            Err(error) => records.reject(None, line, &text, error)?,
        }
    }
    records.declare(None, Vec::new())
}

fn malformed(cause: &serde_json::Error) -> Error {
    let text = cause.to_string();
    let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
    Error::new(ErrorKind::Input, format!("not a JSON record: {problem}"))
        .advise("Each record must be a JSON object. For other input, name its `--format`.")
}
