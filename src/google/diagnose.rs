//! Pure: what a failed reply means and what to do about it. Decided by status and `details`, never by
//! Google's wording, which may be localised.

use std::time::Duration;

use hyper::StatusCode;
use serde_json::Value;

use super::auth::{CLOUD_SCOPE, GoogleCredentials, SCOPE};
use crate::error::{Error, ErrorKind};
use crate::net::retry::{QUOTA_WINDOW, TransientError};

const LONGEST_QUOTE: usize = 200;

/// What a call tried to do, and to which spreadsheet.
#[derive(Clone, Copy)]
pub enum Action<'a> {
    Read(&'a str),
    Write(&'a str),
    Create,
}

/// A reply that is not a success.
pub struct Failure {
    status: StatusCode,
    /// Google's envelope, or null when something else answered.
    error: Value,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, body: &[u8]) -> Self {
        let error =
            serde_json::from_slice(body).ok().and_then(|mut body: Value| body.get_mut("error").map(Value::take));
        let error = error.unwrap_or_default();
        let message = error["message"].as_str().map_or_else(|| gist(body), str::to_owned);
        Self { status, error, message }
    }

    /// The setback, if this failure may pass. `now` is the time since the Unix epoch.
    pub fn setback(&self, now: Duration) -> Option<TransientError> {
        match self.status.as_u16() {
            429 => {
                let start = self.detail("/metadata/window_start_time").and_then(|start| start.parse().ok());
                let end = start.map(|start| Duration::from_secs(start).saturating_add(QUOTA_WINDOW));
                Some(TransientError::Throttled {
                    why: self.quote(),
                    window_left: end.and_then(|end| end.checked_sub(now)),
                })
            }
            500 => Some(TransientError::InternalError(self.quote())),
            408 | 409 | 501.. => Some(TransientError::OutcomeUnknown(self.quote())),
            _ => None,
        }
    }

    /// Explains a failure that will not pass.
    pub fn explain(&self, action: Action, credentials: &GoogleCredentials) -> Error {
        let access = |what: &str, advice: &str| {
            Error::new(ErrorKind::Access, format!("{what} ({})", self.quote())).advise(advice)
        };
        let account = credentials.account();
        let who = credentials.identity();
        match (self.status.as_u16(), self.detail("/reason"), action) {
            (400, _, Action::Read(id) | Action::Write(id)) if self.error["status"] == "FAILED_PRECONDITION" => access(
                &format!("file {id} is not a Google spreadsheet; it is probably an Excel (.xlsx) file"),
                "Open it, choose File > Save as Google Sheets, and use the id of the new file.",
            ),
            (400 | 403, Some("USER_PROJECT_DENIED" | "CONSUMER_INVALID"), _) => access(
                &format!("{who} may not use the quota project"),
                "Check `quota_project`, GOOGLE_CLOUD_QUOTA_PROJECT or the credentials file's `quota_project_id`. The \
                 account needs the role Service Usage Consumer in that project.",
            ),
            (400 | 413, ..) => Error::new(ErrorKind::Rejected, &self.message),
            (401, ..) => access("the access token has expired or is invalid", credentials.token_advice()),
            (403, Some("SERVICE_DISABLED"), _) => access(
                "the Google Sheets API is disabled in the credentials' Cloud project",
                &format!(
                    "Enable it at {} and try again in a few minutes.\n\
                     With a user's credentials from gcloud, set `quota_project` to a project of yours that has it enabled.",
                    self.detail("/metadata/activationUrl")
                        .unwrap_or("https://console.cloud.google.com/apis/library/sheets.googleapis.com")
                ),
            ),
            (403, Some("ACCESS_TOKEN_SCOPE_INSUFFICIENT"), _) => access(
                "the token lacks the scope for spreadsheets",
                &format!(
                    "Authorise again with the scope {SCOPE}.\n\
                     Google refuses it to gcloud's own OAuth client, so give gcloud the file of a client of yours:\n\
                     gcloud auth application-default login --client-id-file FILE --scopes {CLOUD_SCOPE},{SCOPE}"
                ),
            ),
            (403, _, Action::Read(id)) => access(
                &format!("spreadsheet {id} is not shared with {who}"),
                &format!("Open it, press Share, and add {who} as an Editor."),
            ),
            (403, _, Action::Write(id)) => access(
                &format!("{who} has view-only access to spreadsheet {id}"),
                &format!("Open it, press Share, and make {who} an Editor."),
            ),
            (403, _, Action::Create) if account.is_some() => access(
                "a service account cannot create spreadsheets, as it has no Drive storage",
                &format!("Create one yourself, share it with {who} as an Editor, and set `spreadsheet_id`."),
            ),
            (403, _, Action::Create) => access(
                &format!("{who} may not create spreadsheets"),
                "Set `spreadsheet_id` to an existing spreadsheet that it can edit.",
            ),
            (404, _, Action::Read(id) | Action::Write(id)) => access(
                &format!("spreadsheet {id} was not found"),
                "Check `spreadsheet_id`: it is the part of the spreadsheet's URL after /d/, or the whole URL.",
            ),
            _ => Error::new(ErrorKind::Unavailable, format!("unexpected reply from the Sheets API ({})", self.quote()))
                .advise("Check `api_url` if you set it, and any proxy on the way."),
        }
    }

    fn detail(&self, pointer: &str) -> Option<&str> {
        self.error["details"].as_array()?.iter().find_map(|detail| detail.pointer(pointer)?.as_str())
    }

    fn quote(&self) -> String {
        format!("HTTP {}: {}", self.status.as_u16(), self.message)
    }
}

