//! One attempt to trade credentials for an access token. No reply's body is quoted: it may hold a token, or echo the form.
//!
//! yup-oauth2 signs for a service account's key. Its other flows fix their URLs, and hide the status and the error of a
//! refusal, so those requests are made here.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::http::request::Builder;
use hyper::{Request, Response, Uri};
use jiff::Timestamp;
use serde_json::{Value as Json, json};
use tokio::time::{Instant, timeout};
use yup_oauth2::error::SendError;
use yup_oauth2::{CustomHyperClientBuilder, ServiceAccountAuthenticator, ServiceAccountKey};

use super::credentials::{ExternalAccount, GoogleCredentials, Impersonation, TokenSource, WorkforceUser};
use super::file::NEW_KEY;
use super::{CLOUD_SCOPE, GOOGLE_TOKEN_URL, QUOTA_PROJECT_HEADER};
use crate::error::{Error, ErrorKind, Result};
use crate::net::connect;
use crate::net::http::{self, Transport, TransportError};
use crate::net::retry::TransientError;
use crate::net::secret::Secret;

const DEADLINE: Duration = Duration::from_secs(30);

pub enum NoToken {
    Refused(Error),
    NotYet(TransientError),
}

impl From<Error> for NoToken {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<TransportError> for NoToken {
    fn from(error: TransportError) -> Self {
        Self::NotYet(error.into())
    }
}

fn unanswered(why: impl Into<String>) -> NoToken {
    NoToken::NotYet(TransientError::OutcomeUnknown(why.into()))
}

pub struct Grants {
    /// The config's replacement for Google's OAuth token endpoint.
    pub token_url: Option<String>,
    pub transport: Arc<dyn Transport>,
}

impl Grants {
    pub async fn token(&self, credentials: &GoogleCredentials, scope: &str) -> Result<Token, NoToken> {
        let reply = match credentials {
            GoogleCredentials::AccessToken(token) => return Ok(Token::new(token.expose(), None)?),
            GoogleCredentials::ServiceAccount { key, subject } => {
                return self.sign_with_key(credentials, key, subject.as_deref(), scope).await;
            }
            GoogleCredentials::User { client_id, client_secret, refresh_token, .. } => {
                let form = [
                    ("grant_type", "refresh_token"),
                    ("client_id", client_id),
                    ("client_secret", client_secret.expose()),
                    ("refresh_token", refresh_token.expose()),
                ];
                self.post_form(Request::post(self.endpoint(GOOGLE_TOKEN_URL)?), &form).await?
            }
            GoogleCredentials::External(account) => self.exchange(account, scope).await?,
            GoogleCredentials::Workforce(user) => self.renew(user).await?,
            GoogleCredentials::Impersonated(it) => match &it.subject {
                None => return self.impersonate(it, scope).await,
                Some(subject) => self.delegate(it, subject, scope).await?,
            },
            GoogleCredentials::MetadataServer(origin) => {
                let url = format!("{origin}/computeMetadata/v1/instance/service-accounts/default/token?scopes={scope}");
                self.send(Request::get(url).header("Metadata-Flavor", "Google"), Bytes::new()).await?
            }
        };
        Ok(oauth_token(&reply, credentials)?)
    }

    fn endpoint(&self, default: &str) -> Result<Uri> {
        let place = if self.token_url.is_some() { "`token_url`" } else { "the service account key's `token_uri`" };
        http::private_uri(self.token_url.as_deref().unwrap_or(default)).map_err(|error| error.at(place))
    }

    /// Returns any reply but one that asks for another try.
    async fn send(&self, head: Builder, body: Bytes) -> Result<Response<Bytes>, NoToken> {
        let malformed = |_| Error::new(ErrorKind::Config, "the credentials hold a URL or a header that cannot be sent");
        let reply = self.transport.send(head.body(body).map_err(malformed)?, DEADLINE).await?;
        match reply.status().as_u16() {
            status @ (408 | 429 | 500..) => Err(unanswered(format!("HTTP {status}"))),
            _ => Ok(reply),
        }
    }

    async fn post_form(&self, head: Builder, form: &[(&str, &str)]) -> Result<Response<Bytes>, NoToken> {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.send(head.header(CONTENT_TYPE, "application/x-www-form-urlencoded"), body.into()).await
    }

