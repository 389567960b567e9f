//! Reads Stripe's replies. No error quotes Stripe's `message`, since that can quote the key.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::DATE;
use hyper::{Response, StatusCode};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::convert::replace_lone_surrogates;
use crate::error::{Error, ErrorKind, Result};

/// One element of a list. It stays text until it is sent on, since parsed JSON takes several times the room.
pub struct Listed {
    pub id: String,
    pub json: Box<RawValue>,
}

pub struct ListPage {
    pub items: Vec<Listed>,
    /// The `starting_after` of the next page, if there is one.
    pub next: Option<String>,
    /// The page is the start of its list, as it also is when a listing has had to begin again.
    pub is_first: bool,
    /// The time at which the records were in this state.
    pub as_of: i64,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
    /// A second on Stripe's clock that began before the request was answered.
    pub as_of: i64,
    pub should_retry: bool,
}

impl Reply {
    pub fn new(response: Response<Bytes>, took: Duration) -> Self {
        let date = response.headers().get(DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        let as_of = date.unwrap_or_else(Timestamp::now).as_second() - took.as_secs_f64().ceil() as i64;
        let status = response.status();
        // Stripe's own advice counts for more than the status.
        let advice = response.headers().get("stripe-should-retry").and_then(|it| it.to_str().ok()?.parse().ok());
        let is_transient = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        Self {
            status,
            body: response.into_body(),
            as_of,
            should_retry: !status.is_success() && advice.unwrap_or(is_transient),
        }
    }

    /// Whether the request named a record that does not exist.
    pub fn is_missing(&self) -> bool {
        self.status.is_client_error() && self.text("/error/code").as_deref() == Some("resource_missing")
    }

    pub fn is_for_wrong_account(&self) -> bool {
        self.text("/error/code").as_deref() == Some("account_invalid")
    }

    pub fn page(&self, path: &str, after: Option<&str>, as_of: i64) -> Result<ListPage> {
        if self.status != StatusCode::OK {
            return Err(self.refusal(path));
        }
        self.as_page(after, as_of).ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, format!("the reply to GET /v1/{path} is not a page of a Stripe list"))
                .advise("Check `stripe_url` if you set it.")
        })
    }

    fn as_page(&self, after: Option<&str>, as_of: i64) -> Option<ListPage> {
        #[derive(Deserialize)]
        struct List {
            data: Vec<Box<RawValue>>,
            has_more: bool,
        }
        #[derive(Deserialize)]
        struct Identified {
            id: String,
        }
        let List { data, has_more } = serde_json::from_slice(&self.body).ok()?;
        let listed =
            |json: Box<RawValue>| Some(Listed { id: serde_json::from_str::<Identified>(json.get()).ok()?.id, json });
        let items: Vec<_> = data.into_iter().map(listed).collect::<Option<_>>()?;
        // A page that promises more and does not advance would be asked for without end.
        let next = if has_more { Some(items.last().filter(|last| Some(&*last.id) != after)?.id.clone()) } else { None };
        Some(ListPage { items, next, is_first: after.is_none(), as_of })
    }

    pub fn text(&self, pointer: &str) -> Option<String> {
        Some(serde_json::from_slice::<Json>(&self.body).ok()?.pointer(pointer)?.as_str()?.into())
    }

    /// The account that a refusal names.
    pub fn account(&self) -> Option<String> {
        self.words(|word| word.starts_with("acct_")).into_iter().next()
    }

    /// The permissions that a refusal names: `rak_plan_read` in older ones, and `plan_read` in current ones.
    pub fn permission(&self) -> Option<String> {
        let is_name = |word: &str| word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let names = self.words(|word| word.starts_with("rak_") || (word.ends_with("_read") && is_name(word)));
        Some(names.join(", ")).filter(|names| !names.is_empty())
    }

    fn words(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let message = self.text("/error/message").unwrap_or_default();
        let words = message.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| is_wanted(word)).map(Into::into).collect()
    }

    /// The error is of the kind `Access` if this key cannot read `path`, though it may read other lists.
    pub fn refusal(&self, path: &str) -> Error {
        match (self.status, self.permission()) {
            _ if self.is_for_wrong_account() => {
                Error::new(ErrorKind::Access, "the Stripe key cannot reach this account").advise(
                    "Check `stripe_account`. It must be connected to the key's platform, or in its organization.",
                )
            }
            (StatusCode::UNAUTHORIZED, None) => Error::new(ErrorKind::Access, "Stripe does not accept the API key")
                .advise("It may be mistyped, expired or revoked. Check `stripe_api_key` or STRIPE_API_KEY."),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, permission) => {
                let permission = permission.map(|name| format!(" ({name})")).unwrap_or_default();
                Error::new(ErrorKind::Access, format!("the Stripe key lacks the permission to read {path}{permission}"))
                    .advise("Edit the key in Stripe's Dashboard, under API keys, and grant it Read on that resource.")
            }
            (status, _) => {
                let said = ["/error/type", "/error/code", "/error/param"].map(|part| self.text(part));
                let said: String = said.into_iter().flatten().map(|part| format!(", {part}")).collect();
                let kind = if status == StatusCode::NOT_FOUND { ErrorKind::Access } else { ErrorKind::Unavailable };
                Error::new(kind, format!("Stripe refused GET /v1/{path}: {status}{said}"))
                    .advise("The request's log in Stripe's Dashboard has the full message.")
            }
        }
    }
}

/// Parses one object. Half of an emoji, which is left where a name was cut, becomes U+FFFD.
pub fn parse(json: &str) -> Result<Json> {
    let mended = || serde_json::from_str(&replace_lone_surrogates(json)).ok();
    serde_json::from_str(json).ok().or_else(mended).filter(Json::is_object).ok_or_else(|| {
        Error::new(ErrorKind::Unavailable, "Stripe sent something other than an object")
            .advise("Check `stripe_url` if you set it.")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_an_emoji_does_not_spoil_its_record() {
        let record = super::parse(r#"{"name":"\ud83d\ude00 \\ud83d \ud83d"}"#).unwrap();
        assert_eq!(record["name"], "\u{1f600} \\ud83d \u{fffd}");
    }
}
