//! The client of Stripe's API, with its credentials and its pager. Only `update.rs` makes it send anything but GET.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Request, StatusCode};
use serde_json::Value as Json;
use tokio::time::Instant;

use super::cursor::Owner;
use super::reply::{self, ListPage, Reply};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::net::http::{Https, Transport, TransportError, Uncompressed};
use crate::net::limiter::Limiter;
use crate::net::retry::{Backoff, RetryBudget, TransientError};
use crate::net::secret::Secret;

/// The gap between requests allows 20 requests a second. Stripe allows 25 in a sandbox, and 25 on one endpoint.
const GAP: Duration = Duration::from_millis(50);
const DEADLINE: Duration = Duration::from_secs(80);
const MAX_RESTARTS: usize = 5;
const RETRY_ADVICE: &str = "Check the network, and `stripe_url` if you set it. The next run carries on from here.";

/// The account that a key reads, and a client for it.
pub struct Account {
    pub(super) client: Client,
    pub(super) owner: Owner,
}

impl Account {
    pub async fn identify(credentials: StripeCredentials, warnings: &Warnings) -> Result<Self> {
        let chosen = credentials.account.as_ref().and_then(|path| path.rsplit('/').next()).map(str::to_owned);
        let livemode = credentials.is_live();
        let mut client = Client::new(credentials);
        let reply = client.get("account").await?;
        let own = match reply.status {
            StatusCode::OK => reply.text("/id"),
            // A restricted key may not read its account, but the refusal names it.
            StatusCode::UNAUTHORIZED if reply.permission().is_some() => reply.account(),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND if !reply.is_for_wrong_account() => reply.account(),
            _ => return Err(reply.refusal("account")),
        };
        let account = chosen.or(own);
        if account.is_none() {
            warnings.warn("Stripe did not say whose key this is, so another account's tabs would not be noticed");
        }
        Ok(Self { client, owner: Owner { account, livemode } })
    }

    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    /// Fails, naming the permission, unless the key can read the list at `path`.
    pub async fn check_access(&mut self, path: &str) -> Result<()> {
        self.client.newest(path).await.map(drop)
    }
}

/// One of Stripe's lists.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct List {
    pub path: String,
    query: Vec<(String, String)>,
}

impl List {
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), query: Vec::new() }
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push((name.into(), value.to_string()));
        self
    }

    /// Adds parameters that are written as in a URL.
    #[must_use]
    pub fn with_query(mut self, query: &str) -> Self {
        self.query.extend(form_urlencoded::parse(query.as_bytes()).into_owned());
        self
    }
}

/// What a [`Pager`] does when Stripe answers `resource_missing`, as it does if the last record of the page before, or
/// the list's parent, has been deleted.
#[derive(Clone, Copy)]
pub enum OnMissing {
    /// Begin the list again. The list has no parent, so a missing first page is a refusal.
    Restart,
    /// Begin the list again. If its parent is gone, the list is empty.
    RestartOrEmpty,
    /// End the listing early.
    Stop,
    Fail(fn() -> Error),
}

/// Walks through the pages of one list.
pub struct Pager {
    list: List,
    /// The id of the record that the next page follows.
    after: Option<String>,
    on_missing: OnMissing,
    restarts: usize,
    is_done: bool,
}

impl Pager {
    pub fn new(list: List, on_missing: OnMissing) -> Self {
        Self { list, after: None, on_missing, restarts: 0, is_done: false }
    }

    #[must_use]
    pub fn starting_after(self, after: Option<String>) -> Self {
        Self { after, ..self }
    }

    /// The list and the `starting_after` of the next page, or `None` after the last page.
    pub fn position(&self) -> Option<(List, Option<String>)> {
        (!self.is_done).then(|| (self.list.clone(), self.after.clone()))
    }

