//! The probe of comment threads, which `compaction: auto` relies on.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::probes::{Impact, Probe};
use super::scratch::{Reply, Scratch, items};
use crate::google::reply::{self, SheetReply};
use crate::google::{Call, ranges};
use crate::model::grid::{Position, Row, Span};

pub const PROBE: Probe = Probe {
    name: "a filtered read shows a comment thread, which follows its row",
    run: |tab| Box::pin(commented_rows(tab)),
    expected: "[3]",
    impact: Impact::Limited("A delete may leave a comment beside another record. `compaction: shift` does not."),
};

/// Comments on rows 2 and 4, deletes row 2, and returns the rows in which a verify read then finds a thread.
async fn commented_rows(tab: &Scratch<'_>) -> Reply {
    let comment = |row: u32| {
        let cell = json!({"sheetId": tab.id, "rowIndex": row});
        json!({"insertComment": {"coordinate": cell, "content": "A test by sheetsync doctor"}})
    };
    tab.api.batch(json!([comment(1), comment(3), {"deleteDimension": {"range": tab.line("ROWS", 1)}}])).await?;
    let body = ranges::grid_read_with_comments(vec![ranges::by_range(ranges::rows(tab.id, Span::<Row>::first(3)))]);
    let call = Call {
        spreadsheet: tab.api.spreadsheet.clone(),
        suffix: ":getByDataFilter",
        fields: Some(format!("comments(commentId,anchorId),{}", reply::grid_fields_with_comments())),
        body: Some(body.to_string().into()),
    };
    let found: Json = reply::parse(&tab.api.client.read(&call).await?)?;
    let own = tab.among(&found);

    // Google does not say that a thread goes with its tab, so the probe deletes its own.
    let is_ours = |thread: &&Json| items(&own["commentAnchors"]).any(|anchor| anchor["anchorId"] == thread["anchorId"]);
    let delete = |thread: &Json| json!({"deleteComment": {"commentId": thread["commentId"]}});
    let deletes: Vec<_> = items(&found["comments"]).filter(is_ours).map(delete).collect();
    if !deletes.is_empty() {
        tab.api.batch(deletes).await?;
    }
    let snapshot = SheetReply::deserialize(&own).unwrap_or_default().into_snapshot(&[]);
    Ok(snapshot.commented.iter().map(|row| row.number()).collect())
}
