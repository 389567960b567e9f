//! Reads a file to find a field that could be its key. Nothing is stored.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::BufRead;
use std::sync::Arc;

use super::format::{self, Format};
use super::records::{RecordSink, StreamResolver};
use super::table::Options;
use crate::error::{Result, Warnings};

use crate::model::change::Field;
use crate::model::event::{Event, Sink};
use crate::model::key::Key;

use crate::model::stream::Stream;

/// An amount or a name may differ in every record by chance, so a key's name must end in one of these words.
const KEY_WORDS: [&str; 10] = ["id", "uuid", "guid", "key", "code", "sku", "number", "no", "ref", "email"];

/// Returns a field that is named like a key, and that has a value of its own in every record. It fails as a sync of
/// `stream` would, if the file cannot be read or a record lacks the stream's key.
pub fn find_key(stream: Stream, format: Format, options: &Options, input: impl BufRead) -> Result<Option<String>> {
    let survey = Survey::default();
    let resolver = StreamResolver::single(stream);
    format::read(format, input, options, &mut RecordSink::new(&survey, resolver))?;
    let names = survey.candidates.into_inner().into_iter().flatten().map(|(name, _)| name.to_string());
    Ok(names.min_by_key(|name| !name.eq_ignore_ascii_case("id")))
}

fn is_named_like_a_key(name: &str) -> bool {
    let last_word = name.rsplit(|letter: char| !letter.is_alphanumeric()).next().unwrap_or(name);
    KEY_WORDS.contains(&last_word.to_lowercase().as_str()) || name.ends_with("Id") || name.ends_with("ID")
}

/// A field's name, and the digest of each value that it has had.
type Candidate = (Arc<str>, HashSet<u64>);

#[derive(Default)]
struct Survey {
    /// The first record names them, and each later one may rule some out.
    candidates: RefCell<Option<Vec<Candidate>>>,
    warnings: Warnings,
}

impl Survey {
    fn see(&self, fields: &[Field]) {
        let named = fields.iter().filter(|field| is_named_like_a_key(&field.name));
        let mut candidates = self.candidates.borrow_mut();
        let candidates = candidates.get_or_insert_with(|| named.map(|it| (it.name.clone(), HashSet::new())).collect());
        candidates.retain_mut(|(name, seen)| {
            let key = fields.iter().find(|field| field.name == *name).and_then(|it| Key::from_parts([&it.value]));
            key.is_some_and(|key| seen.insert(key.borrowed().digest()))
        });
    }
}

impl Sink for Survey {
    fn send(&self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Change { change, .. } => self.see(&change.fields),
            Event::Reject(record) => return Err(record.error.at(record.place)),
            _ => {}
        }
        Ok(())
    }

    fn warnings(&self) -> &Warnings {
        &self.warnings
    }
}
