//! Reads `/v1/events` oldest first and in bounded memory, though Stripe lists it newest first. [`latest`] tells from an
//! object's last events what the object now is.

use serde::Deserialize;
use serde_json::Value as Json;

use super::client::{Client, List, OnMissing, Pager};
use super::reply::{self, Listed};
use super::ties::{self, Revision};
use crate::convert::Action;
use crate::error::{Error, ErrorKind, Result};

/// A span with more events than this is split in two.
const MAX_HELD: usize = 2000;

pub struct ListedEvent {
    pub listed: Listed,
    pub created: i64,
    /// The event's `type`, such as `invoice.paid`.
    pub kind: String,
    subject: Subject,
}

/// The object in an event.
#[derive(Deserialize)]
struct Subject {
    object: Option<String>,
    id: Option<String>,
}

/// Whole seconds, both ends included, so that a tie is never split. The newest span has no end.
#[derive(Clone, Copy)]
struct TimeRange {
    from: i64,
    to: Option<i64>,
}

/// The events of a span, oldest first.
pub struct EventWindow {
    pub events: Vec<ListedEvent>,
    /// The time up to which the list has now been read.
    pub reached: i64,
}

pub struct Backlog {
    /// Newest first.
    spans: Vec<TimeRange>,
}

impl Backlog {
    pub fn since(from: i64) -> Self {
        Self { spans: vec![TimeRange { from, to: None }] }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub async fn next(&mut self, client: &mut Client) -> Result<Option<EventWindow>> {
        'spans: while let Some(span) = self.spans.pop() {
            let end = span.to.map(|to| format!("created[lte]={to}")).unwrap_or_default();
            let list = List::new("events").with("created[gte]", span.from).with_query(&end);
            let mut pager = Pager::new(list, OnMissing::Fail(expired));
            let (mut events, mut began) = (Vec::new(), None);
            while let Some(page) = pager.next(client).await? {
                began.get_or_insert(page.as_of);
                for listed in page.items {
                    events.push(ListedEvent::parse(listed)?);
                }
                let oldest = events.iter().map(|event| event.created).min().unwrap_or(span.from);
                if page.next.is_some() && events.len() >= MAX_HELD && oldest > span.from {
                    self.spans.extend([TimeRange { from: oldest, ..span }, TimeRange { to: Some(oldest - 1), ..span }]);
                    continue 'spans;
                }
            }
            let now = began.expect("a list has at least one page");
            events.reverse();
            events.sort_by_key(|event| event.created);
            return Ok(Some(EventWindow { events, reached: span.to.map_or(now, |to| to.min(now)) }));
        }
        Ok(None)
    }
}

fn expired() -> Error {
    Error::new(ErrorKind::Unavailable, "an event expired while the list was read").advise("Run again.")
}

impl ListedEvent {
    fn parse(listed: Listed) -> Result<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            created: i64,
            #[serde(rename = "type")]
            kind: String,
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            object: Subject,
        }
        let Envelope { created, kind, data } = serde_json::from_str(listed.json.get()).map_err(|_| {
            Error::new(
                ErrorKind::Unavailable,
                format!("the event {:?} lacks `created`, `type` or `data.object`", listed.id),
            )
        })?;
        Ok(Self { listed, created, kind, subject: data.object })
    }

    /// The id of its object, if that is of the type `object`. An upcoming invoice is only a preview.
    pub fn id_of(&self, object: &str) -> Option<&str> {
        let is_wanted = self.subject.object.as_deref() == Some(object) && self.kind != "invoice.upcoming";
        self.subject.id.as_deref().filter(|_| is_wanted)
    }
}

pub struct Latest {
    pub action: Action,
    pub object: Json,
    /// Whether the events prove this state. If they do not, the object should be fetched.
    pub is_certain: bool,
}

/// `tie` holds at least one event, in the order of their listing.
pub fn latest(tie: &[&ListedEvent]) -> Result<Latest> {
    let mut revisions = Vec::new();
    let mut cancellation = None;
    for event in tie {
        let mut data = reply::parse(event.listed.json.get())?["data"].take();
        let mut object = data["object"].take();
        match ties::action(&event.kind, object["deleted"] == true) {
            Action::Patch => {
                object.as_object_mut().map(|fields| fields.shift_remove("deleted"));
                object["status"] = "canceled".into();
                cancellation = Some(Latest { action: Action::Patch, object, is_certain: false });
            }
            Action::Delete => {
                return Ok(Latest { action: Action::Delete, object, is_certain: true });
            }
            _ => revisions.push(Revision {
                object: object.to_string(),
                previous_attributes: data.get("previous_attributes").map(Json::to_string),
                is_creation: event.kind.ends_with(".created"),
            }),
        }
    }
    if let Some(cancellation) = cancellation {
        return Ok(cancellation);
    }
    let (last, is_certain) = ties::last(&revisions);
    Ok(Latest { action: Action::Upsert, object: reply::parse(&revisions[last].object)?, is_certain })
}
