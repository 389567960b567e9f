//! Passes the records that a [`Reader`](super::Reader) has fetched to the run's writer.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value as Json;

use super::objects::{KEY, VERSION};
use crate::convert::{Action, Fields, Input};
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Intent;
use crate::model::cell::Value;
use crate::model::dates::Moment;
use crate::model::event::Event;
use crate::model::key::Key;
use crate::model::redaction::Redactor;
use crate::model::stream::Stream;
use crate::pipeline::Writer;

pub struct Outbox<'a>(pub &'a Writer);

impl Outbox<'_> {
    /// Sends a record as it was at `version`, in Unix seconds.
    pub(super) async fn record(&self, stream: &Arc<Stream>, action: Action, record: &Json, version: i64) -> Result<()> {
        let json = record.to_string();
        // The text goes to the rejects file if the record is skipped.
        let json = stream.dialect.and_then(|dialect| Redactor::of_secrets(dialect).clean("", &json)).unwrap_or(json);
        let id = record[KEY].as_str().unwrap_or("a record");
        let version = Timestamp::from_second(version)
            .map_err(|_| Error::new(ErrorKind::Unavailable, "the time of its change is out of range").at(id))?;
        let mut fields = Fields::parse(&json).unwrap_or_default();
        fields.0.push((VERSION.into(), Input::Time(Moment::Instant(version))));
        self.0.send_record(stream, id, &json, action, &fields).await
    }

    /// The first parts of the keys in the stream's tab that its load has not sent, but for rows that show that they were
    /// made before the Unix time `start`.
    pub(super) async fn unsent_ids(&self, stream: &Arc<Stream>, start: Option<i64>) -> Result<BTreeSet<String>> {
        let mut session = self.0.sheet().session().await;
        let is_unsent = |key: Key<&str>| !self.0.has_sent(stream, &key.owned());
        if session.known().own_tab(stream).is_none() || session.store().mapped_keys(stream, is_unsent).await?.is_empty()
        {
            return Ok(BTreeSet::new());
        }
        let records = session.store().records(stream, &["created"]).await?;
        let start = start
            .and_then(|start| Timestamp::from_second(start).ok())
            .map(|start| Moment::Instant(start).serial(&stream.zone));
        let is_old = |row| match records.column_of("created").map(|column| records.cell(row, column)) {
            Some(Value::Number(created)) => start.is_some_and(|start| *created < start),
            _ => false,
        };
        let keys = records.rows.iter().filter(|&&row| !is_old(row)).filter_map(|&row| records.key(row));
        Ok(keys
            .filter(|key| is_unsent(key.borrowed()))
            .filter_map(|key| Some(key.parts().next()?.to_string()))
            .collect())
    }

    pub(super) async fn cursor(&self, stream: &Arc<Stream>, cursor: Json) -> Result<()> {
        self.0.ready().await.accept(Event::Cursor { stream, cursor })
    }

    /// A conversion replaces every row, so the mass-delete rule holds for it as it does for a mirror.
    pub(super) async fn complete(&self, stream: &Arc<Stream>, intent: Intent) -> Result<()> {
        self.0.ready().await.accept(match intent {
            Intent::Replace => Event::PresumedComplete { stream },
            _ => Event::Complete { stream, may_be_empty: true },
        })
    }
}