    /// Fetches the next page. Returns `None` after the last.
    pub async fn next(&mut self, client: &mut Client) -> Result<Option<ListPage>> {
        if self.is_done {
            return Ok(None);
        }
        let page = loop {
            if let Some(page) = client.page(&self.list, self.after.as_deref()).await? {
                break page;
            }
            match self.on_missing {
                OnMissing::Restart | OnMissing::RestartOrEmpty if self.after.is_some() => self.restart()?,
                OnMissing::Restart => {
                    let problem = format!("Stripe refused GET /v1/{}: resource_missing", self.list.path);
                    return Err(Error::new(ErrorKind::Access, problem)
                        .advise("The request's log in Stripe's Dashboard has the full message."));
                }
                OnMissing::RestartOrEmpty | OnMissing::Stop => {
                    break ListPage {
                        items: Vec::new(),
                        next: None,
                        is_first: self.after.is_none(),
                        as_of: client.now(),
                    };
                }
                OnMissing::Fail(error) => return Err(error()),
            }
        };
        self.move_past(&page);
        Ok(Some(page))
    }

    /// Moves on from the page at [`Self::position`], which the caller may have fetched earlier.
    pub fn move_past(&mut self, page: &ListPage) {
        self.after.clone_from(&page.next);
        self.is_done = page.next.is_none();
    }

    fn restart(&mut self) -> Result<()> {
        self.after = None;
        self.restarts += 1;
        if self.restarts > MAX_RESTARTS {
            let problem = "records keep being deleted under the listing";
            return Err(Error::new(ErrorKind::Unavailable, problem).advise("Try again later."));
        }
        Ok(())
    }
}

pub struct Client {
    credentials: StripeCredentials,
    transport: Arc<dyn Transport>,
    limiter: Limiter,
    /// The latest time that a reply has shown on Stripe's clock, or `None` until Stripe has answered.
    as_of: Option<i64>,
}

impl Client {
    pub fn new(credentials: StripeCredentials) -> Self {
        Self { credentials, transport: Arc::new(Https::new()), limiter: Limiter::with_gap(GAP), as_of: None }
    }

    /// A second on Stripe's clock that began before the last reply was read. Any change that the reply lacks has a later
    /// event. The value never goes back, so a later read of a record never loses to an earlier one.
    pub fn now(&self) -> i64 {
        self.as_of.unwrap_or_default()
    }

    /// Fetches one page. Returns `None` if the record `after`, or the parent whose list this is, is gone.
    async fn page(&mut self, list: &List, after: Option<&str>) -> Result<Option<ListPage>> {
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("limit", "100")
            .extend_pairs(&list.query)
            .extend_pairs(after.map(|id| ("starting_after", id)))
            .finish();
        let reply = self.get(&format!("{}?{query}", list.path)).await?;
        if reply.is_missing() { Ok(None) } else { reply.page(&list.path, after, self.now()).map(Some) }
    }

    /// Fetches the first record of a list, if it has any.
    pub async fn newest(&mut self, path: &str) -> Result<Option<Json>> {
        let page = self.get(&format!("{path}?limit=1")).await?.page(path, None, self.now())?;
        page.items.first().map(|item| reply::parse(item.json.get())).transpose()
    }

    /// Fetches one object. Returns `None` if Stripe has no such object.
    pub async fn object(&mut self, path_and_query: &str) -> Result<Option<Json>> {
        let reply = self.get(path_and_query).await?;
        match reply.status {
            StatusCode::OK => reply::parse(&String::from_utf8_lossy(&reply.body)).map(Some),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(reply.refusal(path_and_query.split('?').next().unwrap_or_default())),
        }
    }

    async fn get(&mut self, path: &str) -> Result<Reply> {
        self.send(self.request(path)?).await
    }

    /// The idempotency key makes it safe to send the form again.
    pub(super) async fn post(&mut self, path: &str, form: String, idempotency_key: &str) -> Result<Reply> {
        let mut request = self.request(path)?.map(|_| form.into());
        *request.method_mut() = Method::POST;
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        headers.insert("idempotency-key", idempotency_key.parse().expect("the key is plain text"));
        request.extensions_mut().insert(Uncompressed);
        self.send(request).await
    }

