//! Notices keys that a snapshot has more than once. Only one of their rows is kept, so the key is probably too short.

use hashbrown::HashSet;

use crate::error::Warnings;
use crate::model::key::Key;
use crate::text::count;

const MAX_EXAMPLES: usize = 5;

#[derive(Default)]
pub struct Repeats {
    /// Only digests are kept, to save memory.
    seen: HashSet<u64>,
    rows: u64,
    examples: Vec<String>,
}

impl Repeats {
    pub fn add(&mut self, key: &Key, line: u64) {
        if !self.seen.insert(key.digest()) {
            self.rows += 1;
            if self.examples.len() < MAX_EXAMPLES {
                self.examples.push(format!("{key} on line {line}"));
            }
        }
    }

    pub fn warn(&self, warnings: &Warnings) {
        if self.rows > 0 {
            warnings.warn(format!(
                "an earlier key comes again in {}, such as {}; only the last row of each key is kept, so check that \
                 `--key` names enough fields",
                count(self.rows, "row"),
                self.examples.join(", ")
            ));
        }
    }
}