/// The first words of a body that is not Google's JSON, such as a front end's HTML page.
fn gist(body: &[u8]) -> String {
    let markup =
        regex_lite::Regex::new(r"(?is)<style.*?</style>|<script.*?</script>|<[^>]*>").expect("a valid pattern");
    let text = String::from_utf8_lossy(&body[..body.len().min(20_000)]);
    let text = markup.replace_all(&text, " ");
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None if line.is_empty() => "no explanation given".into(),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_refusal_has_its_own_cause_and_remedy() {
        let key = json!({"private_key": "", "client_email": "bot@example.invalid", "token_uri": ""});
        let robot = crate::google::CredentialsFile::parse(&key.to_string()).unwrap().credentials;
        let disabled = json!({"details": [{}, {"reason": "SERVICE_DISABLED", "metadata": {"activationUrl": "URL"}}]});
        let scope = json!({"details": [{"reason": "ACCESS_TOKEN_SCOPE_INSUFFICIENT"}]});
        let (read, write) = (Action::Read("S"), Action::Write("S"));
        for (status, mut error, action, kind, cause, remedy) in [
            (404, json!({}), read, ErrorKind::Access, "S was not found", "`spreadsheet_id`"),
            (403, json!({}), read, ErrorKind::Access, "not shared", "add bot@example.invalid"),
            (403, json!({}), write, ErrorKind::Access, "view-only", "make bot@example.invalid an Editor"),
            (403, json!({}), Action::Create, ErrorKind::Access, "cannot create", "share it with bot@example.invalid"),
            (403, disabled, write, ErrorKind::Access, "disabled", "Enable it at URL"),
            (403, scope, read, ErrorKind::Access, "scope", "auth/spreadsheets"),
            (401, json!({}), read, ErrorKind::Access, "expired", "is enabled"),
            (400, json!({"status": "FAILED_PRECONDITION"}), read, ErrorKind::Access, ".xlsx", "Save as Google Sheets"),
            (400, json!({"status": "INVALID_ARGUMENT"}), write, ErrorKind::Rejected, "Não", ""),
            (302, json!({}), read, ErrorKind::Unavailable, "HTTP 302", "`api_url`"),
        ] {
            error["message"] = "Não".into();
            let body = json!({"error": error}).to_string();
            let failure = Failure::new(StatusCode::from_u16(status).unwrap(), body.as_bytes());
            let error = failure.explain(action, &robot);
            assert_eq!((failure.setback(Duration::ZERO), error.kind), (None, kind), "{error}");
            assert!(error.message.contains(cause) && error.message.contains("Não"), "{error}");
            assert!(error.advice.as_deref().unwrap_or_default().contains(remedy), "{error}");
        }
    }

    #[test]
    fn a_foreign_body_becomes_one_short_line() {
        assert_eq!(gist(b"<html><style>p{x:1}</style>\n<title>Error 502</title><p>Try\nlater"), "Error 502 Try later");
        assert_eq!(gist("é".repeat(30_000).as_bytes()), format!("{}…", "é".repeat(200)));
        assert_eq!(Failure::new(StatusCode::BAD_GATEWAY, b"[1]").quote(), "HTTP 502: [1]");
        assert_eq!(gist(b""), "no explanation given");
    }
}
