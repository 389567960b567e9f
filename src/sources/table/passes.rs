//! Makes two passes over the input. The first learns its columns and where its records end, and the second reads them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::column::{ColumnHints, ColumnStats};
use super::reading::ColumnReader;
use super::{Options, Row, RowSource, excerpt, footer, header, refusal};
use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::cell::CellKind;
use crate::model::notation::Notations;
use crate::model::stream::Stream;
use crate::text::{count, list_truncated};

/// The stream that a table is for, and what its tab has from earlier runs.
pub struct TargetTab {
    pub stream: Arc<Stream>,
    pub held: BTreeMap<String, CellKind>,
    pub notations: Notations,
}

impl TargetTab {
    /// Returns the field of each of the header's cells.
    fn fields(&self, header: &Row) -> Result<Vec<String>> {
        let Stream { key, types, .. } = &*self.stream;
        let fields =
            match_known_fields(names(header), key.iter().chain(types.keys()).chain(self.held.keys()).collect());
        let Some(key) = key.iter().find(|key| !fields.contains(key)) else { return Ok(fields) };
        let found = list_truncated(header.filled().map(|(_, name)| excerpt(name)));
        let problem = format!("the header has no key column {key:?}, only {found}");
        Err(refusal(header.line, problem, "Check `--key`, `--header-row` and `--delimiter`."))
    }

    fn hints(&self, field: &String) -> ColumnHints {
        ColumnHints {
            declared: self.stream.types.get(field).copied(),
            held: self.held.get(field).copied(),
            remembered: self.notations.get(field).cloned().unwrap_or_default(),
            is_key: self.stream.key.contains(field),
            mode: self.stream.mode,
        }
    }
}

struct Column {
    position: usize,
    name: String,
    reader: ColumnReader,
}

pub struct AnalyzedTable<S> {
    source: S,
    header: Row,
    columns: Vec<Column>,
    /// The body has this many rows before its footer.
    length: usize,
}

impl<S: RowSource> AnalyzedTable<S> {
    /// Makes the first pass. Returns `None` if the input does not even have a header.
    pub fn analyze(mut source: S, options: &Options, target: &TargetTab, warnings: &Warnings) -> Result<Option<Self>> {
        let Some(header) = header::find(&mut source, options.header_row, &target.stream.key, warnings)? else {
            return Ok(None);
        };
        let names = target.fields(&header)?;
        let stats = names.iter().map(|name| ColumnStats::new(target.hints(name))).collect();
        let mut pass = FirstPass { header: &header, stats, length: 0, has_gaps: false };
        pass.add_all(header::body(&mut source, &header)?, options.footer_rows.map(usize::from), warnings)?;

        let FirstPass { stats, length, .. } = pass;
        let mut columns = Vec::new();
        for (position, (name, column)) in names.into_iter().zip(&stats).enumerate() {
            let given = header.cell(position);
            if given.is_empty() && column.first.is_none() {
                continue;
            }
            if name.to_lowercase() != collapse_spaces(given).to_lowercase() {
                let flaw = if given.is_empty() { "no name" } else { "the name of an earlier one" };
                warnings.warn(format!(
                    "line {}: column {} has {flaw}, so it is called {name:?}",
                    header.line,
                    position + 1
                ));
            }
            columns.push(Column {
                position,
                reader: ColumnReader::new(&name, column, options, &stats, warnings)?,
                name,
            });
        }
        Ok(Some(Self { source, header, columns, length }))
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub fn notations(&self) -> Notations {
        self.columns.iter().map(|column| (column.name.clone(), column.reader.notation.clone())).collect()
    }

    pub fn for_each(&mut self, mut take: impl FnMut(&Row, Result<Fields<'_>>) -> Result<()>) -> Result<()> {
        for row in header::body(&mut self.source, &self.header)?.take(self.length) {
            let row = row?;
            let fields = self.columns.iter().map(|Column { position, name, reader }| {
                (name.as_str().into(), reader.convert(row.cell(*position), row.form(*position)))
            });
            take(&row, check_width(&row, &self.header).map(|()| Fields(fields.collect())))?;
        }
        Ok(())
    }
}

struct FirstPass<'a> {
    header: &'a Row,
    stats: Vec<ColumnStats>,
    length: usize,
    has_gaps: bool,
}

impl FirstPass<'_> {
    fn add_all(
        &mut self,
        body: impl Iterator<Item = Result<Row>>,
        footer_rows: Option<usize>,
        warnings: &Warnings,
    ) -> Result<()> {
        let mut last = VecDeque::new();
        for row in body {
            last.push_back(row?);
            if last.len() > footer_rows.unwrap_or(footer::MAX_ROWS) {
                last.pop_front().iter().try_for_each(|row| self.take(row))?;
            }
        }
        if footer_rows.is_some() {
            return Ok(());
        }
        let last = Vec::from(last);
        let (records, footer) = last.split_at(last.len() - footer::length(&last, self.header));
        records.iter().try_for_each(|row| self.take(row))?;
        footer::confirm(footer, self.header, &self.stats, self.has_gaps, warnings)
    }

