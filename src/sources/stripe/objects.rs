//! Reads Stripe's events, lists and objects from a file or a pipe, into streams that are named as the sync engine names
//! them. Every change carries a version, so order and repeats do not matter.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use jiff::Timestamp;
use serde_json::value::RawValue;

use super::STRIPE_DIALECT;
use super::ties::{self, Revision, Ties};
use crate::convert::{Action, Fields, Input};
use crate::error::{Error, ErrorKind, Result};
use crate::model::dates::Moment;
use crate::model::redaction::Redactor;
use crate::model::stream::{ACCOUNT, Mode};
use crate::sources::json::Documents;
use crate::sources::lines::Line;
use crate::sources::records::{Item, RecordSink};

/// Every Stripe object is identified by this field.
pub const KEY: &str = "id";
/// The field that is added to every object, with the time at which the object was in this state.
pub const VERSION: &str = "_updated_at";
/// An account chooses the ids of these records itself, so two accounts may choose the same.
pub const WITH_CHOSEN_IDS: [&str; 4] = ["coupons", "plans", "prices", "products"];

pub fn read(mut documents: Documents<impl BufRead>, records: &mut RecordSink<'_>) -> Result<()> {
    let mut reader = ObjectReader::default();
    let mut is_empty = true;
    while let Some(Line { number, text, fault }) = documents.next()? {
        is_empty = false;
        // The text of a record that is skipped goes to the rejects file.
        let cleaned = Redactor::of_secrets(&STRIPE_DIALECT).clean("", text.trim());
        match fault {
            Some(error) => records.reject(None, number, &text, error)?,
            None => reader.document(records, number, cleaned.as_deref().unwrap_or(text.trim()))?,
        }
    }
    if is_empty && records.chosen().is_some() {
        records.declare(None, Vec::new())?;
    }
    reader.finish(records)
}

/// A list whose latest page said `has_more`.
struct OpenList {
    line: u64,
    streams: BTreeSet<String>,
}

/// Turns the events and objects of one account into changes. `line` only says where an error is.
#[derive(Default)]
struct ObjectReader {
    livemode: Option<bool>,
    ties: Ties,
    accounts: Accounts,
    /// The lists that have more pages to come, by their `url`.
    open_lists: BTreeMap<String, OpenList>,
    /// Every stream that the input has, chosen or not.
    streams: BTreeSet<String>,
    /// The warnings that have been given.
    warned: BTreeSet<String>,
}

impl ObjectReader {
    /// Sends the change that one event makes. Give a page's events oldest first.
    fn event(&mut self, records: &mut RecordSink<'_>, line: u64, json: &str) -> Result<()> {
        self.ordered_event(records, line, json, false)
    }

    /// Sends one object. It does not say when it was read, only that this was after it was made.
    fn object(&mut self, records: &mut RecordSink<'_>, line: u64, json: &str) -> Result<()> {
        let Some((mut fields, stream)) = Fields::parse(json).and_then(with_stream) else {
            return records.reject(None, line, json, unlike("it has no `object` field that names its type"));
        };
        self.check_livemode(&fields, line)?;
        if !self.wants(records, &stream) {
            return Ok(());
        }
        self.accounts.keep_apart(records, &stream, &mut fields, line)?;
        let is_deleted = is_true(&fields, "deleted");
        let version = if is_deleted { Timestamp::now() } else { time(&fields, "created").unwrap_or_default() };
        set(&mut fields, VERSION, Input::Time(Moment::Instant(version)));
        let action = if is_deleted { Action::Delete } else { Action::Upsert };
        let item = Item { stream: Some(&stream), line, raw: json, action, fields: &fields, loses_ties: false };
        if is_deleted { records.send(item) } else { records.send_undated(item) }
    }

    fn document(&mut self, records: &mut RecordSink<'_>, line: u64, json: &str) -> Result<()> {
        let Some(fields) = Fields::parse(json) else {
            return records.reject(None, line, json, unlike("it is not a whole JSON object"));
        };
        match (text(&fields, "object").as_deref(), fields.get("error")) {
            (Some("list" | "search_result"), _) => self.page(records, line, json, &fields),
            (None, Some(_)) => Err(api_error(&fields).at(format_args!("line {line}"))),
            _ if is_event(&fields) => self.event(records, line, json),
            _ => self.object(records, line, json),
        }
    }

