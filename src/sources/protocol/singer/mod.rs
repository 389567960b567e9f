//! Singer messages, and the files of bare records that BATCH messages name. Only a record or an unreadable line can be
//! skipped. A refused SCHEMA or BATCH ends the run, since skipping it would lose data.

mod described;

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use self::described::{Activation, Described, Versions};
use super::{StreamSettings, in_line};
use crate::convert::{Fields, Input};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::event::{BadRecord, Event, Evidence, Identity, Sink};
use crate::model::stream::{Stream, distinct_tabs};
use crate::sources::decode;
use crate::sources::lines::{self, Line, Lines};

/// What one message asks for.
enum Instruction<'a> {
    /// A record of the stream with this name, which has had its SCHEMA.
    Record(Cow<'a, str>, Fields<'a>),
    State(String),
    /// The stream's load is whole, so the rows of its lower versions go.
    Activate(Arc<Stream>),
    /// These files hold records of the stream with this name.
    Batch(String, Vec<PathBuf>),
    /// The line is skipped or ends the run, as `on_bad_record` says.
    Bad(Option<Arc<Stream>>, Error),
    Nothing,
}

/// The settings that change how messages are read.
#[derive(Clone, Copy)]
pub struct SingerOptions {
    pub activates_versions: bool,
    /// An input that ends in a record is taken for that of a tap that failed.
    pub requires_final_state: bool,
    /// A record must have its schema's `required` properties.
    pub validates_records: bool,
}

pub struct Singer<'a> {
    settings: &'a dyn StreamSettings,
    options: SingerOptions,
    /// The callback for each stream's first SCHEMA.
    started: fn(&[Arc<Stream>]),
    streams: HashMap<String, Described>,
    /// Each stream's table versions, kept apart from `streams` since a version may be activated before its SCHEMA.
    versions: IndexMap<String, Versions>,
    /// A STATE has come, and no record since. That is all that tells a tap that finished from one that failed.
    is_at_state: bool,
    /// The last STATE says, by `currently_syncing`, that the tap is in the middle of a stream.
    is_mid_stream: bool,
    /// The unknown types of message that have been warned of.
    unknown_types: HashSet<String>,
}

impl<'a> Singer<'a> {
    pub fn new(settings: &'a dyn StreamSettings, options: SingerOptions, started: fn(&[Arc<Stream>])) -> Self {
        Self {
            settings,
            options,
            started,
            streams: HashMap::new(),
            versions: IndexMap::new(),
            is_at_state: false,
            is_mid_stream: false,
            unknown_types: HashSet::new(),
        }
    }

    pub fn read(mut self, input: impl BufRead, sink: &dyn Sink) -> Result<()> {
        let mut lines = Lines::new(input);
        while let Some(Line { number, text, fault }) = lines.next_line()? {
            let place = format_args!("line {number}");
            let step = self.interpret(&text, fault, sink.warnings()).map_err(|error| error.at(place))?;
            self.send(step, &place, &text, sink)?;
        }
        for name in self.settings.configured().into_iter().filter(|name| !self.streams.contains_key(*name)) {
            sink.warnings()
                .warn(format!("the config has settings for the stream {name:?}, which the tap did not send"));
        }
        self.activate_at_the_end(sink)
    }

    fn send(&mut self, step: Instruction<'_>, place: &dyn Display, raw: &str, sink: &dyn Sink) -> Result<()> {
        match step {
            Instruction::Record(name, mut fields) => {
                let described = self.streams.get_mut(&*name).expect("a record's step is made only after its SCHEMA");
                sink.send(described.event(place, raw, &mut fields))
            }
            Instruction::State(value) => sink.send(Event::Checkpoint(value)),
            Instruction::Activate(stream) => sink.send(Event::Retire { stream: &stream, evidence: Evidence::Likely }),
            Instruction::Batch(name, files) => {
                files.iter().try_for_each(|path| self.read_file(&name, path, place, sink))
            }
            Instruction::Bad(stream, error) => {
                let identity = Identity::Unknown;
                sink.send(Event::Reject(BadRecord { stream: stream.as_ref(), place, raw, error, identity }))
            }
            Instruction::Nothing => Ok(()),
        }
    }

