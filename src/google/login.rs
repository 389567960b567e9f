//! A person's consent, and the file that keeps it. A code is taken only with this attempt's `state`, is worthless
//! without its PKCE verifier, and what it is traded for is readable by the file's owner alone.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{GoogleCredentials, SCOPE};
use crate::error::{Error, ErrorKind, Result};
use crate::net::secret::Secret;

const FILE_VARIABLE: &str = "SHEETSYNC_LOGIN_FILE";
const FORMAT: u64 = 1;
pub const AGAIN: &str = "Run `sheetsync login` again.";

pub struct OauthClient {
    pub id: String,
    pub secret: Secret,
}

/// One trip to the consent page and back.
pub struct Attempt {
    client: OauthClient,
    redirect: String,
    state: String,
    verifier: Secret,
}

fn unguessable() -> Result<String> {
    let mut bytes = [0; 32];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::new(ErrorKind::Io, "the system gave no random numbers"))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

fn form(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

impl Attempt {
    pub fn new(client: OauthClient, redirect: String) -> Result<Self> {
        Ok(Self { client, redirect, state: unguessable()?, verifier: Secret::new(unguessable()?) })
    }

    pub fn consent_url(&self, page: &str) -> String {
        let challenge = ring::digest::digest(&ring::digest::SHA256, self.verifier.expose().as_bytes());
        let query = form(&[
            ("client_id", &self.client.id),
            ("redirect_uri", &self.redirect),
            ("response_type", "code"),
            ("scope", SCOPE),
            // Without these two, Google sends a refresh token only at a person's first consent, if at all.
            ("access_type", "offline"),
            ("prompt", "consent"),
            ("state", &self.state),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(challenge)),
            ("code_challenge_method", "S256"),
        ]);
        format!("{page}{}{query}", if page.contains('?') { '&' } else { '?' })
    }

    /// The code in a redirect's query, or `None` if the request is not the answer to this attempt.
    pub fn code(&self, query: &str) -> Option<Result<Secret>> {
        let fields: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        fields.get("state").filter(|state| **state == self.state)?;
        Some(fields.get("code").map(|code| Secret::new(&**code)).ok_or_else(|| {
            let why = fields.get("error").map_or("no code came back", |why| why);
            Error::new(ErrorKind::Access, format!("consent was not given: {}", why.escape_debug())).advise(AGAIN)
        }))
    }

    /// The form that trades a code for tokens.
    pub fn trade(&self, code: &Secret) -> String {
        form(&[
            ("grant_type", "authorization_code"),
            ("code", code.expose()),
            ("client_id", &self.client.id),
            ("client_secret", self.client.secret.expose()),
            ("redirect_uri", &self.redirect),
            ("code_verifier", self.verifier.expose()),
        ])
    }

    /// Reads the token endpoint's reply, of which only the error's code is ever quoted.
    pub fn granted(&self, status: u16, body: &[u8]) -> Result<Login> {
        let reply: Json = serde_json::from_slice(body).unwrap_or_default();
        let Some(token) = reply["refresh_token"].as_str() else {
            let why =
                reply["error"].as_str().map_or_else(|| format!("HTTP {status}"), |why| why.escape_debug().collect());
            return Err(Error::new(ErrorKind::Access, format!("the token endpoint sent no refresh token ({why})"))
                .advise(format!("Check that the id and the secret belong to one Desktop app client. {AGAIN}")));
        };
        if reply["scope"].as_str().is_some_and(|scopes| !scopes.split(' ').any(|scope| scope == SCOPE)) {
            return Err(Error::new(ErrorKind::Access, "access to spreadsheets was not granted").advise(AGAIN));
        }
        let OauthClient { id, secret } = &self.client;
        Ok(Login { client_id: id.clone(), client_secret: secret.clone(), refresh_token: Secret::new(token) })
    }
}

#[derive(Deserialize)]
pub struct Login {
    client_id: String,
    client_secret: Secret,
    refresh_token: Secret,
}

pub fn file() -> Option<PathBuf> {
    let chosen = std::env::var_os(FILE_VARIABLE).filter(|path| !path.is_empty());
    chosen.map(PathBuf::from).or_else(|| Some(dirs::config_dir()?.join("sheetsync").join("login.json")))
}

pub fn required_file() -> Result<PathBuf> {
    file().ok_or_else(|| {
        Error::new(ErrorKind::Config, "this user has no config folder")
            .advise(format!("Set {FILE_VARIABLE} to a path."))
    })
}

impl Login {
    /// Replaces the file whole. A temporary file is made readable by its owner only.
    pub fn save(&self, path: &Path) -> Result<()> {
        let text = json!({
            "version": FORMAT,
            "client_id": self.client_id,
            "client_secret": self.client_secret.expose(),
            "refresh_token": self.refresh_token.expose(),
        });
        let write = || -> std::io::Result<()> {
            let path = std::path::absolute(path)?;
            let folder = path.parent().unwrap_or(&path);
            std::fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{text:#}")?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
            Ok(())
        };
        write().map_err(|cause| Error::io(ErrorKind::Io, format!("cannot save the login in {}", path.display()), cause))
    }
}

/// The saved login, if there is one.
pub fn saved() -> Result<Option<GoogleCredentials>> {
    let Some(path) = file() else { return Ok(None) };
    let unusable =
        |why: &str| Error::new(ErrorKind::Config, format!("the saved login {} {why}", path.display())).advise(AGAIN);
    let saved: Json = match std::fs::read(&path) {
        Ok(bytes) => serde_json::from_slice(&bytes).unwrap_or_default(),
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(cause) => return Err(unusable(&format!("cannot be read: {cause}")).caused_by(cause)),
    };
    if saved["version"].as_u64().is_some_and(|version| version != FORMAT) {
        return Err(unusable("is from another version of sheetsync"));
    }
    let Login { client_id, client_secret, refresh_token } =
        serde_json::from_value(saved).map_err(|_| unusable("is damaged"))?;
    Ok(Some(GoogleCredentials::User { client_id, client_secret, refresh_token, access_token: None }))
}
