//! The streams that `run` refreshes: where each one's data comes from, when, and after which others.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::Deserialize;

use super::cadence::{Cadence, Length};
use super::{Choices, Config, check};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::model::stream::{Mode, Stream, distinct_tabs};
use crate::net::secret::Secret;
use crate::sources::csv;
use crate::sources::format::Format;
use crate::sources::postgres::Relation;
use crate::sources::stripe::Resource;
use crate::text::{grouped, list_truncated};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_MAX_BYTES: u64 = 1 << 30;
const DEFAULT_FULL_EVERY: &str = "1 day";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    /// A program and its arguments. It runs without a shell, in the config file's folder, and prints the data.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = "array", "items" = {"type": ["string", "number"]}))]
    command: Option<Vec<serde_json::Value>>,
    /// A file, relative to the config file's folder.
    file: Option<PathBuf>,
    /// A PostgreSQL connection URL, with libpq's `sslmode` and `PG…` variables. It needs a `table` or a `query`.
    postgres: Option<Secret>,
    /// A table or view of `postgres`, as `name` or `schema.name`. Its primary key is the stream's default key.
    table: Option<String>,
    /// A `select` statement for `postgres`.
    query: Option<String>,
    /// A field that grows when a record changes. A refresh then asks only for the records from its highest value on.
    cursor: Option<String>,
    /// How far before the cursor to ask, as a number or a length. By default 5 minutes for a time, and 0 for a number.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = ["string", "number"]))]
    overlap: Option<serde_json::Value>,
    /// How often a stream with a `cursor` is read whole, which finds deletes. `1 day` by default.
    full_every: Option<String>,
    /// The most bytes that a command may print, or `postgres` may send, in one refresh. 1 GiB by default.
    max_bytes: Option<u64>,
    /// A stream of `sheetsync stripe`, such as `invoices`. Each refresh catches up, in mode `full_cdc`.
    pub(super) stripe: Option<String>,
    /// By default from the file's extension, and `jsonl` for a command.
    format: Option<Format>,
    /// The CSV flags of `sync`, for input that is ambiguous without them, such as `[--decimal, comma]`.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = "array", "items" = {"type": ["string", "number"]}))]
    csv: Option<Vec<serde_json::Value>>,
    /// How long a command, PostgreSQL or Stripe may take: seconds, or a length such as `5 minutes`. Ten minutes by default.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = ["string", "number"]))]
    timeout: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteBackConfig {
    /// A program and its arguments. It is given a JSON line for each edited row, and answers each with one.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = "array", "items" = {"type": ["string", "number"]}))]
    command: Option<Vec<serde_json::Value>>,
    /// How long it may take. Ten minutes by default.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = ["string", "number"]))]
    timeout: Option<serde_json::Value>,
}

#[derive(Clone, Debug)]
pub enum Fetch {
    File(PathBuf),
    Command(Program, Limits),
    Postgres { url: Secret, relation: Relation, limits: Limits },
}

#[derive(Clone, Debug)]
pub struct Program {
    pub words: Vec<String>,
    pub folder: PathBuf,
}

/// What one run of a source may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    max_bytes: u64,
}

impl Limits {
    /// Fails once a source has sent too much, since its output is kept on disk.
    pub fn check_size(self, bytes: u64) -> Result<()> {
        if bytes <= self.max_bytes {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Io, format!("its source sent over {} bytes", grouped(self.max_bytes)))
            .shareable()
            .advise("The tab is as it was. Select less, or raise `source.max_bytes`."))
    }
}

#[derive(Clone, Debug)]
pub struct CursorSettings {
    pub field: String,
    /// In seconds for a time, and otherwise in the field's own unit.
    pub overlap: Option<Decimal>,
    pub full_every: Length,
    /// The stream's settings as text. A cursor that was stored under other settings is not resumed from.
    pub definition: String,
}

#[derive(Clone, Debug)]
pub struct StripeSource {
    pub resource: &'static Resource,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum JobSource {
    /// The stream's data is fetched whole, and then stored.
    Whole(Fetch),
    Stripe(StripeSource),
}

#[derive(Clone, Debug)]
pub struct Job {
    pub stream: Stream,
    pub source: JobSource,
    pub format: Format,
    pub csv: csv::Options,
    pub cursor: Option<CursorSettings>,
    /// The program that applies people's edits.
    pub write_back: Option<(Program, Limits)>,
    /// The key is the table's primary key, so `stream` lacks it. [`Config::keyed_stream`] gives the whole stream.
    pub awaits_key: bool,
}