    /// An error ends the run, whatever `on_bad_record` says.
    fn interpret<'l>(&mut self, line: &'l str, fault: Option<Error>, warnings: &Warnings) -> Result<Instruction<'l>> {
        let (kind, message) = match fault.map_or_else(|| parse(line), Err) {
            Ok(parsed) => parsed,
            Err(error) => return Ok(self.bad(lines::salvage_stream(line), error)),
        };
        let name = message.get("stream").and_then(Input::as_str);
        let name = name.as_deref();
        let step = match kind.to_ascii_uppercase().as_str() {
            "RECORD" => self.record_message(&message),
            "STATE" => state(&message).map(|value| {
                let stream = message.at_path("value.currently_syncing");
                (self.is_at_state, self.is_mid_stream) = (true, stream.is_some_and(|name| name.is_truthy()));
                Instruction::State(value)
            }),
            "SCHEMA" => return self.describe(name, &message, warnings).map(|()| Instruction::Nothing),
            "BATCH" => return self.batch(name, line),
            "ACTIVATE_VERSION" if self.options.activates_versions => self.activate(name, &message),
            "ACTIVATE_VERSION" => Ok(Instruction::Nothing),
            _ => self.unknown(&kind, &message, warnings),
        };
        Ok(step.unwrap_or_else(|error| self.bad(name, error)))
    }

    fn bad(&self, stream: Option<&str>, error: Error) -> Instruction<'static> {
        let stream = stream.and_then(|name| self.streams.get(name)).map(|described| described.stream().clone());
        Instruction::Bad(stream, error)
    }

    fn describe(&mut self, name: Option<&str>, message: &Fields<'_>, warnings: &Warnings) -> Result<()> {
        let name = name.ok_or_else(|| lacks("SCHEMA", "`stream`, a string"))?;
        let described = Described::new(self.settings, name, message, self.options.validates_records, warnings)?;
        if let Some(earlier) = self.streams.get_mut(name) {
            return earlier.revise(described);
        }
        let all = self.streams.values().chain([&described]).map(|described| Stream {
            tab: described.stream().tab.clone(),
            ..Stream::new(&described.stream().name, described.stream().mode, Vec::new())
        });
        distinct_tabs(&all.collect::<Vec<_>>())?;
        (self.started)(std::slice::from_ref(described.stream()));
        self.streams.insert(name.to_owned(), described);
        Ok(())
    }

    fn record_message<'l>(&mut self, message: &Fields<'l>) -> Result<Instruction<'l>> {
        let name =
            message.get("stream").and_then(Input::as_str).ok_or_else(|| lacks("RECORD", "`stream`, a string"))?;
        let fields = message.get("record").and_then(Input::json).and_then(Fields::parse);
        self.record(name, version(message), fields.ok_or_else(|| lacks("RECORD", "`record`, an object"))?)
    }

    fn record<'l>(&mut self, name: Cow<'l, str>, version: Option<i64>, fields: Fields<'l>) -> Result<Instruction<'l>> {
        self.is_at_state = false;
        let described = self.streams.get_mut(&*name).ok_or_else(|| before_schema("RECORD", &name))?;
        if self.options.activates_versions {
            let versions = versions_of(&mut self.versions, &name);
            versions.record(version);
            described.set_generation(versions.generation());
        }
        Ok(Instruction::Record(name, fields))
    }

    fn batch(&self, name: Option<&str>, line: &str) -> Result<Instruction<'static>> {
        let name = name.ok_or_else(|| lacks("BATCH", "`stream`, a string"))?;
        let files = batch_files(line).map_err(|error| error.at(format_args!("stream {name:?}")))?;
        self.streams.get(name).ok_or_else(|| before_schema("BATCH", name))?;
        Ok(Instruction::Batch(name.into(), files))
    }

    fn read_file(&mut self, name: &str, path: &Path, place: &dyn Display, sink: &dyn Sink) -> Result<()> {
        let file = format!("{place}: the BATCH file {path:?}");
        let mut lines = Lines::new(open_batch_file(path).map_err(|error| error.at(&file))?);
        while let Some(Line { number, text, fault }) = lines.next_line().map_err(|error| error.at(&file))? {
            let step = fault.map_or_else(|| self.record(name.into(), None, batch_record(&text)?), Err);
            let step = step.unwrap_or_else(|error| self.bad(Some(name), error));
            self.send(step, &format_args!("{file}, line {number}"), &text, sink)?;
        }
        Ok(())
    }

    fn activate(&mut self, name: Option<&str>, message: &Fields<'_>) -> Result<Instruction<'static>> {
        let needed = || lacks("ACTIVATE_VERSION", "`stream`, a string, and `version`, a whole number");
        let (name, version) = name.zip(version(message)).ok_or_else(needed)?;
        Ok(match (versions_of(&mut self.versions, name).activate(version), self.streams.get(name)) {
            (Activation::Now, Some(described)) => Instruction::Activate(described.stream().clone()),
            _ => Instruction::Nothing,
        })
    }

    /// Acts on the activations that came before their records.
    fn activate_at_the_end(mut self, sink: &dyn Sink) -> Result<()> {
        for (name, versions) in self.versions.iter().filter(|(_, versions)| versions.waits_for_the_end()) {
            let doubt = match self.streams.get_mut(name) {
                None => "the stream has had no SCHEMA",
                Some(_) if versions.lacks_versions() => "the records before it have no `version`",
                Some(_) if self.options.requires_final_state && self.is_mid_stream => {
                    "the last STATE has `currently_syncing`, so the tap did not finish"
                }
                Some(described) => {
                    let is_inconclusive = self.options.requires_final_state && !self.is_at_state;
                    if is_inconclusive {
                        sink.warnings().warn(format!(
                            "stream {name:?}: no STATE follows the last record, as when a tap fails, so a row goes only \
                             once two loads in a row lack it. If this tap always ends so, set `require_final_state: false`"
                        ));
                    }
                    described.set_generation(versions.generation());
                    let evidence = if is_inconclusive { Evidence::Inconclusive } else { Evidence::Likely };
                    sink.send(Event::Retire { stream: described.stream(), evidence })?;
                    continue;
                }
            };
            sink.warnings().warn(format!("stream {name:?}: ACTIVATE_VERSION removes no rows, since {doubt}"));
        }
        Ok(())
    }

    /// Singer allows any type. One that carries data is not ignored, or the next STATE would pass over it.
    fn unknown(&mut self, kind: &str, message: &Fields<'_>, warnings: &Warnings) -> Result<Instruction<'static>> {
        if let Some(part) = ["record", "records", "manifest"].iter().find(|part| message.get(part).is_some()) {
            return Err(Error::new(
                ErrorKind::Record,
                format!("a message of the unknown type {kind:?} carries `{part}`"),
            )
            .advise("Have the tap send its data as RECORD messages."));
        }
        if self.unknown_types.insert(kind.into()) {
            warnings.warn(format!("messages of the unknown type {kind:?} are ignored"));
        }
        Ok(Instruction::Nothing)
    }
}

fn versions_of<'a>(all: &'a mut IndexMap<String, Versions>, name: &str) -> &'a mut Versions {
    let index = all.get_index_of(name).unwrap_or_else(|| all.insert_full(name.into(), Versions::default()).0);
    &mut all[index]
}