    /// Unlike Google's OAuth endpoint, its token service takes the client's secret in a header.
    async fn renew(&self, user: &WorkforceUser) -> Result<Response<Bytes>, NoToken> {
        let client = STANDARD.encode(format!("{}:{}", user.client_id, user.client_secret.expose()));
        let head = Request::post(http::private_uri(&user.token_url)?).header(AUTHORIZATION, format!("Basic {client}"));
        let mut token = user.refresh_token.lock().await;
        let reply = self.post_form(head, &[("grant_type", "refresh_token"), ("refresh_token", token.expose())]).await?;
        if let Some(next) = json_of(reply.body())["refresh_token"].as_str() {
            *token = Secret::new(next);
        }
        Ok(reply)
    }

    async fn exchange(&self, account: &ExternalAccount, scope: &str) -> Result<Response<Bytes>, NoToken> {
        let subject_token = self.subject_token(account).await?;
        let options = account.user_project.as_ref().map(|project| json!({"userProject": project}).to_string());
        let mut form = vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("audience", &account.audience),
            ("scope", scope),
            ("subject_token_type", &account.subject_token_type),
            ("subject_token", &subject_token),
        ];
        form.extend(options.as_deref().map(|options| ("options", options)));
        self.post_form(Request::post(http::private_uri(&account.token_url)?), &form).await
    }

    async fn subject_token(&self, account: &ExternalAccount) -> Result<String, NoToken> {
        let missing = |why: String| {
            Error::new(ErrorKind::Access, format!("the workload's own token cannot be had: {why}")).advise(
                "Check `credential_source` in the credentials file. In GitHub Actions, the job needs the permission \
                 `id-token: write`.",
            )
        };
        let content = match &account.source {
            TokenSource::File(path) => std::fs::read(path)
                .map_err(|cause| missing(format!("{}: {cause}", path.display())).caused_by(cause))?
                .into(),
            TokenSource::Url { url, headers } => {
                let head = Request::get(url.expose());
                let head = headers.iter().fold(head, |head, (name, value)| head.header(name, value.expose()));
                let reply = self.send(head, Bytes::new()).await?;
                if !reply.status().is_success() {
                    return Err(missing(format!("its URL answers HTTP {}", reply.status().as_u16())).into());
                }
                reply.into_body()
            }
        };
        let text = encoding_rs::UTF_8.decode(&content).0;
        let text = text.trim();
        match &account.field {
            None if text.is_empty() => Err(missing("it is empty".into()).into()),
            None => Ok(text.into()),
            Some(field) => {
                let token = json_of(text.as_bytes())[field].as_str().map(Into::into);
                Ok(token.ok_or_else(|| missing(format!("its source gives no JSON with the field {field:?}")))?)
            }
        }
    }