/// One stream's place in the schedule. Lists of these are in dependency order.
#[derive(Clone, Debug, PartialEq)]
pub struct ScheduleEntry {
    pub name: String,
    pub cadence: Option<Cadence>,
    /// Positions of earlier entries.
    pub depends_on: Vec<usize>,
}

/// The two lists are in the same order, in which a stream follows all that it depends on.
#[derive(Default)]
pub struct Jobs {
    pub entries: Vec<ScheduleEntry>,
    pub jobs: Vec<Job>,
}

fn as_words(list: &[serde_json::Value]) -> Vec<String> {
    list.iter().map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned)).collect()
}

fn read_timeout(given: Option<&serde_json::Value>, path: &str) -> Result<Duration> {
    let timeout = match given {
        None => Some(DEFAULT_TIMEOUT),
        Some(serde_json::Value::String(text)) => {
            text.parse().ok().map(|length: Length| Duration::from_secs(length.at_least().unsigned_abs()))
        }
        Some(seconds) => seconds.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
    };
    timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(|| {
        invalid(&format!("{path}.timeout"), "must be a number of seconds, or a length such as `5 minutes`, above zero")
    })
}

impl WriteBackConfig {
    fn resolve(&self, path: &str, folder: &Path) -> Result<(Program, Limits)> {
        let words = as_words(self.command.as_deref().unwrap_or_default());
        if words.is_empty() {
            return Err(invalid(path, "needs a `command`, as a list of words"));
        }
        let limits = Limits { timeout: read_timeout(self.timeout.as_ref(), path)?, max_bytes: DEFAULT_MAX_BYTES };
        Ok((Program { words, folder: folder.into() }, limits))
    }
}

impl SourceConfig {
    fn resolve(&self, path: &str, folder: &Path) -> Result<(JobSource, Format)> {
        let timeout = read_timeout(self.timeout.as_ref(), path)?;
        let limits = Limits { timeout, max_bytes: self.max_bytes.unwrap_or(DEFAULT_MAX_BYTES) };
        if self.postgres.is_none() && (self.table.is_some() || self.query.is_some()) {
            return Err(invalid(&format!("{path}.postgres"), "is required with `table` or `query`"));
        }
        match (&self.command, &self.file, &self.stripe, &self.postgres) {
            (Some(words), None, None, None) if !words.is_empty() => {
                let words = as_words(words);
                Ok((
                    JobSource::Whole(Fetch::Command(Program { words, folder: folder.into() }, limits)),
                    self.format.unwrap_or(Format::Jsonl),
                ))
            }
            (None, Some(file), None, None) => {
                let by_name = || {
                    Format::of_file(file).map_err(|_| {
                        invalid(&format!("{path}.format"), "is needed, since the file's name does not tell it")
                    })
                };
                Ok((JobSource::Whole(Fetch::File(folder.join(file))), self.format.map_or_else(by_name, Ok)?))
            }
            (None, None, Some(_), None) | (None, None, None, Some(_))
                if self.format.is_some() || self.csv.is_some() =>
            {
                Err(invalid(path, "takes no `format` or `csv` with `stripe` or `postgres`"))
            }
            (None, None, Some(name), None) => {
                let resource =
                    Resource::named(name).map_err(|error| error.at(format_args!("config: `{path}.stripe`")))?;
                Ok((JobSource::Stripe(StripeSource { resource, timeout }), Format::Stripe))
            }
            (None, None, None, Some(url)) => {
                let relation = match (&self.table, &self.query) {
                    (Some(table), None) => Relation::Table(table.clone()),
                    (None, Some(query)) => Relation::Query(query.clone()),
                    _ => return Err(invalid(path, "needs either a `table` or a `query` with `postgres`")),
                };
                Ok((JobSource::Whole(Fetch::Postgres { url: url.clone(), relation, limits }), Format::Jsonl))
            }
            _ => {
                Err(invalid(path, "needs either a `command`, as a list of words, or a `file`, `postgres` or `stripe`"))
            }
        }
    }

    fn cursor(&self, path: &str, definition: String) -> Result<Option<CursorSettings>> {
        let unusable = |key: &str, problem: &str| invalid(&format!("{path}.{key}"), problem);
        let Some(field) = self.cursor.clone() else {
            let is_needed = self.overlap.is_some() || self.full_every.is_some();
            return if is_needed {
                Err(unusable("cursor", "is required with `overlap` or `full_every`"))
            } else {
                Ok(None)
            };
        };
        if self.command.is_none() && self.postgres.is_none() {
            return Err(unusable("cursor", "works only with a `command` or with `postgres`"));
        }
        let amount = |text: String| {
            let amount =
                text.parse::<Decimal>().or_else(|_| text.parse().map(|length: Length| length.at_least().into()));
            amount
                .ok()
                .filter(Decimal::is_sign_positive)
                .ok_or_else(|| unusable("overlap", "must be a number from zero up, or a length such as `5 minutes`"))
        };
        let overlap = as_words(self.overlap.as_slice()).pop().map(amount).transpose()?;
        let full_every = self.full_every.as_deref().unwrap_or(DEFAULT_FULL_EVERY).parse();
        let full_every = full_every.map_err(|why| unusable("full_every", &format!("cannot be used: {why}")))?;
        Ok(Some(CursorSettings { field, overlap, full_every, definition }))
    }
}

