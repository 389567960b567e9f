//! Comment threads. A thread's anchor follows its row and column, and never a cell's value.

use serde_json::{Value as Json, json};

use super::area::{Area, GridRange};
use super::book::Book;
use super::refusal::{Step, require};
use super::wire::Coordinate;

const MAX_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Thread {
    id: String,
    content: String,
    pub range: GridRange,
}

impl Thread {
    fn anchor_id(&self) -> String {
        format!("anchor.{}", self.id)
    }

    pub fn json(&self) -> Json {
        json!({"commentId": self.id, "anchorId": self.anchor_id(), "headPost": {"content": self.content}, "status": "OPEN"})
    }

    pub fn anchor_json(&self) -> Json {
        json!({"anchorId": self.anchor_id(), "range": self.range})
    }

    /// A thread outlives its cell, with a range that has no cells.
    pub fn follow(&mut self, follow: impl Fn(&mut GridRange) -> bool) {
        if !follow(&mut self.range) {
            self.range = Area { sheet: self.range.sheet_id, rows: 0..0, columns: 0..0 }.grid_range();
        }
    }
}

impl Book {
    pub fn insert_comment(&mut self, at: &Coordinate, content: String) -> Step<Json> {
        require((1..=MAX_BYTES).contains(&content.len()), || format!("A comment must have 1 to {MAX_BYTES} bytes."))?;
        let Area { sheet, rows, columns } = self.area_from(at)?;
        let cell = Area { sheet, rows: rows.start..rows.start + 1, columns: columns.start..columns.start + 1 };
        let id = self.unused_id(|book, id| book.threads.iter().any(|thread| thread.id == id.to_string())).to_string();
        let thread = Thread { id, content, range: cell.grid_range() };
        let reply = json!({"commentThread": thread.json()});
        self.threads.push(thread);
        Ok(reply)
    }

    pub fn delete_comment(&mut self, id: &str) -> Step {
        let at = self.threads.iter().position(|thread| thread.id == id);
        self.threads.remove(at.ok_or_else(|| format!("No comment with id: {id}"))?);
        Ok(())
    }
}
