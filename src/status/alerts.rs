//! The two calls that tell people how a sync is doing. Neither can fail a sync, and no message shows their URLs.

use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Builder;
use serde_json::json;
use tokio::time::Instant;

use crate::error::Warnings;
use crate::model::edit::EditTally;
use crate::net::http::{Https, Transport, Uncompressed};
use crate::net::secret::Secret;

const DEADLINE: Duration = Duration::from_secs(5);
const HEARTBEAT_GAP: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Alerts {
    notify_url: Option<Secret>,
    heartbeat_url: Option<Secret>,
    last_heartbeat: Option<Instant>,
}

pub struct Notice<'a> {
    /// The stream is unknown if a run fails before its input has named a stream.
    pub stream: Option<&'a str>,
    /// Why the stream fails, or `None` if it has recovered.
    pub error: Option<&'a str>,
    pub edits: EditTally,
    pub spreadsheet_url: &'a str,
}

impl Alerts {
    pub fn new(notify_url: Option<Secret>, heartbeat_url: Option<Secret>) -> Self {
        Self { notify_url, heartbeat_url, last_heartbeat: None }
    }

    pub fn can_notify(&self) -> bool {
        self.notify_url.is_some()
    }

    /// Returns whether the notice was delivered.
    pub async fn notify(&self, notice: &Notice<'_>, warnings: &Warnings) -> bool {
        let Some(url) = &self.notify_url else { return false };
        let head = Request::post(url.expose()).header(CONTENT_TYPE, "application/json").extension(Uncompressed);
        deliver("notify_url", head, notice.body().into(), warnings).await
    }

    pub async fn heartbeat(&mut self, warnings: &Warnings) {
        let Some(url) = &self.heartbeat_url else { return };
        if self.last_heartbeat.is_none_or(|last| last.elapsed() >= HEARTBEAT_GAP) {
            self.last_heartbeat = Some(Instant::now());
            deliver("heartbeat_url", Request::get(url.expose()), Bytes::new(), warnings).await;
        }
    }
}

impl Notice<'_> {
    fn body(&self) -> String {
        let what = self.stream.map_or_else(|| "the sync".into(), |stream| format!("stream {stream:?}"));
        let (state, news) = match self.error {
            Some(error) => ("failed", format!("is failing: {error}")),
            None => ("ok", "has recovered".into()),
        };
        // Slack reads these three as markup, by which a record's text could mention a whole channel.
        let text = format!("{what} {news}").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let edits = if self.edits.is_zero() { String::new() } else { format!("\nSo far: {}", self.edits) };
        let text = format!("sheetsync: {text}{edits}\n{}", self.spreadsheet_url);
        let mut body = json!({"state": state, "stream": self.stream, "text": text});
        if !self.edits.is_zero() {
            body["edits"] = json!(self.edits);
        }
        body.to_string()
    }
}

async fn deliver(key: &str, head: Builder, body: Bytes, warnings: &Warnings) -> bool {
    let request = head.body(body).expect("the config has checked the URL");
    let why = match Https::new().send(request, DEADLINE).await {
        Ok(reply) if reply.status().is_success() => return true,
        Ok(reply) => format!("it answered HTTP {}", reply.status().as_u16()),
        Err(cause) => cause.to_string(),
    };
    warnings.warn(format!("`{key}` was not reached: {why}"));
    false
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use pretty_assertions::assert_eq;

    use super::*;

    #[tokio::test]
    async fn heartbeats_are_a_minute_apart() {
        let beats = Arc::new(AtomicUsize::new(0));
        let counted = beats.clone();
        let url = crate::net::http::tests::serve(move |_| {
            counted.fetch_add(1, Ordering::Relaxed);
            Default::default()
        });
        let mut alerts = Alerts::new(None, Some(Secret::new(url.await)));
        for (seconds, expected) in [(0, 1), (0, 1), (60, 2), (1, 2)] {
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(seconds)).await;
            tokio::time::resume();
            alerts.heartbeat(&Warnings::default()).await;
            assert_eq!(beats.load(Ordering::Relaxed), expected);
        }
    }

    #[test]
    fn a_records_text_is_no_markup() {
        let notice = Notice {
            stream: Some("t"),
            error: Some("key <!channel> & co"),
            edits: EditTally::default(),
            spreadsheet_url: "URL",
        };
        let text = r#"sheetsync: stream \"t\" is failing: key &lt;!channel&gt; &amp; co\nURL"#;
        assert_eq!(notice.body(), format!(r#"{{"state":"failed","stream":"t","text":"{text}"}}"#));
    }
}