/// A message's type and its parts.
fn parse(line: &str) -> Result<(Cow<'_, str>, Fields<'_>)> {
    let unreadable = |problem: &str| {
        Error::new(ErrorKind::Input, format!("not a Singer message: {problem}"))
            .advise("Each line must be one JSON object with a `type`. A tap's logs belong on stderr.")
    };
    let message = Fields::from_json(line).map_err(|cause| unreadable(&in_line(&cause)))?;
    let kind = message.get("type").and_then(Input::as_str).ok_or_else(|| unreadable("it has no `type`"))?;
    Ok((kind, message))
}

fn version(message: &Fields<'_>) -> Option<i64> {
    message.get("version")?.json()?.parse().ok()
}

fn state(message: &Fields<'_>) -> Result<String> {
    let value = message.get("value").and_then(Input::json).ok_or_else(|| lacks("STATE", "`value`"))?;
    // JSON takes a carriage return for a space, but some readers end a line at it.
    Ok(value.replace('\r', " "))
}

fn lacks(kind: &str, part: &str) -> Error {
    Error::new(ErrorKind::Input, format!("a {kind} message needs {part}")).advise("Mend the tap that sent it.")
}

fn before_schema(kind: &str, stream: &str) -> Error {
    Error::new(ErrorKind::Record, format!("stream {stream:?}: a {kind} came before its SCHEMA"))
        .advise("The tap must send a stream's SCHEMA first, since it names the key.")
}

const ADVICE: &str = "Remove `batch_config` from the tap's settings, so that it sends RECORD messages, or give it the \
                      format `jsonl` and a `file://` root.";

#[derive(Deserialize)]
struct BatchMessage {
    encoding: Encoding,
    manifest: Vec<String>,
}

#[derive(Deserialize)]
struct Encoding {
    format: String,
    compression: Option<String>,
}

/// The files that a BATCH message names. All are checked before any is read.
fn batch_files(line: &str) -> Result<Vec<PathBuf>> {
    let BatchMessage { encoding: Encoding { format, compression }, manifest } = serde_json::from_str(line)
        .map_err(|_| refusal("a BATCH message needs `encoding.format`, and `manifest`, a list of URLs".into()))?;
    if format != "jsonl" {
        return Err(refusal(format!("BATCH files in the format {format:?} are not supported")));
    }
    if let Some(compression) = compression.filter(|name| !["gzip", "none"].contains(&name.as_str())) {
        return Err(refusal(format!("BATCH files with the compression {compression:?} are not supported")));
    }
    manifest.iter().map(|url| local_path(url)).collect()
}

