//! The streams that `run` refreshes: where each one's data comes from, when, and after which others.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::cadence::{Cadence, Length};
use super::{Choices, Config};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::model::stream::{Mode, Stream, distinct_tabs};
use crate::sources::csv;
use crate::sources::format::Format;
use crate::sources::stripe::Resource;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceConfig {
    /// A program and its arguments. It runs without a shell, in the config file's folder, and prints the data.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = "array", "items" = {"type": ["string", "number"]}))]
    command: Option<Vec<serde_json::Value>>,
    /// A file, relative to the config file's folder.
    file: Option<PathBuf>,
    /// A stream of `sheetsync stripe`, such as `invoices`. Each refresh catches up, in mode `full_cdc`.
    pub(super) stripe: Option<String>,
    /// By default from the file's extension, and `jsonl` for a command.
    format: Option<Format>,
    /// The CSV flags of `sync`, for input that is ambiguous without them, such as `[--decimal, comma]`.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = "array", "items" = {"type": ["string", "number"]}))]
    csv: Option<Vec<serde_json::Value>>,
    /// How long a command or Stripe may take: seconds, or a length such as `5 minutes`. Ten minutes by default.
    #[schemars(with = "Option<serde_json::Value>", extend("type" = ["string", "number"]))]
    timeout: Option<serde_json::Value>,
}

#[derive(Clone, Debug)]
pub enum Fetch {
    File(PathBuf),
    Command { words: Vec<String>, folder: PathBuf, timeout: Duration },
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

impl SourceConfig {
    fn resolve(&self, path: &str, folder: &Path) -> Result<(JobSource, Format)> {
        let timeout = match &self.timeout {
            None => Some(DEFAULT_TIMEOUT),
            Some(serde_json::Value::String(text)) => {
                text.parse().ok().map(|length: Length| Duration::from_secs(length.at_least().unsigned_abs()))
            }
            Some(seconds) => seconds.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        };
        let timeout = timeout.filter(|timeout| !timeout.is_zero()).ok_or_else(|| {
            invalid(
                &format!("{path}.timeout"),
                "must be a number of seconds, or a length such as `5 minutes`, above zero",
            )
        })?;
        match (&self.command, &self.file, &self.stripe) {
            (Some(words), None, None) if !words.is_empty() => {
                let words = as_words(words);
                Ok((
                    JobSource::Whole(Fetch::Command { words, folder: folder.into(), timeout }),
                    self.format.unwrap_or(Format::Jsonl),
                ))
            }
            (None, Some(file), None) => {
                let by_name = || {
                    Format::of_file(file).map_err(|_| {
                        invalid(&format!("{path}.format"), "is needed, since the file's name does not tell it")
                    })
                };
                Ok((JobSource::Whole(Fetch::File(folder.join(file))), self.format.map_or_else(by_name, Ok)?))
            }
            (None, None, Some(_)) if self.format.is_some() || self.csv.is_some() => {
                Err(invalid(path, "takes no `format` or `csv` with `stripe`"))
            }
            (None, None, Some(name)) => {
                let resource =
                    Resource::named(name).map_err(|error| error.at(format_args!("config: `{path}.stripe`")))?;
                Ok((JobSource::Stripe(StripeSource { resource, timeout }), Format::Stripe))
            }
            _ => Err(invalid(path, "needs either a `command`, as a list of words, or a `file`, or `stripe`")),
        }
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
            } else if own.refresh.is_some() || own.depends_on.is_some() {
                return Err(invalid(&format!("streams.{name}.source"), "is required with `refresh` or `depends_on`"));
            }
        }
        if order.is_empty() {
            return Err(Error::new(ErrorKind::Config, "the config has no stream with a `source`")
                .advise("Add one under `streams`."));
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
        let (source, format) = source.resolve(&format!("streams.{name}.source"), &self.folder)?;
        let mode = matches!(source, JobSource::Stripe(_)).then_some(Mode::FullCdc);
        if mode.zip(self.streams[name].mode).is_some_and(|(implied, given)| implied != given) {
            return Err(invalid(&format!("streams.{name}.mode"), "must be full_cdc with a `stripe` source"));
        }
        let choices = Choices { mode, key: None, newer_than: None, allow_mass_delete: false, format };
        let stream = match &source {
            JobSource::Stripe(stripe) => self.stripe_stream(name, stripe.resource, false)?,
            JobSource::Whole(_) => self.command_stream(name, &choices)?,
        };
        Ok(Job { stream, source, format, csv })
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

impl Jobs {
    pub fn position(&self, name: &str) -> Result<usize> {
        self.entries.iter().position(|entry| entry.name == name).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("the config has no stream {name:?} with a `source`"))
                .advise(suggestion(name, self.entries.iter().map(|entry| entry.name.as_str())))
        })
    }
}

fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let mut known: Vec<_> = known.collect();
    known.sort_by_key(|other| strsim::damerau_levenshtein(name, other));
    format!("Did you mean `{}`?", known.first().unwrap_or(&""))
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
