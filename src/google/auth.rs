//! Credentials in, a bearer token out. Nothing is probed, and no error or `Debug` output shows a secret.

mod credentials;
mod file;
mod grants;

use std::sync::Arc;

use hyper::header::HeaderValue;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub use self::credentials::GoogleCredentials;
pub use self::file::CredentialsFile;
use self::grants::{Grants, NoToken, Token};
use crate::error::Result;
use crate::net::http::Transport;
use crate::net::retry::{Backoff, RetryBudget};

pub const SCOPE: &str = "https://www.googleapis.com/auth/spreadsheets";
/// The IAM Credentials API asks this scope of whoever impersonates an account, and gcloud asks it of every login.
pub const CLOUD_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
pub const QUOTA_PROJECT_HEADER: &str = "x-goog-user-project";
pub const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

pub struct Auth {
    pub credentials: GoogleCredentials,
    grants: Grants,
    /// Held across a renewal, so that concurrent calls share one.
    state: Mutex<TokenState>,
}

struct TokenState {
    token: Option<Token>,
    ever_granted: bool,
    backoff: Backoff,
}

impl Auth {
    pub fn new(credentials: GoogleCredentials, token_url: Option<String>, transport: Arc<dyn Transport>) -> Self {
        Self {
            credentials,
            grants: Grants { token_url, transport },
            state: Mutex::new(TokenState { token: None, ever_granted: false, backoff: Backoff::new() }),
        }
    }

    /// The `Authorization` header, renewed first if it is about to expire.
    pub async fn bearer(&self) -> Result<HeaderValue> {
        let mut state = self.state.lock().await;
        let token = match (&state.token, &self.credentials) {
            (Some(token), _) if token.renew_at.is_none_or(|due| Instant::now() < due) => {
                return Ok(token.header.clone());
            }
            (None, GoogleCredentials::User { access_token: Some(given), .. }) => Token::new(given.expose(), None)?,
            _ => self.obtain(&mut state).await?,
        };
        Ok(state.token.insert(token).header.clone())
    }

    /// Drops a token that the API refused. Returns whether another can be had.
    pub async fn discard(&self, refused: &HeaderValue) -> bool {
        if let Some(token) = self.state.lock().await.token.as_mut().filter(|token| token.header == refused) {
            token.renew_at = Some(Instant::now());
        }
        !matches!(self.credentials, GoogleCredentials::AccessToken(_))
    }

    async fn obtain(&self, state: &mut TokenState) -> Result<Token> {
        let mut patience = RetryBudget::new("the token endpoint", state.backoff.fork());
        loop {
            match self.grants.token(&self.credentials, SCOPE).await {
                Ok(token) => {
                    state.ever_granted = true;
                    return Ok(token);
                }
                Err(NoToken::Refused(error)) => return Err(error),
                Err(NoToken::NotYet(setback)) => patience.wait_or_give_up(setback, state.ever_granted).await?,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use base64::Engine;
    use hyper::Response;
    use pretty_assertions::assert_eq;
    use rsa::pkcs8::{EncodePrivateKey, LineEnding};
    use serde_json::{Value, json};

    use super::*;
    use crate::error::ErrorKind;
    use crate::net::http::{self, MockTransport};

    fn robot(private_key: &str, token_url: Option<String>) -> Auth {
        let key =
            json!({"client_email": "bot@example.invalid", "private_key": private_key, "token_uri": "ftp://localhost"});
        Auth::new(
            CredentialsFile::parse(&key.to_string()).unwrap().credentials,
            token_url,
            Arc::new(MockTransport::new()),
        )
    }

    #[tokio::test]
    async fn a_service_account_signs_retries_caches_and_renews() {
        let replies = [
            (503, "<html>Busy</html>"),
            (200, r#"{"access_token":"one","token_type":"Bearer","expires_in":3600}"#),
            (200, r#"{"access_token":"two","token_type":"Bearer","expires_in":3600}"#),
            (400, r#"{"error":"invalid_grant","error_description":"Invalid JWT Signature."}"#),
        ];
        let asked = AtomicUsize::new(0);
        let url = http::tests::serve(move |request| {
            let (_, jwt) = form_urlencoded::parse(request.body()).find(|(name, _)| name == "assertion").unwrap();
            let claims = base64::engine::general_purpose::URL_SAFE.decode(jwt.split('.').nth(1).unwrap()).unwrap();
            let claims: Value = serde_json::from_slice(&claims).unwrap();
            assert_eq!((&claims["iss"], &claims["scope"]), (&json!("bot@example.invalid"), &json!(SCOPE)));
            let (status, body) = replies[asked.fetch_add(1, Ordering::Relaxed)];
            Response::builder().status(status).body(body.into()).unwrap()
        })
        .await;
        let key = rsa::RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048).unwrap();
        let auth = robot(&key.to_pkcs8_pem(LineEnding::LF).unwrap(), Some(url));
        for expected in ["Bearer one", "Bearer two"] {
            assert_eq!(auth.bearer().await.unwrap(), expected);
            assert!(auth.discard(&auth.bearer().await.unwrap()).await);
        }
        let error = auth.bearer().await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Access);
        assert!(error.to_string().contains("Invalid JWT Signature.") && error.to_string().contains("new key"));
    }

    #[tokio::test]
    async fn a_bad_key_is_a_config_error_that_shows_none_of_it() {
        let unreadable = [
            "hunter2",
            r#""hunter2""#,
            r#"{"private_key":"hunter2"}"#,
            r#"{"private_key":"a","client_email":"b","type":["hunter2"]}"#,
        ];
        let mut errors = unreadable.map(|json| CredentialsFile::parse(json).unwrap_err()).to_vec();
        let url = http::tests::serve(|_| Response::default()).await;
        for (token_url, blamed) in [(Some(url), "`private_key`"), (None, "`token_uri`")] {
            let auth = robot("hunter2", token_url);
            assert_eq!(format!("{:?}", auth.credentials), "ServiceAccount(bot@example.invalid)");
            let error = auth.bearer().await.unwrap_err();
            assert!(error.message.contains(blamed), "{error}");
            errors.push(error);
        }
        for error in errors {
            assert_eq!((error.kind, error.to_string().contains("hunter2")), (ErrorKind::Config, false), "{error}");
        }
    }
}