/// The SDK gzips a file whatever its message says, so the file's first bytes decide.
fn open_batch_file(path: &Path) -> Result<impl BufRead> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Io, format!("cannot read it: {cause}"))
            .advise("The tap must write its BATCH files where the target can read them.")
    };
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(|cause| unreadable(&cause).caused_by(cause))?.is_file() {
        return Err(unreadable(&"it is not a regular file"));
    }
    decode::unpack(BufReader::new(File::open(path).map_err(|cause| unreadable(&cause).caused_by(cause))?))
}

fn batch_record(line: &str) -> Result<Fields<'_>> {
    Fields::from_json(line).map_err(|cause| {
        Error::new(ErrorKind::Input, format!("not a record: {}", in_line(&cause)))
            .advise("Each line of a BATCH file must be one JSON object.")
    })
}

fn local_path(url: &str) -> Result<PathBuf> {
    let Some(rest) = url.strip_prefix("file://") else {
        // The rest of a URL may hold credentials.
        let place = url.split_once("://").map_or("without a scheme".into(), |(scheme, _)| format!("on {scheme}://"));
        return Err(refusal(format!("BATCH files {place} are not supported")));
    };
    let rest = rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(rest);
    // On Windows the URL of `C:\a` is `file:///C:/a`.
    let rest = rest.strip_prefix('/').filter(|path| cfg!(windows) && path.get(1..2) == Some(":")).unwrap_or(rest);
    // The SDK does not escape its URLs, so a `%` may be part of the name.
    Ok(if Path::new(rest).exists() {
        rest.into()
    } else {
        percent_decode_str(rest).decode_utf8_lossy().as_ref().into()
    })
}

fn refusal(problem: String) -> Error {
    Error::new(ErrorKind::Input, problem).advise(ADVICE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::fuzz;
    use crate::sources::protocol::NoSettings;

    const SEEDS: [&str; 3] = [
        r#"{"type":"SCHEMA","stream":"s","key_properties":["id"],"schema":{"required":["id"],"properties":{"id":{},"p":{"anyOf":[{"format":"singer.decimal"}]},"t":{"format":"date-time"},"d":{"format":"date"}}}}
{"type":"RECORD","stream":"s","record":{"id":1,"p":"19.99","t":"2026-01-02T03:04:05.678+01:00","d":"2026-01-02","o":{"a":["\u00e9"]}}}
{"type":"RECORD","stream":"s","record":{"id":1,"_sdc_deleted_at":"2026-01-01"}}
{"type":"STATE","value":{"s":[1,2]}}"#,
        r#"{"type":"SCHEMA","stream":"k","key_properties":["t","o.n"],"schema":{"properties":{"t":{"format":"date-time"}}}}
{"type":"RECORD","stream":"k","record":{"t":1767225600.5,"o":{"n":1e3}}}
{"type":"SCHEMA","stream":"k","key_properties":["t","o.n"],"schema":{"properties":{"t":{"format":"singer.decimal"}}}}
{"type":"RECORD","stream":"k","record":{"t":"-1.5e10","o":{"n":"x"}}}"#,
        r#"{"type":"SCHEMA","stream":"log","schema":{"properties":{}}}
{"type":"ACTIVATE_VERSION","stream":"log","version":7}
{"type":"record","stream":"log","record":{"a":true},"version":8}
{"type":"ACTIVATE_VERSION","stream":"log","version":8}
{"type":"METRIC","value":1}
{"type":"BATCH","stream":"log","encoding":{"format":"jsonl"},"manifest":["file:///a%20b"]}"#,
    ];

    #[test]
    fn fuzz_singer() {
        let options = SingerOptions { activates_versions: true, requires_final_state: true, validates_records: true };
        fuzz::run(&SEEDS, move |input| {
            let (mut singer, mut lines) = (Singer::new(&NoSettings, options, |_| {}), Lines::new(input));
            while let Some(Line { text, fault, .. }) = lines.next_line().unwrap() {
                match singer.interpret(&text, fault, &Warnings::default()) {
                    Ok(Instruction::Record(name, mut fields)) => {
                        let described = singer.streams.get_mut(&*name).unwrap();
                        if let Event::Change { stream, change } = described.event(&"line", &text, &mut fields) {
                            assert_eq!(change.key.is_none(), stream.key.is_empty());
                        }
                    }
                    Ok(Instruction::State(value)) => {
                        assert!(!value.contains(['\r', '\n']));
                        serde_json::from_str::<serde::de::IgnoredAny>(&value).unwrap();
                    }
                    Ok(Instruction::Activate(stream)) => assert!(stream.generation.is_some()),
                    Ok(Instruction::Batch(..) | Instruction::Bad(..) | Instruction::Nothing) | Err(_) => {}
                }
            }
        });
    }
}