    fn page(&mut self, records: &mut RecordSink<'_>, line: u64, json: &str, page: &Fields<'_>) -> Result<()> {
        let data = page.get("data").and_then(|data| serde_json::from_str::<Vec<&RawValue>>(data.json()?).ok());
        let Some(data) = data else { return records.reject(None, line, json, unlike("the list has no `data` array")) };
        let first = data.first().and_then(|first| Fields::parse(first.get())).unwrap_or_default();
        let url = text(page, "url").or_else(|| text(&first, "object")).unwrap_or_default().into_owned();
        let continued = self.open_lists.remove(&url);
        let mut streams = BTreeSet::new();
        if is_event(&first) {
            // Events are listed newest first, so a later page is older than all that came before it.
            match continued {
                Some(_) => data.iter().try_for_each(|event| self.ordered_event(records, line, event.get(), true))?,
                None => data.iter().rev().try_for_each(|event| self.event(records, line, event.get()))?,
            }
            streams.clone_from(&self.streams);
        } else {
            data.iter().try_for_each(|object| self.object(records, line, object.get()))?;
            streams.extend(data.iter().filter_map(|object| Some(with_stream(Fields::parse(object.get())?)?.1)));
        }
        if data.is_empty()
            && let Some(stream) = stream_for_url(&url)
            && self.wants(records, &stream)
        {
            records.declare(Some(&stream), Vec::new())?;
            streams.insert(stream);
        }
        if is_true(page, "has_more") {
            streams.extend(continued.into_iter().flat_map(|list| list.streams));
            self.open_lists.insert(url, OpenList { line, streams });
        }
        Ok(())
    }

    fn ordered_event(&mut self, records: &mut RecordSink<'_>, line: u64, raw: &str, is_older: bool) -> Result<()> {
        let event = match ParsedEvent::parse(raw) {
            Ok(event) => event,
            Err(error) => return records.reject(None, line, raw, error),
        };
        self.check_livemode(&event.envelope, line)?;
        let ParsedEvent { kind, created, stream, .. } = &event;
        let Some(id) = text(&event.object, KEY).filter(|_| kind != "invoice.upcoming") else {
            if is_chosen(records, stream) {
                self.warn_once(records, format!("{kind:?} events are skipped, since their object has no lasting id"));
            }
            return Ok(());
        };
        if !self.wants(records, stream) {
            return Ok(());
        }
        records.mark_as_feed(stream);
        let mut fields = event.object.clone();
        let mut loses_ties = false;
        let account = event.envelope.get("account").filter(|account| account.as_str().is_some());
        let action = ties::action(kind, is_true(&fields, "deleted"));
        if action == Action::Patch {
            fields.0.retain(|(name, _)| name != "deleted");
            set(&mut fields, "status", Input::Json("\"canceled\""));
        } else if action == Action::Upsert {
            let owner = account.and_then(Input::as_str).map(Cow::into_owned);
            let tie = (stream.clone(), owner, id.into_owned(), created.as_second());
            let last = self.ties.settle(tie, event.revision.clone(), is_older);
            (fields, loses_ties) = (Fields::parse(&last.object).unwrap_or(fields), last.is_creation);
        }
        account.into_iter().for_each(|account| set(&mut fields, ACCOUNT, account.clone()));
        self.accounts.keep_apart(records, stream, &mut fields, line)?;
        set(&mut fields, VERSION, Input::Time(Moment::Instant(*created)));
        records.send(Item { stream: Some(stream), line, raw, action, fields: &fields, loses_ties })
    }

