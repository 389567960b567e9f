//! A DuckLake change feed. Its rows come in any order, so all are held, and each key then gets one change.

use std::io::BufRead;

use hashbrown::HashMap;

use super::json::Documents;
use super::lines::Line;
use super::records::{Item, RecordSink};
use crate::convert::{Action, Fields};
use crate::error::{Error, ErrorKind, Result};
use crate::model::change::LogPosition;
use crate::model::key::Key;

/// In the order that they can befall one `rowid` within a snapshot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChangeType {
    Insert,
    Preimage,
    Postimage,
    Delete,
}

#[derive(Clone, Copy)]
struct Mark {
    snapshot: Option<i64>,
    rowid: Option<i64>,
    change: ChangeType,
}

impl Mark {
    fn removes(self) -> bool {
        matches!(self.change, ChangeType::Preimage | ChangeType::Delete)
    }

    /// Rows that compare equal keep the order of the input.
    fn order(self) -> impl Ord {
        Some((self.snapshot?, self.rowid.map(|rowid| (rowid, self.change)), !self.removes()))
    }

    fn columns(self) -> (bool, bool) {
        (self.snapshot.is_some(), self.rowid.is_some())
    }
}

struct PendingRow {
    line: u64,
    json: String,
    mark: Mark,
    key: Key,
}

pub fn read(mut documents: Documents<impl BufRead>, records: &mut RecordSink<'_>) -> Result<()> {
    let mut held = Vec::<PendingRow>::new();
    while let Some(Line { number: line, text, fault }) = documents.next()? {
        let json = text.trim();
        match fault.map_or_else(|| parse(json), Err) {
            Ok((mark, _)) if held.first().is_some_and(|first| first.mark.columns() != mark.columns()) => {
                records.reject(None, line, json, unlike("only some rows have a `snapshot_id` or a `rowid`"))?;
            }
            Ok((mark, row)) => match records.key(None, &row) {
                Some(key) => held.push(PendingRow { line, json: json.into(), mark, key }),
                // The feed says what is wrong with the key.
                None => send(records, line, json, Action::Upsert)?,
            },
            Err(error) => records.reject(None, line, json, error)?,
        }
    }
    if !held.is_empty() {
        let stream = records.stream(None)?;
        records.mark_as_feed(&stream.name);
    }
    held.sort_by_key(|row| row.mark.order());
    for (row, action) in reconcile(&held) {
        send(records, row.line, &row.json, action)?;
    }
    Ok(())
}

/// Upserts each key's latest surviving row, and deletes every other key that the feed names. That includes a key that
/// was inserted and then deleted, since a run that failed may have stored the insert.
fn reconcile(rows: &[PendingRow]) -> impl Iterator<Item = (&PendingRow, Action)> {
    // DuckLake can give one rowid to rows of different transactions.
    fn identity(row: &PendingRow) -> (Option<i64>, &Key) {
        (row.mark.rowid, &row.key)
    }
    let latest: HashMap<_, _> = rows.iter().enumerate().map(|(at, row)| (identity(row), at)).collect();
    let mut outcomes = HashMap::<&Key, (bool, usize)>::new();
    for (at, row) in rows.iter().enumerate() {
        let survives = !row.mark.removes() && latest[&identity(row)] == at;
        let outcome = outcomes.entry(&row.key).or_default();
        *outcome = (survives, at).max(*outcome);
    }
    rows.iter().enumerate().filter_map(move |(at, row)| {
        let (survives, deciding) = outcomes[&row.key];
        (deciding == at).then_some((row, if survives { Action::Upsert } else { Action::Delete }))
    })
}

fn send(records: &mut RecordSink<'_>, line: u64, raw: &str, action: Action) -> Result<()> {
    let (mark, fields) = parse(raw)?;
    let position =
        mark.snapshot.and_then(|snapshot| Some(LogPosition { offset: snapshot.try_into().ok()?, time: None }));
    records.send_at(Item { stream: None, line, raw, action, fields: &fields, loses_ties: false }, position)
}

fn parse(json: &str) -> Result<(Mark, Fields<'_>)> {
    let mut row = Fields::parse(json).ok_or_else(|| unlike("it is not a whole JSON object"))?;
    let change = match row.get("change_type").and_then(|change| change.as_str()).as_deref() {
        Some("insert") => ChangeType::Insert,
        Some("update_preimage") => ChangeType::Preimage,
        Some("update_postimage") => ChangeType::Postimage,
        Some("delete") => ChangeType::Delete,
        _ => return Err(unlike("its `change_type` is not insert, delete, update_preimage or update_postimage")),
    };
    let integer = |name: &str| {
        let digits = row.get(name).and_then(|value| value.json()).map(|json| json.trim_matches('"'));
        digits.map(str::parse).transpose().map_err(|_| unlike(&format!("its `{name}` is not an integer")))
    };
    let mark = Mark { snapshot: integer("snapshot_id")?, rowid: integer("rowid")?, change };
    row.0.retain(|(name, _)| !matches!(&**name, "snapshot_id" | "rowid" | "change_type"));
    Ok((mark, row))
}

fn unlike(why: &str) -> Error {
    Error::new(ErrorKind::Record, format!("not a row of a DuckLake change feed: {why}"))
        .advise("Export every column of `table_changes` as JSON.")
}
