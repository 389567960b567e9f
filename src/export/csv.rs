//! Records as lines of CSV.

use std::sync::Arc;

use super::page::{PEOPLES_CELLS, Record};
use crate::error::{Error, ErrorKind, Result};
use crate::model::spelling::Spelt;

/// The columns are those of the first page, which every line keeps to.
pub struct CsvLines {
    fields: Vec<Arc<str>>,
    labels: Vec<Arc<str>>,
}

impl CsvLines {
    /// `labels` are the headers of people's columns.
    pub fn new(fields: Vec<Arc<str>>, labels: Vec<Arc<str>>) -> Self {
        Self { fields, labels }
    }

    pub fn header(&self) -> String {
        // A person may have given a column the name of a field.
        let unique = |label: &Arc<str>| {
            if self.fields.contains(label) { format!("{PEOPLES_CELLS}.{label}").into() } else { label.clone() }
        };
        let names = self.fields.iter().cloned().chain(self.labels.iter().map(unique));
        names.map(|name| csv_text(&name)).collect::<Vec<_>>().join(",")
    }

    pub fn line(&self, record: &Record) -> Result<String> {
        if let Some((label, _)) =
            record.peoples_cells.iter().find(|(label, _)| !self.labels.contains(label) && !record.has_left)
        {
            let problem = format!("{label:?} had no header when the export began, so the CSV has no column for it");
            return Err(Error::new(ErrorKind::Sheet, problem)
                .advise("Discard the output, give that column a header, and export again."));
        }
        Ok(cells(&self.fields, &record.fields)
            .chain(cells(&self.labels, &record.peoples_cells))
            .collect::<Vec<_>>()
            .join(","))
    }
}

fn cells(names: &[Arc<str>], cells: &[(Arc<str>, Spelt)]) -> impl Iterator<Item = String> {
    names.iter().enumerate().map(|(index, name)| {
        let is_named = |cell: &&(Arc<str>, Spelt)| cell.0 == *name;
        match cells.get(index).filter(is_named).or_else(|| cells.iter().find(is_named)) {
            None | Some((_, Spelt::Null)) => String::new(),
            Some((_, Spelt::Raw(json))) => json.clone(),
            Some((_, Spelt::Text(text))) => csv_text(text),
        }
    })
}

/// Text that a spreadsheet would take for a formula gets a leading apostrophe.
fn csv_text(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    // Where the comma is the decimal mark, a spreadsheet splits at semicolons. PostgreSQL ends its input at `\.`.
    if text.contains([',', ';', '\t', '"', '\r', '\n']) || text == "\\." {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}