    fn finish(mut self, records: &mut RecordSink<'_>) -> Result<()> {
        for OpenList { line, streams } in std::mem::take(&mut self.open_lists).into_values() {
            for stream in streams {
                if !is_chosen(records, &stream) {
                    continue;
                }
                let problem = format!("line {line}: the last page of {stream:?} says `has_more`, so some are missing");
                if needs_all_records(records, &stream)? {
                    return Err(Error::new(ErrorKind::Input, problem)
                        .advise("No row was removed for being absent. Send every page, or use `--mode full_cdc`."));
                }
                self.warn_once(records, problem);
            }
        }
        if let Some(chosen) = records.chosen().filter(|name| !self.streams.is_empty() && !self.streams.contains(*name))
        {
            records
                .warnings()
                .warn(format!("the input has nothing for the stream {chosen:?}, only for {:?}", self.streams));
        }
        Ok(())
    }

    fn wants(&mut self, records: &RecordSink<'_>, stream: &str) -> bool {
        if !self.streams.contains(stream) {
            self.streams.insert(stream.into());
        }
        is_chosen(records, stream)
    }

    fn check_livemode(&mut self, fields: &Fields<'_>, line: u64) -> Result<()> {
        let Some(is_live) = fields.get("livemode").and_then(|flag| flag.json()?.parse().ok()) else { return Ok(()) };
        if *self.livemode.get_or_insert(is_live) == is_live {
            return Ok(());
        }
        let problem = format!("line {line}: the input mixes live and test data (`livemode` turns {is_live} here)");
        Err(Error::new(ErrorKind::Input, problem).advise("Send live data and test data to different spreadsheets."))
    }

    fn warn_once(&mut self, records: &RecordSink<'_>, warning: String) {
        if !self.warned.contains(&warning) {
            records.warnings().warn(&warning);
            self.warned.insert(warning);
        }
    }
}

/// The account of each record with a chosen id, by its stream and its id.
#[derive(Default)]
struct Accounts(BTreeMap<String, BTreeMap<String, Option<String>>>);

impl Accounts {
    /// Makes the account a part of the key where ids are chosen, if the stream's first record has one and its tab is
    /// new. Where the key stays the id alone, it refuses two accounts' records with one id.
    fn keep_apart(
        &mut self,
        records: &mut RecordSink<'_>,
        name: &str,
        fields: &mut Fields<'_>,
        line: u64,
    ) -> Result<()> {
        if !WITH_CHOSEN_IDS.contains(&name) {
            return Ok(());
        }
        let (stream, both) = (records.stream(Some(name))?, vec![KEY.to_owned(), ACCOUNT.to_owned()]);
        let account = text(fields, ACCOUNT).map(Cow::into_owned);
        let is_first = !self.0.contains_key(name);
        let owners = self.0.entry(name.into()).or_default();
        if is_first && stream.key == [KEY] && records.held_key(&stream).map_or(account.is_some(), |held| held == both) {
            records.set_key(name, both.clone())?;
        }
        if records.stream(Some(name))?.key == both {
            fields.0.extend(account.is_none().then(|| (ACCOUNT.into(), Input::Json("null"))));
            return Ok(());
        }
        let id = text(fields, KEY).unwrap_or_default().into_owned();
        if stream.key != [KEY] || *owners.entry(id).or_insert_with(|| account.clone()) == account {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Input,
            format!("line {line}: two accounts have a record of {name:?} with the same id"),
        )
        .shareable()
        .advise("Point `tab` at a new tab, with the key `id,_account_id`."))
    }
}

struct ParsedEvent<'a> {
    envelope: Fields<'a>,
    kind: Cow<'a, str>,
    created: Timestamp,
    stream: String,
    object: Fields<'a>,
    revision: Revision,
}

