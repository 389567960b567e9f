//! Makes two passes over the input. The first learns its columns and where its records end, and the second reads them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::column::{ColumnHints, ColumnStats};
use super::header::{self, collapse_spaces, folded};
use super::reading::ColumnReader;
use super::totals::{TotalFinder, Verdict};
use super::{Options, Row, RowSource, Totals, excerpt, footer, refusal};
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
        let Stream { key, named_paths, types, .. } = &*self.stream;
        let known = key.iter().chain(types.keys()).chain(self.held.keys());
        let fields = match_known_fields(names(header), known.chain(named_paths.iter().map(|(_, path)| path)).collect());
        let Some(key) = key.iter().find(|key| !fields.contains(key)) else { return Ok(fields) };
        let found = list_truncated(header.filled().map(|(_, name)| excerpt(name)));
        let problem = format!("the header has no key column {key:?}, only {found}");
        Err(refusal(header.line.max(1), problem, "Check `--key`, `--header-row` and `--delimiter`."))
    }

    /// A header that repeats gets a number, under which it would slip past `exclude`.
    fn check_repeat(&self, header: &Row, given: &str, field: &str) -> Result<()> {
        let Stream { exclude, columns, types, .. } = &*self.stream;
        let is_settled = exclude.touches(field) || columns.is_some() || types.contains_key(field);
        if is_settled || given.is_empty() || !exclude.touches(given) {
            return Ok(());
        }
        let problem = format!("the header repeats {}, and `exclude` covers only the first", excerpt(given));
        Err(refusal(header.line.max(1), problem, format!("Add {field:?} to `exclude`, or to `types` to store it.")))
    }

    /// Whether the stream's settings ask for the field by name.
    fn needs(&self, field: &String) -> bool {
        let Stream { key, newer_than, columns, filter, .. } = &*self.stream;
        let named = key.iter().chain(newer_than).chain(columns.iter().flat_map(|columns| columns.keys()));
        named.chain(filter.0.iter().map(|condition| &condition.path)).any(|path| path == field)
    }

    fn hints(&self, field: &String) -> ColumnHints {
        ColumnHints {
            declared: self.stream.types.get(field).copied(),
            held: self.held.get(field).copied(),
            remembered: self.notations.get(field).cloned().unwrap_or_default(),
            is_key: self.stream.key.contains(field),
            mode: Some(self.stream.mode),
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
    /// The lines of the totals, in order.
    totals: Vec<u64>,
}

impl<S: RowSource> AnalyzedTable<S> {
    /// Makes the first pass. Returns `None` if the input does not even have a header.
    pub fn analyze(mut source: S, options: &Options, target: &TargetTab, warnings: &Warnings) -> Result<Option<Self>> {
        let Some(header) = header::find(&mut source, options, &target.stream.key, warnings)? else {
            return Ok(None);
        };
        let names = target.fields(&header)?;
        let expects_dates = |name: &str| options.date_order.is_some() || header::names_a_date(name);
        let stats = names.iter().map(|name| ColumnStats::new(target.hints(name), expects_dates(name))).collect();
        let finder = TotalFinder::new(names.len());
        let mut pass = FirstPass {
            header: &header,
            options,
            warnings,
            stats,
            finder,
            length: 0,
            totals: Vec::new(),
            has_gaps: false,
        };
        pass.add_all(header::body(&mut source, &header)?)?;

        let FirstPass { stats, length, totals, .. } = pass;
        let mut columns = Vec::new();
        for (position, (name, column)) in names.into_iter().zip(&stats).enumerate() {
            let given = header.cell(position);
            if given.is_empty() && column.first.is_none() {
                continue;
            }
            if source.is_hidden(position) && !target.needs(&name) {
                warnings.warn(format!(
                    "column {name:?} is hidden, so it is left out; unhide it, or list it under `columns`"
                ));
                continue;
            }
            if folded(&name) != folded(given) {
                target.check_repeat(&header, given, &name)?;
                let flaw = if given.is_empty() { "no name" } else { "the name of an earlier one" };
                warnings.warn(format!("column {} has {flaw}, so it is called {name:?}", position + 1));
            }
            let reader = ColumnReader::new(&name, column, options, &stats, warnings)?;
            columns.push(Column { position, name, reader });
        }
        Ok(Some(Self { source, header, columns, length, totals }))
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
            if self.totals.binary_search(&row.line).is_ok() {
                continue;
            }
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
    options: &'a Options,
    warnings: &'a Warnings,
    stats: Vec<ColumnStats>,
    finder: TotalFinder,
    length: usize,
    totals: Vec<u64>,
    has_gaps: bool,
}

impl FirstPass<'_> {
    fn add_all(&mut self, body: impl Iterator<Item = Result<Row>>) -> Result<()> {
        let footer_rows = self.options.footer_rows.map(usize::from);
        let mut last = VecDeque::new();
        for row in body {
            last.push_back(row?);
            if last.len() > footer_rows.unwrap_or(footer::MAX_ROWS) + 1 {
                last.pop_front().iter().try_for_each(|row| self.take(row, false))?;
            }
        }
        if let Some(footer_rows) = footer_rows {
            return last.front().filter(|_| last.len() > footer_rows).map_or(Ok(()), |row| self.take(row, true));
        }
        let last = Vec::from(last);
        let (above, rest) = last.split_at(last.len() - footer::candidates(&last, self.header));
        above.iter().enumerate().try_for_each(|(index, row)| self.take(row, index + 1 == above.len()))?;
        let (records, footer) = rest.split_at(footer::start(rest, self.header, &self.stats, self.has_gaps)?);
        records.iter().try_for_each(|row| self.take(row, true))?;
        for row in footer.iter().filter(|row| !footer::is_row_count(row)) {
            self.leave_out(row, "a footer; `--footer-rows 0` keeps it");
        }
        Ok(())
    }

    fn leave_out(&self, row: &Row, why: &str) {
        self.warnings.warn(format!("line {}: {} is left out as {why}", row.line, excerpt(&row.raw)));
    }

    fn take(&mut self, row: &Row, is_last: bool) -> Result<()> {
        self.length += 1;
        let keeps_all =
            self.options.totals.as_ref().map_or(self.options.footer_rows == Some(0), |totals| *totals == Totals::Keep);
        let verdict = if keeps_all { Verdict::Record } else { self.finder.judge(row, &self.stats, is_last) };
        match (verdict, self.options.totals) {
            (Verdict::Record, _) | (Verdict::Suspect, None) => {
                self.add_record(row)?;
                self.finder.add_record(verdict, &self.stats);
            }
            (Verdict::Doubtful, None) => {
                let advice = "Leave such rows out with `--totals drop`, or keep them with `--totals keep`.";
                return Err(refusal(row.line, format!("{} could be a total or a record", excerpt(&row.raw)), advice));
            }
            _ => {
                self.leave_out(row, "a total; `--totals keep` keeps it");
                self.finder.add_total(row, &self.stats);
                self.totals.push(row.line);
            }
        }
        Ok(())
    }

    fn add_record(&mut self, row: &Row) -> Result<()> {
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
    let (shown, fields) = (excerpt(&row.raw), count(row.filled_width(), "field"));
    let problem = format!("{shown} has {fields}, but the header has {}", header.cells.len());
    Err(Error::new(ErrorKind::Record, problem)
        .advise("Put a value that has the delimiter in quotes, or check `--delimiter` and `--header-row`."))
}

/// Renames a column such as `ID` to the known field `id`, if they differ only in case or white space.
fn match_known_fields(mut names: Vec<String>, known: Vec<&String>) -> Vec<String> {
    for field in &known {
        let is_alike = |name: &String| folded(name) == folded(field) && !known.contains(&name);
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
