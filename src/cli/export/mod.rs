//! `sheetsync export`: a tab's records, with people's cells, on stdout.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::{connect, stdio};
use crate::config::{self, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::export::changes::Changes;
use crate::export::{Field, Receiver, Record, values};
use crate::load::generation;
use crate::model::cell::Value;
use crate::model::paths::Exclusions;
use crate::tab::metadata::TabState;

/// People's cells are under this name.
const USER_CELLS: &str = "_sheet";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// One JSON object for each record, with people's cells under _sheet
    #[value(alias = "json")]
    Jsonl,
    /// One column for each field and for each of people's columns
    Csv,
}

#[derive(clap::Args)]
pub struct Args {
    /// Inline JSON, or the path of a JSON or YAML file
    #[arg(long, value_name = "JSON|FILE")]
    config: Option<String>,
    /// The spreadsheet's id, or its URL
    #[arg(long, value_name = "ID|URL")]
    spreadsheet: Option<String>,
    /// The stream whose tab is printed; by default the config's only stream
    #[arg(long, value_name = "NAME")]
    stream: Option<String>,
    #[arg(long, default_value = "jsonl")]
    format: Format,
    /// Print only rows where people's cells differ from the last export that kept FILE, and then replace FILE
    #[arg(long, value_name = "FILE")]
    changes: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut config = Config::load(args.config.as_deref())?;
    if let Some(named) = &args.spreadsheet {
        config.spreadsheet_id = Some(config::spreadsheet_id(named)?);
    }
    let only_configured = config.streams.keys().next().filter(|_| config.streams.len() == 1);
    let stream = args.stream.as_ref().or(only_configured).ok_or_else(|| {
        Error::new(ErrorKind::Config, "no stream is named")
            .advise("Pass `--stream`, with a stream or the title of its tab.")
    })?;
    let (tab, exclude) = config.exported(stream)?;
    let mut store = connect::existing(&config)?;
    let changes = args.changes.map(|path| Changes::open(path, store.id())).transpose()?;
    let mut printer = Printer {
        format: args.format,
        changes,
        exclude,
        zone: TimeZone::UTC,
        fields: Vec::new(),
        labels: Vec::new(),
        late_labels: BTreeSet::new(),
    };
    store.export(stream, tab, &mut printer).await?;
    stdio::print([""; 0])?;
    printer.changes.map_or(Ok(()), Changes::save)
}

struct Printer {
    format: Format,
    changes: Option<Changes>,
    exclude: Exclusions,
    zone: TimeZone,
    /// The columns as they were at the start, which the lines of a CSV keep to.
    fields: Vec<String>,
    labels: Vec<String>,
    /// People's columns that turned up after the CSV's header.
    late_labels: BTreeSet<String>,
}

impl Receiver for Printer {
    fn begin(&mut self, state: &TabState, fields: &[Field], labels: &[String]) -> Result<()> {
        self.changes.iter_mut().try_for_each(|changes| changes.claim(&state.name))?;
        self.zone = config::zone(state.zone.as_deref().unwrap_or("UTC"))?;
        let names = fields.iter().map(|field| field.name.clone());
        self.fields = names.filter(|name| self.is_printed(name)).collect();
        self.labels = labels.to_vec();
        if self.format != Format::Csv {
            return Ok(());
        }
        // A person may have given a column the name of a field.
        let unique =
            |label: &String| if self.fields.contains(label) { format!("{USER_CELLS}.{label}") } else { label.clone() };
        let names = self.fields.iter().cloned().chain(labels.iter().map(unique));
        stdio::queue(&names.map(|name| values::csv_text(&name)).collect::<Vec<_>>().join(","))
    }

    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        let user_cells: Vec<_> =
            record.user_cells.iter().map(|cell| (cell.label, values::of_user_cell(cell, &self.zone))).collect();
        if self.changes.as_mut().is_some_and(|changes| !changes.differs(record, &user_cells)) {
            return Ok(());
        }
        let fields = record.fields.iter().filter(|(field, _)| self.is_printed(&field.name));
        let fields: Vec<_> = fields.map(|(field, value)| (field.name.as_str(), self.exported(field, value))).collect();
        if self.format == Format::Jsonl {
            let user_cells = (USER_CELLS, values::Exported::Raw(object(user_cells.iter())));
            return stdio::queue(&object(fields.iter().filter(|(name, _)| *name != USER_CELLS).chain([&user_cells])));
        }
        for (label, _) in user_cells.iter().filter(|(label, _)| !self.labels.iter().any(|known| known == label)) {
            if self.late_labels.insert((*label).into()) {
                tracing::warn!(
                    "{label:?} had no header when the export began, so the CSV lacks it. Give it one, and export again"
                );
            }
        }
        let cells = csv_cells(&self.fields, &fields).chain(csv_cells(&self.labels, &user_cells));
        stdio::queue(&cells.collect::<Vec<_>>().join(","))
    }
}

impl Printer {
    /// A cell keeps a newly excluded part of its JSON until the next sync.
    fn exported(&self, field: &Field, value: &Value) -> values::Exported {
        let shorter = match value {
            Value::Text(json) => self.exclude.inside(&field.name).remove_from(json),
            _ => None,
        };
        shorter.map_or_else(|| values::of_field(field, value, &self.zone), values::Exported::Text)
    }

    fn is_printed(&self, field: &str) -> bool {
        !self.exclude.covers(field) && field != generation::COLUMN
    }
}

fn object<'a>(members: impl Iterator<Item = &'a (&'a str, values::Exported)>) -> String {
    let members: Vec<_> = members.map(|(name, value)| format!("{}:{}", Json::from(*name), value.json())).collect();
    format!("{{{}}}", members.join(","))
}

fn csv_cells(names: &[String], cells: &[(&str, values::Exported)]) -> impl Iterator<Item = String> {
    names.iter().enumerate().map(|(index, name)| {
        let is_named = |cell: &&(&str, values::Exported)| cell.0 == name;
        cells
            .get(index)
            .filter(is_named)
            .or_else(|| cells.iter().find(is_named))
            .map(|cell| cell.1.csv())
            .unwrap_or_default()
    })
}