impl Config {
    pub fn has_sources(&self) -> bool {
        self.streams.values().any(|own| own.source.is_some())
    }

    /// Returns the streams that have a `source`.
    pub fn jobs(&self) -> Result<Jobs> {
        let order = self.dependency_order()?;
        let mut all = Jobs { entries: Vec::new(), jobs: Vec::new() };
        for name in &order {
            let Some(source) = &self.streams[*name].source else { continue };
            let entry = self.entry(name, &order)?;
            let job = self.job(name, source)?;
            all.entries.push(ScheduleEntry { cadence: entry.cadence.map(|it| it.in_zone(&job.stream.zone)), ..entry });
            all.jobs.push(job);
        }
        distinct_tabs(&all.jobs.iter().map(|job| job.stream.clone()).collect::<Vec<_>>())?;
        Ok(all)
    }

    fn dependency_order(&self) -> Result<Vec<&str>> {
        let mut order = Vec::new();
        for (name, own) in &self.streams {
            if own.source.is_some() {
                self.visit(name, &mut Vec::new(), &mut order)?;
            } else if own.refresh.is_some() || own.depends_on.is_some() || own.write_back.is_some() {
                return Err(invalid(
                    &format!("streams.{name}.source"),
                    "is required with `refresh`, `depends_on` or `write_back`",
                ));
            }
        }
        if order.is_empty() {
            return Err(Error::new(ErrorKind::Config, "the config has no stream with a `source`").advise(
                "Add one under `streams`, name a config with `--config`, or write one with `sheetsync init`.",
            ));
        }
        Ok(order)
    }

    fn entry(&self, name: &str, order: &[&str]) -> Result<ScheduleEntry> {
        let own = &self.streams[name];
        let unusable = |why| {
            invalid(&format!("streams.{name}.refresh"), format!("cannot be used: {why}"))
                .advise("Write, for instance, `every 1 day offset 6 hours`, `after 10 minutes` or `0 9 * * MON-FRI`.")
        };
        let cadence = own.refresh.as_deref().map(str::parse).transpose().map_err(unusable)?;
        let depends_on =
            own.depends_on.iter().flatten().filter_map(|other| order.iter().position(|name| name == other));
        Ok(ScheduleEntry { name: name.into(), cadence, depends_on: depends_on.collect() })
    }

    fn job(&self, name: &str, source: &SourceConfig) -> Result<Job> {
        let csv = csv::Options::from_flags(as_words(source.csv.as_deref().unwrap_or_default()))
            .map_err(|why| invalid(&format!("streams.{name}.source.csv"), format!("cannot be used: {why}")))?;
        let (own, path) = (&self.streams[name], format!("streams.{name}.source"));
        let cursor = source.cursor(&path, format!("{own:?} {:?}", self.options))?;
        let awaits_key =
            source.table.is_some() && own.key.is_none() && own.mode.is_some_and(|it| it != Mode::AppendOnly);
        let (source, format) = source.resolve(&path, &self.folder)?;
        if matches!(source, JobSource::Stripe(_)) && own.mode.is_some_and(|mode| mode != Mode::FullCdc) {
            return Err(invalid(&format!("streams.{name}.mode"), "must be full_cdc with a `stripe` source"));
        }
        let stream = match (&source, own.mode) {
            (JobSource::Stripe(stripe), _) => self.stripe_stream(name, stripe.resource, false)?,
            // The other settings are checked now, as those of a stream that needs no key.
            (JobSource::Whole(_), Some(mode)) if awaits_key => {
                let keyless = Choices { mode: Some(Mode::Replace), newer_than: Some(String::new()), ..choices(format) };
                Stream { mode, ..self.command_stream(name, &keyless)? }
            }
            (JobSource::Whole(_), _) => self.command_stream(name, &choices(format))?,
        };
        let write_back =
            own.write_back.as_ref().map(|it| it.resolve(&format!("streams.{name}.write_back"), &self.folder));
        let job = Job { stream, source, format, csv, cursor, write_back: write_back.transpose()?, awaits_key };
        job.check_target()?;
        if !awaits_key {
            job.check_key(&job.stream)?;
        }
        Ok(job)
    }