    /// Retries a request after a broken connection, or a reply that asks for that.
    async fn send(&mut self, request: Request<Bytes>) -> Result<Reply> {
        let mut budget = RetryBudget::new("Stripe's API", Backoff::new()).advising(RETRY_ADVICE);
        loop {
            self.limiter.spend(None).await;
            let sent = Instant::now();
            let setback = match self.transport.send(request.clone(), DEADLINE).await {
                Ok(response) => {
                    let reply = Reply::new(response, sent.elapsed());
                    self.as_of = self.as_of.max(Some(reply.as_of));
                    if !reply.should_retry {
                        return Ok(reply);
                    }
                    TransientError::OutcomeUnknown(reply.status.to_string())
                }
                // Every request may be repeated, so one whose reply is lost counts as one that was not sent.
                Err(TransportError::Lost(why)) => TransientError::Unreachable(why),
                Err(cause) => cause.into(),
            };
            budget.wait_or_give_up(setback, self.as_of.is_some()).await?;
        }
    }

    fn request(&self, path: &str) -> Result<Request<Bytes>> {
        let unusable = || {
            Error::new(ErrorKind::Config, "the Stripe key, `stripe_version` or `stripe_url` cannot be put in a request")
        };
        let request = Request::get(format!("{}/v1/{path}", self.credentials.origin));
        let mut request = request.body(Bytes::new()).map_err(|_| unusable())?;
        *request.headers_mut() = self.credentials.headers().ok_or_else(unusable)?;
        Ok(request)
    }
}

/// The path of one object in a list. People choose the ids of products and coupons, so an id may hold anything.
pub fn object_path(list: &str, id: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    format!("{list}/{}", percent_encoding::utf8_percent_encode(id, RESERVED))
}

pub const API_URL: &str = "https://api.stripe.com";

/// An organization has no default API version, so its keys must name one.
const ORGANIZATION_VERSION: &str = "2025-03-31.basil";

#[derive(Clone, Debug)]
pub struct StripeCredentials {
    pub origin: String,
    pub key: Secret,
    /// The account to read. Without one, the key reads its own.
    pub account: Option<String>,
    /// The API version. Without one, lists come in the account's default version, as its events do.
    pub version: Option<String>,
}

impl StripeCredentials {
    /// Refuses a key that is neither a restricted nor a secret one.
    pub fn new(origin: String, key: String) -> Result<Self> {
        // A sandbox that has not been claimed yet has keys that start with `rkcs_`.
        let can_read = ["rk_", "sk_", "rkcs_"].iter().any(|prefix| key.starts_with(prefix));
        if !can_read || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::new(
                ErrorKind::Config,
                "the Stripe API key is not a restricted key (rk_…) or a secret key (sk_…)",
            )
            .advise("Copy one from Stripe's Dashboard, under API keys. A publishable key cannot list anything."));
        }
        Ok(Self { origin, key: Secret::new(key), account: None, version: None })
    }

    /// Points the key at an account. An organization reaches a connected account as `PLATFORM/CONNECTED`.
    pub fn for_account(self, account: Option<&str>) -> Result<Self> {
        let is_id = |id: &str| {
            id.strip_prefix("acct_")
                .is_some_and(|rest| !rest.is_empty() && rest.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        };
        let problem = match account {
            None if self.is_organizations() => "is required, since the Stripe key is an organization's",
            // The value is not quoted, since it may be a key that was pasted in the wrong place.
            Some(account) if !account.split('/').all(is_id) => "is not the id of a Stripe account",
            _ => return Ok(Self { account: account.map(Into::into), ..self }),
        };
        Err(Error::new(ErrorKind::Config, format!("`stripe_account` {problem}"))
            .advise("Give `--stripe-account` the account's id, which starts with acct_."))
    }

    pub fn is_live(&self) -> bool {
        self.key.expose().contains("_live_")
    }

    fn is_organizations(&self) -> bool {
        self.key.expose().starts_with("sk_org") || self.key.expose().starts_with("rk_org")
    }

    /// Returns `None` if a value cannot be put in a header.
    pub(super) fn headers(&self) -> Option<HeaderMap> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", self.key.expose())).ok()?;
        bearer.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, bearer)]);
        if let Some(account) = &self.account {
            let is_context = self.is_organizations() || account.contains('/');
            headers.insert(if is_context { "stripe-context" } else { "stripe-account" }, account.parse().ok()?);
        }
        if let Some(version) = self.version.as_deref().or(self.is_organizations().then_some(ORGANIZATION_VERSION)) {
            headers.insert("stripe-version", version.parse().ok()?);
        }
        Some(headers)
    }
}