    async fn impersonate(&self, it: &Impersonation, scope: &str) -> Result<Token, NoToken> {
        let reply = self.call_iam(it, "generateAccessToken", json!({"scope": [scope]})).await?;
        let end = reply["expireTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        let token = reply["accessToken"].as_str().ok_or_else(|| no_token(200))?;
        Ok(Token::until(token, end.map(Timestamp::as_second))?)
    }

    /// Domain-wide delegation needs a signed assertion. With no key here, Google signs it.
    async fn delegate(&self, it: &Impersonation, subject: &str, scope: &str) -> Result<Response<Bytes>, NoToken> {
        let endpoint = self.endpoint(GOOGLE_TOKEN_URL)?;
        let now = Timestamp::now().as_second();
        let claims = json!({
            "iss": it.account, "sub": subject, "scope": scope, "aud": endpoint.to_string(), "iat": now, "exp": now + 3600,
        });
        let reply = self.call_iam(it, "signJwt", json!({"payload": claims.to_string()})).await?;
        let assertion = reply["signedJwt"].as_str().ok_or_else(|| no_token(200))?;
        let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", assertion)];
        self.post_form(Request::post(endpoint), &form).await
    }

    async fn call_iam(&self, it: &Impersonation, method: &str, mut body: Json) -> Result<Json, NoToken> {
        let source = Box::pin(self.token(&it.source, CLOUD_SCOPE)).await?;
        body["delegates"] = json!(it.delegates);
        let head = Request::post(format!("{}:{method}", it.url)).header(CONTENT_TYPE, "application/json");
        let head = it.quota_project.iter().fold(head, |head, project| head.header(QUOTA_PROJECT_HEADER, project));
        let reply = self.send(head.header(AUTHORIZATION, source.header), body.to_string().into()).await?;
        let (status, body) = (reply.status().as_u16(), json_of(reply.body()));
        if status == 200 {
            return Ok(body);
        }
        let why = body["error"]["message"].as_str().unwrap_or("no explanation given");
        let refusal = format!("Google refused to let the credentials act as {} (HTTP {status}: {why})", it.account);
        let advice = "Enable the IAM Service Account Credentials API. On that account, grant the caller the role \
                      Service Account Token Creator, or Workload Identity User if it is a workload with no `subject`.";
        Err(Error::new(ErrorKind::Access, refusal).advise(advice).into())
    }

    /// The authenticator is made anew each time: its cache runs on the wall clock, and ours is the only one wanted.
    async fn sign_with_key(
        &self,
        credentials: &GoogleCredentials,
        key: &ServiceAccountKey,
        subject: Option<&str>,
        scope: &str,
    ) -> Result<Token, NoToken> {
        let uri = self.endpoint(&key.token_uri)?;
        let key = ServiceAccountKey { token_uri: uri.to_string(), ..key.clone() };
        let client = CustomHyperClientBuilder::from(connect::pool_for(&uri));
        let mut builder = ServiceAccountAuthenticator::with_client(key, client);
        if let Some(subject) = subject {
            builder = builder.subject(subject);
        }
        let authenticator = builder.build().await.map_err(|_| {
            Error::new(ErrorKind::Config, "the service account's `private_key` is not an RSA key in PEM form")
                .advise(NEW_KEY)
        })?;
        let late = |_| unanswered(format!("no reply within {} s", DEADLINE.as_secs()));
        match timeout(DEADLINE, authenticator.token(&[scope])).await.map_err(late)? {
            Ok(granted) => {
                let token = granted.token().ok_or_else(|| unanswered("the reply held no token"))?;
                Ok(Token::until(token, granted.expiration_time().map(|end| end.unix_timestamp()))?)
            }
            // yup-oauth2 hides the HTTP status, so a passing fault is known by its code or by a body that is not OAuth's.
            Err(yup_oauth2::Error::AuthError(refusal)) => Err(match refusal.error.as_str() {
                "internal_failure" | "server_error" | "temporarily_unavailable" => unanswered(refusal.to_string()),
                code => credentials.refused(code, refusal.error_description.as_deref()).into(),
            }),
            Err(yup_oauth2::Error::HttpClientError(SendError::Hyper(error))) => Err(TransportError::from(error).into()),
            Err(_) => Err(unanswered("the reply held no token")),
        }
    }
}

fn json_of(body: &[u8]) -> Json {
    serde_json::from_slice(body).unwrap_or_default()
}

fn oauth_token(reply: &Response<Bytes>, credentials: &GoogleCredentials) -> Result<Token> {
    let body = json_of(reply.body());
    match (reply.status().as_u16(), body["access_token"].as_str(), body["error"].as_str()) {
        (200, Some(token), _) => Token::new(token, body["expires_in"].as_u64().map(Duration::from_secs)),
        (_, _, Some(code)) => Err(credentials.refused(code, body["error_description"].as_str())),
        // The metadata server refuses in plain text.
        (status @ 400.., ..) if matches!(credentials, GoogleCredentials::MetadataServer(_)) => {
            Err(credentials.refused(&format!("HTTP {status}"), None))
        }
        (status, ..) => Err(no_token(status)),
    }
}

fn no_token(status: u16) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the token endpoint sent no token (HTTP {status})"))
        .advise("Check `token_url` if you set it, and any proxy on the way.")
}

const RENEW_EARLY: Duration = Duration::from_secs(60);

pub struct Token {
    pub header: HeaderValue,
    pub renew_at: Option<Instant>,
}

impl Token {
    pub fn new(token: &str, lifetime: Option<Duration>) -> Result<Self> {
        let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Error::new(ErrorKind::Config, "the access token holds a line break or a control character"))?;
        header.set_sensitive(true);
        let renew_at = lifetime.and_then(|life| Instant::now().checked_add(life - RENEW_EARLY.min(life / 2)));
        Ok(Self { header, renew_at })
    }

    /// A token that expires at the Unix time `end`.
    pub fn until(token: &str, end: Option<i64>) -> Result<Self> {
        let left = end.map(|end| (end - jiff::Timestamp::now().as_second()).max(0));
        Self::new(token, left.map(|left| Duration::from_secs(left.unsigned_abs())))
    }
}
