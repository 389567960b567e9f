//! Under `--changes`, a column of people's keeps the name that it was first exported with, since the program that reads
//! the export knows it by that name. An export writes no tag, so a renamed column is recognised by its cells
//! or, if it had none, by its place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Record;
use crate::error::{Error, ErrorKind, Result};
use crate::model::spelling::Spelt;

const SAMPLE: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct ExportedColumn {
    name: String,
    /// The headers that it has had since, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    renamed: Vec<String>,
    /// The lowest digests of its cells, each with its row's id.
    sample: BTreeSet<u64>,
    /// Its place among people's columns at the last export.
    #[serde(default)]
    place: Option<usize>,
}

impl ExportedColumn {
    fn header(&self) -> &str {
        self.renamed.last().unwrap_or(&self.name)
    }
}

pub struct Names {
    columns: Vec<ExportedColumn>,
    /// What this export has seen of each column, by its name.
    samples: BTreeMap<Arc<str>, BTreeSet<u64>>,
}

/// For each exported column, how many of its cells stand under each header.
pub struct Search(BTreeMap<usize, BTreeMap<Arc<str>, usize>>);

impl Names {
    pub fn new(columns: Vec<ExportedColumn>) -> Self {
        Self { columns, samples: BTreeMap::new() }
    }

    /// Starts a search, unless the headers are those of the last export.
    pub fn search(&self, headers: &[Arc<str>]) -> Option<Search> {
        let is_there = |column: &ExportedColumn| headers.iter().any(|header| **header == *column.header());
        let sampled = || self.columns.iter().enumerate().filter(|(_, column)| !column.sample.is_empty());
        let has_new = headers.iter().any(|header| self.columns.iter().all(|column| column.header() != &**header));
        let is_due = sampled().any(|(_, column)| has_new || !is_there(column));
        // A column that still has its header is known by an entry for it.
        let start =
            |column: &ExportedColumn| is_there(column).then(|| (column.header().into(), 0)).into_iter().collect();
        is_due.then(|| Search(sampled().map(|(at, column)| (at, start(column))).collect()))
    }

    pub fn look_at(&self, record: &Record, Search(lost): &mut Search) {
        for (header, value) in &record.peoples_cells {
            let digest = digest(record, value);
            for (_, matches) in lost.iter_mut().filter(|(at, _)| self.columns[**at].sample.contains(&digest)) {
                *matches.entry(header.clone()).or_default() += 1;
            }
        }
    }

    /// Fails if a column's cells are nowhere, since the export would then seem to clear them all.
    pub fn settle(&mut self, Search(lost): Search) -> Result<()> {
        for (at, mut matches) in lost {
            let others = || self.columns.iter().enumerate().filter(|(other, _)| *other != at);
            matches.retain(|header, _| others().all(|(_, other)| other.header() != &**header));
            let own = matches.get(self.columns[at].header()).copied();
            let most = matches.values().copied().max();
            matches.retain(|_, count| Some(*count) == most);
            let column = &mut self.columns[at];
            match Vec::from_iter(matches.into_keys()).as_slice() {
                // A column keeps its header unless all of its sample has moved to one other.
                _ if own.is_some_and(|own| own > 0 || most == Some(0)) => {}
                [header] => column.renamed.push(header.to_string()),
                _ => {
                    let problem =
                        format!("the column {:?} is gone, and no one other column has its cells", column.header());
                    return Err(Error::new(ErrorKind::Sheet, problem).advise(
                        "Nothing was printed. Give a column that header again, which may be empty if its cells are to be cleared.",
                    ));
                }
            }
        }
        Ok(())
    }

    /// The name under which the column with this header is exported. `Removed` has the headers of earlier days.
    fn of(&self, header: &Arc<str>, may_be_old: bool) -> Arc<str> {
        let current = self.columns.iter().find(|column| column.header() == &**header);
        let had_it =
            |column: &&ExportedColumn| column.name == **header || column.renamed.iter().any(|old| **old == **header);
        match (current, self.columns.iter().find(had_it)) {
            (Some(column), _) => column.name.as_str().into(),
            (None, Some(column)) if may_be_old => column.name.as_str().into(),
            // Another column is exported under this header already.
            (None, Some(column)) if column.name == **header => format!("{header} (2)").into(),
            (None, _) => header.clone(),
        }
    }

    /// Returns the names under which the columns with these headers are exported from now on.
    pub fn register_all(&mut self, headers: &[Arc<str>]) -> Vec<Arc<str>> {
        for (place, header) in headers.iter().enumerate() {
            let is_new = self.columns.iter().all(|column| column.header() != &**header);
            let was_here = |column: &&mut ExportedColumn| {
                column.place == Some(place) && headers.iter().all(|header| **header != *column.header())
            };
            if let Some(column) = self.columns.iter_mut().find(was_here).filter(|_| is_new) {
                column.renamed.push(header.to_string());
            }
        }
        let names: Vec<_> = headers.iter().map(|header| self.register(header)).collect();
        self.columns.iter_mut().for_each(|column| column.place = names.iter().position(|name| **name == column.name));
        names
    }

    fn register(&mut self, header: &Arc<str>) -> Arc<str> {
        let name = self.of(header, false);
        if self.columns.iter().all(|column| column.name != *name) {
            let renamed = Vec::from_iter((*header != name).then(|| header.to_string()));
            self.columns.push(ExportedColumn { name: name.to_string(), renamed, sample: BTreeSet::new(), place: None });
        }
        name
    }

    pub fn apply(&mut self, record: &mut Record) {
        for at in 0..record.peoples_cells.len() {
            let (header, value) = &record.peoples_cells[at];
            let name = if record.has_left { self.of(header, true) } else { self.register(header) };
            if !record.has_left {
                let sample = self.samples.entry(name.clone()).or_default();
                sample.insert(digest(record, value));
                if sample.len() > SAMPLE {
                    sample.pop_last();
                }
            }
            record.peoples_cells[at].0 = name;
        }
    }

    pub fn into_columns(mut self) -> Vec<ExportedColumn> {
        for column in &mut self.columns {
            column.sample = self.samples.remove(column.name.as_str()).unwrap_or_default();
        }
        self.columns
    }
}

fn digest(record: &Record, value: &Spelt) -> u64 {
    xxh3_64_with_seed(value.json().as_bytes(), record.id)
}
