//! Points out a path in a stream's settings that no record has, which is usually a misspelling.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hashbrown::HashSet;
use indexmap::IndexSet;

use super::{Fields, Input};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::cell::Value;
use crate::model::change::Field;
use crate::model::paths;
use crate::model::stream::Stream;
use crate::selection::exclude::Exclusions;
use crate::tab::metadata::{self, ColumnState, Stop};
use crate::text::{count, grouped};

/// A field that is less like a path than this would only mislead as a suggestion.
const MIN_LIKENESS: f64 = 0.5;
/// The nearest field is looked for among this many paths, from this many records, down to this depth.
const MAX_FIELDS: usize = 2000;
const SAMPLED_RECORDS: u64 = 100;
const MAX_DEPTH: usize = 6;
/// An input that goes on for longer than this may never end, so the warning does not wait for that.
const PATIENCE: Duration = Duration::from_secs(600);

/// The paths, by stream, that this process has seen or warned of. A poll of a few records must not warn of them again.
static SETTLED: Mutex<BTreeSet<(String, String)>> = Mutex::new(BTreeSet::new());

/// Returns whether the path was still in doubt.
fn settle(stream: &str, path: &str) -> bool {
    SETTLED.lock().unwrap_or_else(PoisonError::into_inner).insert((stream.into(), path.into()))
}

/// Finds the paths in a stream's options that no record has. The warning comes on drop, when the input ends.
pub struct UnknownPaths {
    stream: String,
    unseen: Vec<Unseen>,
    fields: IndexSet<String>,
    records: u64,
    since: Instant,
    warnings: Warnings,
}

struct Unseen {
    option: &'static str,
    path: String,
    /// Some record could have had the path. A record whose `address` is null says nothing about `address.city`.
    is_missed: bool,
}

impl UnknownPaths {
    pub fn new(stream: &Stream, warnings: &Warnings) -> Self {
        // A field in the source's schema is spelled right, however rare it is.
        let named = stream.named_paths.iter().filter(|(_, path)| !stream.fields.contains(path));
        Self {
            stream: stream.name.clone(),
            unseen: named.map(|(option, path)| Unseen { option, path: path.clone(), is_missed: false }).collect(),
            fields: IndexSet::new(),
            records: 0,
            since: Instant::now(),
            warnings: warnings.clone(),
        }
    }

    /// Fails if the record has a field that `exclude` or `where` seems to misspell.
    pub fn observe(&mut self, stream: &Stream, record: &Fields<'_>) -> Result<()> {
        for seen in self.unseen.extract_if(.., |unseen| unseen.is_in(record)) {
            settle(&self.stream, &seen.path);
        }
        if self.unseen.is_empty() {
            return Ok(());
        }
        for unseen in self.unseen.iter_mut().filter(|unseen| !unseen.is_missed) {
            let mut parents = unseen.path.match_indices('.').filter_map(|(dot, _)| record.at_path(&unseen.path[..dot]));
            unseen.is_missed = !parents.any(|parent| matches!(parent.json(), Some("null" | "[]" | "{}")));
        }
        self.records += 1;
        let known = self.fields.len();
        for (name, input) in &record.0 {
            let leads_inside =
                |unseen: &Unseen| unseen.option == "exclude" && paths::under(&unseen.path, name).is_some();
            if self.records <= SAMPLED_RECORDS || !self.fields.contains(&**name) || self.unseen.iter().any(leads_inside)
            {
                let in_cell = if let Input::Cell(Value::Text(text)) = input { Some(&**text) } else { None };
                self.collect(name.to_string(), input.json().or(in_cell), MAX_DEPTH);
            }
        }
        if self.since.elapsed() > PATIENCE {
            self.warn();
        }
        self.refuse_near_miss(stream, known)
    }

    /// A misspelt `exclude` would publish its field, and a misspelt `where` would delete rows. The first `known` fields
    /// have been checked.
    fn refuse_near_miss(&mut self, stream: &Stream, known: usize) -> Result<()> {
        let is_meant = |field: &String| {
            stream.exclude.covers(field)
                || stream.key.contains(field)
                || stream.named_paths.iter().any(|(_, path)| path == field)
        };
        let fields = || self.fields.iter().skip(known).filter(|field| !is_meant(field));
        let mut guarded = self.unseen.iter().filter(|unseen| ["exclude", "where"].contains(&unseen.option));
        let miss =
            guarded.find_map(|unseen| Some((unseen, fields().find(|field| paths::is_near(&unseen.path, field))?)));
        let Some((Unseen { option, path, .. }, field)) = miss else { return Ok(()) };
        let error =
            Error::new(ErrorKind::Config, format!("`{option}` names {path:?}, but the record spells it otherwise"))
                .quoting(&format!("{field:?}"))
                .advise("Mend the spelling. If they are two fields, name the record's one in `types` or `columns`.");
        self.unseen.clear();
        Err(error)
    }

