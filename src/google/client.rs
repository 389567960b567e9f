//! Delivers calls to the Sheets API. Every attempt is charged to a budget, and a call that may have
//! changed something is never sent again from here.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::auth::{Auth, GoogleCredentials, QUOTA_PROJECT_HEADER};
use super::diagnose::{Action, Failure};
use crate::error::{Error, ErrorKind, Result};
use crate::net::http::{self, Transport};
use crate::net::limiter::Limiter;
use crate::net::retry::{self, Backoff, RetryBudget, TransientError};

const SERVICE: &str = "the Sheets API";
/// Google stops work on a request after 180 s.
const DEADLINE: Duration = Duration::from_secs(190);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Debug)]
pub struct Connection {
    /// An origin, with no path.
    pub api_url: String,
    pub token_url: Option<String>,
    pub credentials: GoogleCredentials,
    /// The Cloud project that calls count against, if not that of the credentials.
    pub quota_project: Option<HeaderValue>,
    pub reads_per_minute: u32,
    pub writes_per_minute: u32,
}

#[cfg(test)]
impl Connection {
    /// For a transport that leads to the emulator.
    pub fn emulated(calls_per_minute: u32) -> Self {
        Self {
            api_url: "http://127.0.0.1".into(),
            token_url: None,
            credentials: GoogleCredentials::AccessToken(crate::net::secret::Secret::new("emulator")),
            quota_project: None,
            reads_per_minute: calls_per_minute,
            writes_per_minute: calls_per_minute,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub spreadsheet: String,
    /// What follows the id in the path, such as `:batchUpdate`.
    pub suffix: &'static str,
    /// The reply's field mask.
    pub fields: Option<String>,
    /// JSON to POST. Without it the call is a GET.
    pub body: Option<Bytes>,
}

#[derive(Debug)]
pub enum Written {
    Applied(Bytes),
    /// Nothing was applied, and the same request would be refused again.
    Refused(Error),
    /// Nothing was applied, and it is worth trying again.
    NotApplied(Error),
    /// The write may have been applied, or may be yet.
    Unknown {
        error: Error,
        is_internal_error: bool,
    },
}

/// The index of the sub-request that a refused batch names. The text after it may be localised.
pub fn refused_request(error: &Error) -> Option<usize> {
    error.message.strip_prefix("Invalid requests[")?.split_once(']')?.0.parse().ok()
}

pub struct Client {
    api_url: String,
    transport: Arc<dyn Transport>,
    auth: Auth,
    quota_project: Option<HeaderValue>,
    reads: Limiter,
    writes: Limiter,
    calls_per_minute: u32,
    /// Grows while writes are throttled. Every other back-off is forked from it.
    backoff: Mutex<Backoff>,
    ever_answered: AtomicBool,
    is_failing: AtomicBool,
    last_call_millis: AtomicU64,
    /// The time since the Unix epoch at one instant, to place Google's quota windows on tokio's clock.
    anchor: (Duration, Instant),
}

impl Client {
    pub fn new(connection: Connection, transport: Arc<dyn Transport>) -> Self {
        Self {
            api_url: connection.api_url.trim_end_matches('/').to_owned(),
            auth: Auth::new(connection.credentials, connection.token_url, transport.clone()),
            quota_project: connection.quota_project,
            transport,
            reads: Limiter::per_minute(connection.reads_per_minute),
            writes: Limiter::per_minute(connection.writes_per_minute),
            calls_per_minute: connection.reads_per_minute.min(connection.writes_per_minute),
            backoff: Mutex::default(),
            ever_answered: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
            last_call_millis: AtomicU64::new(0),
            anchor: (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now()),
        }
    }

    pub fn api_url(&self) -> &str {
        &self.api_url
    }

    pub fn credentials(&self) -> &GoogleCredentials {
        &self.auth.credentials
    }

    /// Whether the last attempt was denied access or got no proper answer, so that another would only be a wait.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    /// How long the last answered attempt took, without the waits for the budget and between retries.
    pub fn last_call_time(&self) -> Duration {
        Duration::from_millis(self.last_call_millis.load(Ordering::Relaxed))
    }

    /// Tells the client the time since the Unix epoch, which a paused clock does not keep.
    #[cfg(test)]
    pub fn with_time(self, now: Duration) -> Self {
        Self { anchor: (now, Instant::now()), ..self }
    }

    /// Sends a call that changes nothing, and repeats it through setbacks for a bounded time.
    pub async fn read(&self, call: &Call) -> Result<Bytes> {
        let mut patience = RetryBudget::new(SERVICE, self.backoff().fork());
        loop {
            match self.attempt(call, Action::Read(&call.spreadsheet), None).await? {
                Ok(reply) => return Ok(reply),
                Err(setback) => patience.wait_or_give_up(setback, self.ever_answered.load(Ordering::Relaxed)).await?,
            }
        }
    }

    /// Makes at most one attempt that can take effect, and starts none after `not_after`.
    pub async fn write(&self, call: &Call, not_after: Instant) -> Result<Written> {
        let outcome = self.attempt(call, Action::Write(&call.spreadsheet), Some(not_after)).await;
        if let Ok(Err(throttled @ TransientError::Throttled { .. })) = &outcome {
            let wait = self.backoff().after(throttled);
            retry::pause(SERVICE, throttled, wait).await;
        } else {
            self.backoff().reset();
        }
        match outcome {
            Ok(Ok(reply)) => Ok(Written::Applied(reply)),
            Ok(Err(unsure @ (TransientError::OutcomeUnknown(_) | TransientError::InternalError(_)))) => {
                let is_internal_error = matches!(unsure, TransientError::InternalError(_));
                Ok(Written::Unknown { error: unsure.into_error(SERVICE), is_internal_error })
            }
            Ok(Err(setback)) => Ok(Written::NotApplied(setback.into_error(SERVICE))),
            Err(error) if error.kind == ErrorKind::Rejected => Ok(Written::Refused(error)),
            Err(error) => Err(error),
        }
    }

    /// When the budgets next allow both a read and a write.
    pub fn ready_at(&self) -> Instant {
        self.reads.ready_at().max(self.writes.ready_at())
    }

    /// As `ready_at`, for two reads and a write.
    pub fn ready_for_two_reads_at(&self) -> Instant {
        self.reads.ready_for_two_at().max(self.writes.ready_at())
    }

    /// The smaller of the two budgets.
    pub fn calls_per_minute(&self) -> u32 {
        self.calls_per_minute
    }

    /// Makes a spreadsheet and returns its id. Google names its one tab, unless `tab` does.
    pub async fn create(&self, title: &str, tab: Option<&str>) -> Result<String> {
        let sheets = Vec::from_iter(tab.map(|tab| json!({"properties": {"title": tab}})));
        let body = Some(json!({"properties": {"title": title}, "sheets": sheets}).to_string().into());
        let call = Call { spreadsheet: String::new(), suffix: "", fields: Some("spreadsheetId".into()), body };
        let unknown = |why: &str| {
            Error::new(ErrorKind::Unavailable, format!("spreadsheet {title:?} may or may not have been created: {why}"))
                .advise("Look for it in Google Drive. If it is there, set `spreadsheet_id`; if not, try again.")
        };
        let mut patience = RetryBudget::new(SERVICE, self.backoff().fork());
        loop {
            match self.attempt(&call, Action::Create, None).await? {
                Ok(reply) => {
                    let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
                    return reply["spreadsheetId"]
                        .as_str()
                        .map(Into::into)
                        .ok_or_else(|| unknown("the reply had no id"));
                }
                Err(TransientError::OutcomeUnknown(why) | TransientError::InternalError(why)) => {
                    return Err(unknown(&why));
                }
                Err(setback) => patience.wait_or_give_up(setback, self.ever_answered.load(Ordering::Relaxed)).await?,
            }
        }
    }

    /// Sends once, and once more with a new token after a 401. The outer error is final; the inner one may pass.
    async fn attempt(
        &self,
        call: &Call,
        action: Action<'_>,
        not_after: Option<Instant>,
    ) -> Result<Result<Bytes, TransientError>> {
        let uri = self.uri(call, action)?;
        let budget = if matches!(action, Action::Read(_)) { &self.reads } else { &self.writes };
        let mut renewed = false;
        self.is_failing.store(true, Ordering::Relaxed);
        loop {
            // The token comes first, so that a slow renewal cannot bunch up turns already spent.
            let bearer = self.auth.bearer().await?;
            if !budget.spend(not_after).await {
                return Ok(Err(TransientError::Unreachable(
                    "the write waited too long for its turn, and was not sent".into(),
                )));
            }
            let sent_at = Instant::now();
            let (head, body) = match self.transport.send(self.request(call, &uri, &bearer), DEADLINE).await {
                Ok(response) => response.into_parts(),
                Err(error) => return Ok(Err(error.into())),
            };
            self.ever_answered.store(true, Ordering::Relaxed);
            let is_served = head.status.is_success() || head.status == StatusCode::BAD_REQUEST;
            self.is_failing.store(!is_served, Ordering::Relaxed);
            self.last_call_millis.store(sent_at.elapsed().as_millis() as u64, Ordering::Relaxed);
            if head.status.is_success() {
                // Every reply is an object. This catches a proxy's page, or a cut that the framing did not show.
                let is_whole = matches!(body.trim_ascii(), [b'{', .., b'}']);
                return Ok(if is_whole {
                    Ok(body)
                } else {
                    Err(TransientError::OutcomeUnknown("the reply was not whole JSON".into()))
                });
            }
            if head.status == StatusCode::UNAUTHORIZED && !renewed && self.auth.discard(&bearer).await {
                renewed = true;
                continue;
            }
            let failure = Failure::new(head.status, &body);
            let setback = failure.setback(self.anchor.0 + self.anchor.1.elapsed());
            return setback.map(Err).ok_or_else(|| failure.explain(action, &self.auth.credentials));
        }
    }

    fn uri(&self, call: &Call, action: Action) -> Result<Uri> {
        let id = match action {
            Action::Read(id) | Action::Write(id) => format!("/{}", utf8_percent_encode(id, ESCAPED)),
            Action::Create => String::new(),
        };
        let fields = call.fields.as_ref().map(|mask| format!("&fields={}", utf8_percent_encode(mask, ESCAPED)));
        let (origin, suffix, fields) = (&self.api_url, call.suffix, fields.unwrap_or_default());
        http::private_uri(&format!("{origin}/v4/spreadsheets{id}{suffix}?prettyPrint=false{fields}"))
            .map_err(|error| error.at("`api_url`"))
    }

    fn request(&self, call: &Call, uri: &Uri, bearer: &HeaderValue) -> Request<Bytes> {
        let mut head = match call.body {
            Some(_) => Request::post(uri).header(CONTENT_TYPE, "application/json"),
            None => Request::get(uri),
        };
        if let Some(project) = &self.quota_project {
            head = head.header(QUOTA_PROJECT_HEADER, project);
        }
        head.header(AUTHORIZATION, bearer)
            .body(call.body.clone().unwrap_or_default())
            .expect("every part is already parsed")
    }

    fn backoff(&self) -> MutexGuard<'_, Backoff> {
        self.backoff.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests;
