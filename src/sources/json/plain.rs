//! Reads plain JSON, where each object is a whole row or is an API's reply that wraps a list of them.

use std::collections::BTreeSet;
use std::io::BufRead;

use serde_json::value::RawValue;

use super::{Documents, ParserState};
use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};
use crate::model::dates::Moment;
use crate::model::stream::{Mode, Stream};
use crate::sources::lines::Line;
use crate::sources::records::RecordSink;

/// APIs give these names to the list of records in a reply.
const LIST_NAMES: [&str; 4] = ["data", "results", "records", "value"];
/// Dates are looked for in this many records.
const SAMPLED_RECORDS: usize = 100;

pub fn read(mut documents: Documents<impl BufRead>, records: &mut RecordSink<'_>) -> Result<()> {
    let stream = records.stream(None)?;
    let mut reader = PlainReader { stream: &stream, records, count: 0, mentioned: BTreeSet::new() };
    let mut text = String::new();
    while let Some(Line { number, text: borrowed, fault }) = documents.next()? {
        borrowed.as_ref().clone_into(&mut text);
        let fields = fault.map_or_else(|| parse(&text), Err);
        let is_element = matches!(documents.position, ParserState::InArray { .. });
        let list = fields.as_ref().ok().filter(|_| !is_element).and_then(|fields| wrapped_list(&stream, fields));
        // Only `replace` may wait for the next value, since it stores nothing before the end.
        let may_be_alone = stream.mode == Mode::Replace && reader.count == 0;
        match list {
            Some((name, list, is_sure)) if is_sure || (may_be_alone && documents.is_at_end()?) => {
                reader.mention(name, "holds the records, so the fields beside it are left out");
                list.iter().try_for_each(|json| reader.send(number, json.get(), parse(json.get()).as_ref()))?;
            }
            _ => reader.send(number, &text, fields.as_ref())?,
        }
    }
    records.declare(None, Vec::new())
}

/// Returns the name and the elements of the list that an object may wrap, and whether the object itself shows that it does.
fn wrapped_list<'a>(stream: &Stream, fields: &'a Fields<'a>) -> Option<(&'a str, Vec<&'a RawValue>, bool)> {
    let mut own_fields = stream.key.iter().chain(stream.named_paths.iter().map(|(_, path)| path));
    if fields.get("id").is_some() || own_fields.any(|path| fields.at_path(path).is_some()) {
        return None;
    }
    let lists = fields.0.iter().filter_map(|(name, input)| {
        let list: Vec<&RawValue> = serde_json::from_str(input.json().filter(|json| json.starts_with('['))?).ok()?;
        let is_usual = LIST_NAMES.contains(&&**name);
        list.first().map_or(is_usual, |first| first.get().starts_with('{')).then_some((&**name, list, is_usual))
    });
    let mut lists: Vec<_> = lists.collect();
    if lists.iter().any(|(_, list, is_usual)| *is_usual && !list.is_empty()) {
        lists.retain(|(.., is_usual)| *is_usual);
    }
    let [(name, list, is_usual)] = lists.try_into().ok()?;
    Some((name, list, is_usual || fields.0.len() == 1 || !stream.key.is_empty()))
}

struct PlainReader<'a, 'sink> {
    stream: &'a Stream,
    records: &'a mut RecordSink<'sink>,
    count: usize,
    /// The fields that have had their warning.
    mentioned: BTreeSet<String>,
}

impl PlainReader<'_, '_> {
    fn send(&mut self, line: u64, text: &str, fields: Result<&Fields<'_>, &Error>) -> Result<()> {
        self.count += 1;
        let fields = match fields {
            Ok(fields) => fields,
            Err(error) => return self.records.reject(None, line, text, error.clone()),
        };
        for (name, input) in if self.count <= SAMPLED_RECORDS { &fields.0[..] } else { &[] } {
            let Stream { types, key, newer_than, .. } = self.stream;
            if input.as_str().is_some_and(|text| Moment::parse(&text).is_some())
                && !types.keys().chain(key).chain(newer_than).any(|field| field == name)
                && self.stream.columns.as_ref().is_none_or(|columns| columns.contains_key(&**name))
                && !self.records.held_kinds()?.contains_key(&**name)
            {
                self.mention(
                    name,
                    "holds dates, which JSON gives as text; `date` or `time` under `types` makes date cells",
                );
            }
        }
        self.records.send_row(line, text, fields)
    }

    fn mention(&mut self, field: &str, fact: &str) {
        if self.mentioned.insert(field.into()) {
            self.records.warnings().warn(format!("the field {field:?} {fact}"));
        }
    }
}

fn parse(json: &str) -> Result<Fields<'_>> {
    Fields::from_json(json).map_err(|cause| {
        let text = cause.to_string();
        let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
        Error::new(ErrorKind::Input, format!("not a JSON record: {problem}"))
            .advise("Each record must be a JSON object. For other input, name its `--format`.")
    })
}