    fn collect(&mut self, path: String, json: Option<&str>, depth: usize) {
        if self.fields.len() >= MAX_FIELDS || depth == 0 {
            return;
        }
        self.fields.insert(path.clone());
        // `exclude` reaches into JSON that is held as text.
        let unquoted = json.and_then(|json| serde_json::from_str::<String>(json).ok());
        let json = unquoted.as_deref().or(json);
        let shown = if json.is_some_and(|json| json.starts_with('[')) { 1 } else { usize::MAX };
        for (name, child) in json.and_then(paths::children).into_iter().flatten().take(shown) {
            self.collect(format!("{path}.{name}"), Some(child), depth - 1);
        }
    }

    /// Warns, once, of each path that the records so far have lacked.
    fn warn(&mut self) {
        let missed: Vec<_> = self.unseen.extract_if(.., |unseen| unseen.is_missed).collect();
        for Unseen { option, path, .. } in missed.into_iter().filter(|missed| settle(&self.stream, &missed.path)) {
            let nearest = self.nearest(&path).map(|field| format!(". The nearest field is {field:?}"));
            self.warnings.warn(format!(
                "stream {:?}: `{option}` names {path:?}, which no record has ({} read){}",
                self.stream,
                count(self.records, "record"),
                nearest.unwrap_or_default()
            ));
        }
    }

    fn nearest(&self, path: &str) -> Option<&String> {
        let path = path.to_lowercase();
        let likeness = |field: &str| {
            let field = field.to_lowercase();
            let to = |name: &str| strsim::normalized_damerau_levenshtein(&path, name);
            // `country` is near to `address.country`, though less so than to `county`.
            to(&field).max(0.8 * field.rsplit('.').next().map_or(0.0, to))
        };
        let scored = self.fields.iter().rev().map(|field| (likeness(field), field)).filter(|it| it.0 >= MIN_LIKENESS);
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, field)| field)
    }
}

impl Unseen {
    fn is_in(&self, record: &Fields<'_>) -> bool {
        // An excluded path may pass through lists with no index, and into JSON that is held as text.
        let is_removed = || {
            let excluded = Exclusions(vec![self.path.clone()]);
            let is_hit = |name: &str, input: &Input<'_>| input.without(&excluded.inside(name)).is_some();
            record.0.iter().any(|(name, input)| excluded.covers(name) || is_hit(name, input))
        };
        record.at_path(&self.path).is_some() || (self.option == "exclude" && is_removed())
    }
}

impl Drop for UnknownPaths {
    fn drop(&mut self) {
        self.warn();
    }
}

/// The most columns that Google allows a tab.
const MAX_COLUMNS: usize = 18_278;
/// A column's tag, with the longest sheet id.
const TAG_CHARACTERS: usize = metadata::COLUMN.len() + "2147483647/999".len();
/// What a tab's state takes beside its columns and names.
const STATE_CHARACTERS: usize = 130 + 2 * Stop::MAX_CHARACTERS;

/// The columns that a stream's records have needed so far.
#[derive(Default)]
pub struct Width {
    columns: HashSet<Arc<str>>,
    characters: usize,
}

impl Width {
    /// Counts a record's new columns, unless they are too many for one tab.
    pub fn admit(&mut self, stream: &Stream, fields: &[Field]) -> Result<()> {
        let mut new = HashSet::new();
        let names = metadata::encode(&(&stream.name, &stream.tab, &stream.key)).chars().count();
        let mut characters = self.characters;
        for field in fields.iter().filter(|field| field.cleared_object().is_none()) {
            if !self.columns.contains(&field.name) && new.insert(field.name.clone()) {
                let column = ColumnState(field.name.to_string(), (!field.value.is_blank()).then_some(field.kind));
                characters += metadata::encode(&column).chars().count() + 1 + TAG_CHARACTERS;
            }
        }
        let (needed, allowed) = (characters + names + STATE_CHARACTERS, metadata::TAB_CHARACTERS);
        if needed > allowed {
            let columns = self.columns.len() + new.len();
            return Err(too_wide(format!(
                "marking {columns} columns as ours takes {needed} characters of metadata, and a tab has {allowed}"
            )));
        }
        self.columns.extend(new);
        self.characters = characters;
        Ok(())
    }
}

/// Refuses a record that no tab could hold, before any work is spent on its fields.
pub fn check_count(fields: usize) -> Result<()> {
    if fields <= MAX_COLUMNS { Ok(()) } else { Err(too_wide(format!("it has {}", grouped(fields as u64)))) }
}

fn too_wide(why: String) -> Error {
    Error::new(ErrorKind::Record, format!("the record has too many fields: {why}"))
        .advise("Send fewer fields, or fields with shorter names. `columns` picks some.")
}