    /// The job's stream, with `primary_key` as its key if the config leaves that to the table.
    pub fn keyed_stream(&self, job: &Job, primary_key: &[String]) -> Result<Stream> {
        let Stream { name, mode, options, .. } = &job.stream;
        if !job.awaits_key {
            return Ok(job.stream.clone());
        }
        if primary_key.is_empty() && *mode != Mode::Replace {
            return Err(invalid(&format!("streams.{name}.key"), "is required, since the table has no primary key"));
        }
        let key = Some(primary_key.to_vec());
        let stream = self.command_stream(
            name,
            &Choices { key, allow_mass_delete: options.allow_mass_delete, ..choices(job.format) },
        )?;
        job.check_key(&stream).map(|()| stream)
    }

    /// Adds a stream to `order` after all that it depends on. `path` leads to it.
    fn visit<'a>(&'a self, name: &'a str, path: &mut Vec<&'a str>, order: &mut Vec<&'a str>) -> Result<()> {
        if order.contains(&name) {
            return Ok(());
        }
        let key = format!("streams.{name}.depends_on");
        if let Some(start) = path.iter().position(|earlier| *earlier == name) {
            return Err(invalid(&key, format!("makes a cycle: {} -> {name}", path[start..].join(" -> ")))
                .advise("Remove one of those links."));
        }
        path.push(name);
        for other in self.streams[name].depends_on.iter().flatten() {
            if self.streams.get(other).is_none_or(|own| own.source.is_none()) {
                let known = self.streams.iter().filter(|(_, own)| own.source.is_some()).map(|(name, _)| name.as_str());
                return Err(invalid(&key, format!("names {other:?}, which is no stream with a `source`"))
                    .advise(suggestion(other, known)));
            }
            self.visit(other, path, order)?;
        }
        order.extend(path.pop());
        Ok(())
    }
}

/// A job has no flags that override its stream's settings.
fn choices(format: Format) -> Choices {
    Choices { mode: None, key: None, newer_than: None, allow_mass_delete: false, format }
}

impl Job {
    fn check_target(&self) -> Result<()> {
        let path = |key: &str| format!("streams.{}.{key}", self.stream.name);
        let is_own_target = matches!(
            self.source,
            JobSource::Stripe(_) | JobSource::Whole(Fetch::Postgres { relation: Relation::Table(_), .. })
        );
        match (self.stream.editable.is_empty(), &self.write_back) {
            (true, Some(_)) => Err(invalid(&path("editable"), "is required with `write_back`")),
            (false, None) if !is_own_target => {
                Err(invalid(&path("write_back"), "is required with `editable`, since this source cannot be written to")
                    .advise("Name a program that applies the edits, as in `write_back: {command: [./apply]}`."))
            }
            _ => Ok(()),
        }
    }

    fn check_key(&self, Stream { name, mode, key, editable, .. }: &Stream) -> Result<()> {
        if key.is_empty() && !editable.is_empty() {
            let problem = "is required with `editable`, to tell which record an edit changes";
            return Err(invalid(&format!("streams.{name}.key"), problem));
        }
        if self.cursor.is_some() && *mode == Mode::Replace && key.is_empty() {
            let problem = "is required with `source.cursor`, to tell which row a changed record replaces";
            return Err(invalid(&format!("streams.{name}.key"), problem));
        }
        Ok(())
    }
}

impl Jobs {
    pub fn position(&self, name: &str) -> Result<usize> {
        self.entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("the config has no stream {name:?} with a `source`"))
                .advise(suggestion(name, self.entries.iter().map(|entry| entry.name.as_str())))
        })
    }
}

fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match check::nearest(name, known.clone()) {
        Some(near) => format!("Did you mean `{near}`?"),
        None => format!("The streams with a `source` are {}.", list_truncated(known)),
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;
    use pretty_assertions::assert_eq;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_takes_every_format_that_the_flag_does() {
        let format_of = |name: &str| {
            let config = json!({"streams": {"a": {"key": ["id"], "source": {"file": "rows", "format": name}}}});
            Config::load(Some(&config.to_string())).map(|config| config.streams["a"].source.as_ref().unwrap().format)
        };
        for format in Format::value_variants() {
            for name in format.to_possible_value().unwrap().get_name_and_aliases() {
                assert_eq!(format_of(name), Ok(Some(*format)), "{name}");
            }
        }
        assert_eq!(format_of("json"), Ok(Some(Format::Jsonl)));
        assert!(format_of("avro").is_err());
    }
}