    fn take(&mut self, row: &Row) -> Result<()> {
        let is_short = row.cells.len() < self.header.filled_width();
        if is_short && !row.has_ending {
            let found = format!("{} of {}", row.cells.len(), count(self.header.filled_width(), "field"));
            let problem = format!("the input is cut off: {} has {found} and no line ending", excerpt(&row.raw));
            return Err(refusal(row.line, problem, "Check that the export finished. If it did, end the line."));
        }
        // Two stray quotes in a row of TSV make one field of several.
        if is_short
            && self.header.raw.contains('\t')
            && let Some((_, cell)) = row.filled().find(|(_, cell)| cell.contains('\t'))
        {
            let problem =
                format!("the row is short, and {} could be several fields between stray quotes", excerpt(cell));
            return Err(refusal(row.line, problem, "Pass `--quoting none`, or give the row all of its fields."));
        }
        self.length += 1;
        self.has_gaps |= row.after_gap;
        if check_width(row, self.header).is_ok() {
            row.filled().for_each(|(position, cell)| self.stats[position].add(row.line, cell, row.form(position)));
        }
        Ok(())
    }
}

/// Refuses a row with more fields than the header, since its values may be in the wrong columns.
fn check_width(row: &Row, header: &Row) -> Result<()> {
    if row.filled_width() <= header.cells.len() {
        return Ok(());
    }
    let problem = format!(
        "{} has {}, but the header on line {} has {}",
        excerpt(&row.raw),
        count(row.filled_width(), "field"),
        header.line,
        header.cells.len()
    );
    Err(Error::new(ErrorKind::Record, problem)
        .advise("Put a value that has the delimiter in quotes, or check `--delimiter` and `--header-row`."))
}

/// Collapses white space, since a name that was wrapped or padded to fit its cell is the same name.
fn collapse_spaces(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Renames a column such as `ID` to the known field `id`, if they differ only in case.
fn match_known_fields(mut names: Vec<String>, known: Vec<&String>) -> Vec<String> {
    for field in &known {
        let is_alike = |name: &String| name.to_lowercase() == field.to_lowercase() && !known.contains(&name);
        if let Some(position) = names.iter().position(is_alike).filter(|_| !names.contains(field)) {
            names[position].clone_from(field);
        }
    }
    names
}

/// Gives each column a distinct name. A generated name never takes one that the header already has.
fn names(header: &Row) -> Vec<String> {
    let given: Vec<_> = header.cells.iter().map(|cell| collapse_spaces(cell)).collect();
    let mut taken: BTreeSet<_> = given.iter().cloned().collect();
    let mut uses = BTreeMap::new();
    let distinct = |(position, name): (usize, &String)| {
        let used = uses.entry(name.clone()).and_modify(|used| *used += 1).or_insert(1_usize);
        let mut made = match *used {
            _ if name.is_empty() => format!("column_{}", position + 1),
            1 => return name.clone(),
            used => format!("{name}_{used}"),
        };
        while !taken.insert(made.clone()) {
            made.push('_');
        }
        made
    };
    given.iter().enumerate().map(distinct).collect()
}
