//! Notices keys that a snapshot has more than once. A key has one row, so the others would be lost.

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::baseline::digest_of_fields;
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::change::{Change, Op};
use crate::model::stream::{Mode, Stream};
use crate::text::count;

const MAX_EXAMPLES: usize = 5;
const LEFT_OUT: u32 = 0;

#[derive(Default)]
pub struct Repeats {
    /// The digest of each record by that of its key and version. Bytes need no padding, which saves a quarter.
    seen: HashMap<[u8; 8], u32>,
    rows: u64,
    examples: Vec<String>,
}

impl Repeats {
    /// Fails if an earlier row has the change's key and version, and other values.
    pub fn add(&mut self, stream: &Stream, change: &mut Change, line: u64) -> Result<()> {
        let Some(key) = &change.key else { return Ok(()) };
        let version = stream.version_field().and_then(|name| change.fields.iter().find(|field| &*field.name == name));
        let id = key.digest() ^ digest_of_fields(version);
        let is_left_out = change.op == Op::LeaveOut;
        let values = if is_left_out { LEFT_OUT } else { (digest_of_fields(&change.fields) as u32).max(1) };
        match self.seen.entry(id.to_le_bytes()) {
            Entry::Vacant(entry) => _ = entry.insert(values),
            Entry::Occupied(mut entry) if *entry.get() == LEFT_OUT => _ = entry.insert(values),
            // In a snapshot, a line that `where` leaves out must not take away the row of one that it lets in.
            Entry::Occupied(_) if is_left_out && stream.mode != Mode::FullCdc => change.key = None,
            Entry::Occupied(entry) if *entry.get() == values => self.note(change, line),
            Entry::Occupied(_) => {
                return Err(Error::new(ErrorKind::Record, "an earlier row has this key and other values").shareable().advise(
                    "Name enough fields in the key to tell rows apart. If the latest row should win, name its time or version in `newer_than`.",
                ));
            }
        }
        Ok(())
    }

    /// Counts a row that takes the place of an earlier one.
    pub fn note(&mut self, change: &Change, line: u64) {
        self.rows += 1;
        let example = change.key.as_ref().filter(|_| self.examples.len() < MAX_EXAMPLES);
        self.examples.extend(example.map(|key| format!("{key} on line {line}")));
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