impl<'a> ParsedEvent<'a> {
    fn parse(json: &'a str) -> Result<Self> {
        let envelope = Fields::parse(json).ok_or_else(|| unlike("it is not a whole JSON object"))?;
        if text(&envelope, "object").as_deref() == Some("v2.core.event") {
            return Err(Error::new(ErrorKind::Record, "a thin event names its object but does not hold it")
                .advise("Give the event destination the snapshot payload style."));
        }
        let kind = text(&envelope, "type").ok_or_else(|| unlike("the event has no `type`"))?;
        let created =
            time(&envelope, "created").ok_or_else(|| unlike("the event's `created` is not a time in Unix seconds"))?;
        let data = envelope.get("data").and_then(|data| Fields::parse(data.json()?)).unwrap_or_default();
        let member = |name| data.get(name).and_then(Input::json);
        let json = member("object").unwrap_or_default();
        let (object, stream) = Fields::parse(json)
            .and_then(with_stream)
            .ok_or_else(|| unlike("the event has no `data.object` that names its type"))?;
        let revision = Revision {
            object: json.into(),
            previous_attributes: member("previous_attributes").map(Into::into),
            is_creation: kind.ends_with(".created"),
        };
        Ok(Self { envelope, kind, created, stream, object, revision })
    }
}

fn is_event(fields: &Fields<'_>) -> bool {
    match text(fields, "object") {
        Some(object) => matches!(&*object, "event" | "v2.core.event"),
        None => fields.get("type").is_some() && fields.get("data").is_some(),
    }
}

fn with_stream(object: Fields<'_>) -> Option<(Fields<'_>, String)> {
    let stream = stream_for_object(&text(&object, "object").filter(|name| !name.is_empty())?);
    Some((object, stream))
}

fn is_chosen(records: &RecordSink<'_>, stream: &str) -> bool {
    records.chosen().is_none_or(|chosen| chosen == stream)
}

fn needs_all_records(records: &mut RecordSink<'_>, stream: &str) -> Result<bool> {
    Ok(matches!(records.stream(Some(stream))?.mode, Mode::Mirror | Mode::Replace))
}

fn text<'a>(fields: &Fields<'a>, name: &str) -> Option<Cow<'a, str>> {
    fields.get(name)?.as_str()
}

fn time(fields: &Fields<'_>, name: &str) -> Option<Timestamp> {
    Timestamp::from_second(fields.get(name)?.json()?.parse().ok()?).ok()
}

fn is_true(fields: &Fields<'_>, name: &str) -> bool {
    fields.get(name).and_then(Input::json) == Some("true")
}

fn set<'a>(fields: &mut Fields<'a>, name: &'static str, value: Input<'a>) {
    fields.0.retain(|(field, _)| field != name);
    fields.0.push((name.into(), value));
}

fn unlike(why: &str) -> Error {
    Error::new(ErrorKind::Record, format!("not a Stripe event, list or object: {why}"))
        .advise("Send the bodies as Stripe gave them, or name another `--format`.")
}

/// Describes an error from Stripe's API without its `message`, which can quote the API key.
fn api_error(body: &Fields<'_>) -> Error {
    let said = ["error.type", "error.code"].map(|path| body.at_path(path).and_then(|part| part.as_str()));
    let said: Vec<_> = said.into_iter().flatten().collect();
    Error::new(ErrorKind::Input, format!("this is an error from Stripe's API, not data: {:?}", said.join(", ")))
        .advise("Read its `message`, mend the request and fetch again.")
}

const RENAMED: [(&str, &str); 4] = [
    ("radar_early_fraud_warning", "early_fraud_warnings"),
    ("entitlements_active_entitlement", "active_entitlements"),
    ("entitlements_feature", "features"),
    ("item", "checkout_session_line_items"),
];

/// The stream for an `object` field, such as `checkout.session`.
fn stream_for_object(object: &str) -> String {
    let name = object.replace('.', "_");
    match RENAMED.iter().find(|(object, _)| *object == name) {
        Some((_, stream)) => (*stream).into(),
        None if name.ends_with('s') => name,
        None => name + "s",
    }
}

/// The stream that a list's `url` covers. A list of events, or of one parent's children, covers none.
fn stream_for_url(url: &str) -> Option<String> {
    let path = url.split('?').next()?.strip_prefix("/v1/")?;
    let path = path.strip_suffix("/search").unwrap_or(path);
    if path == "events" || path.matches('/').count() > 1 {
        return None;
    }
    let singular = match path.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => path.strip_suffix('s')?.into(),
    };
    Some(stream_for_object(&singular.replace('/', ".")))
}
