//! Chooses the credentials: the config's, then a file that the environment names, then the saved login. Nothing is ever
//! probed, and a JSON config cannot send this machine's credentials to an address of its own.

use hyper::header::HeaderValue;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::document::{read_text, shown_path};
use super::{Config, Env, address, process_env};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::google::login::{self, OauthClient};
use crate::google::{Connection, CredentialsFile, GOOGLE_TOKEN_URL, GoogleCredentials};
use crate::net::http;
use crate::net::secret::Secret;
use crate::status::Alerts;

const KEY_FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const QUOTA_VARIABLE: &str = "GOOGLE_CLOUD_QUOTA_PROJECT";
/// Whole addresses, since other paths and hosts of Google's serve its customers' code and storage.
const GOOGLE: [&str; 5] = [
    "https://sheets.googleapis.com",
    GOOGLE_TOKEN_URL,
    "https://accounts.google.com/o/oauth2/token",
    "https://sts.googleapis.com/v1/token",
    "https://sts.googleapis.com/v1/oauthtoken",
];
const GOOGLE_ACCOUNTS: &str = "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/";

/// A credentials file's path or its JSON text.
#[derive(Clone, Debug)]
pub struct ServiceAccount(Secret);

impl<'de> Deserialize<'de> for ServiceAccount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Secret::new(match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            object => object.to_string(),
        })))
    }
}

impl Config {
    pub fn connection(&self) -> Result<Connection> {
        let CredentialsFile { mut credentials, quota_project } = self.credentials(&process_env, login::saved)?;
        if let Some(subject) = given(&self.subject) {
            let brings_key = self.service_account.as_ref().is_some_and(|file| is_inline(file.0.expose()))
                && matches!(credentials, GoogleCredentials::ServiceAccount { .. });
            credentials = credentials.acting_as(subject).ok_or_else(|| {
                invalid("subject", "needs a service account's key, or credentials that impersonate a service account")
                    .advise("Remove it to act as the credentials' own account.")
            })?;
            if self.is_untrusted && !brings_key {
                return Err(invalid(
                    "subject",
                    "is in a JSON config, which cannot make this machine's credentials act as a person",
                )
                .advise("Put the key itself in `service_account`, or use a YAML file."));
            }
        }
        // A stranger's server must not learn this machine's project.
        let variable = process_env(QUOTA_VARIABLE).filter(|_| self.guard(QUOTA_VARIABLE).is_ok());
        let named = [
            ("`quota_project`", &self.quota_project),
            (QUOTA_VARIABLE, &variable),
            ("`quota_project_id`", &quota_project),
        ];
        let quota_project = named.into_iter().find_map(|(place, project)| {
            let unusable = |_| Error::new(ErrorKind::Config, format!("{place} is not a Cloud project's id"));
            Some(HeaderValue::from_str(given(project)?).map_err(unusable))
        });
        Ok(Connection {
            api_url: self.api_url.clone(),
            token_url: self.token_url.clone(),
            credentials,
            quota_project: quota_project.transpose()?,
            reads_per_minute: self.reads_per_minute,
            writes_per_minute: self.writes_per_minute,
        })
    }

    /// The client for `login`, where flags come before the config, and the token endpoint.
    pub fn oauth_client(&self, id: Option<String>, secret: Option<Secret>) -> Result<(OauthClient, &str)> {
        self.guard("a login")?;
        let client = self.client(id, secret, &process_env, "to log in").map_err(|error| {
            let advice = "Create an OAuth client of type Desktop app in the Google Cloud console. Pass `--client-id` and \
                          `--client-secret`, or set GOOGLE_CLIENT_ID and GOOGLE_CLIENT_SECRET.";
            error.advise(advice)
        })?;
        Ok((client, self.token_url.as_deref().unwrap_or(GOOGLE_TOKEN_URL)))
    }

    fn client(&self, id: Option<String>, secret: Option<Secret>, env: Env, need: &str) -> Result<OauthClient> {
        let fall_back = |key: &str, variable: &str| {
            let value = env(variable).filter(|value| !value.is_empty()).ok_or_else(|| {
                invalid(key, format!("is required {need}")).advise(format!("Add it to the config, or set {variable}."))
            })?;
            self.guard(variable).map(|()| value)
        };
        let id = id.or_else(|| self.client_id.clone()).filter(|id| !id.is_empty());
        let secret = filled(secret.as_ref().or(self.client_secret.as_ref()));
        Ok(OauthClient {
            id: id.map_or_else(|| fall_back("client_id", "GOOGLE_CLIENT_ID"), Ok)?,
            secret: secret.map_or_else(|| fall_back("client_secret", "GOOGLE_CLIENT_SECRET").map(Secret::new), Ok)?,
        })
    }

    /// Called before any use of credentials that the config did not bring itself.
    fn guard(&self, source: &str) -> Result<()> {
        self.guard_address("api_url", &self.api_url, source)?;
        self.token_url.iter().try_for_each(|url| self.guard_address("token_url", url, source))
    }

    fn guard_address(&self, key: &str, url: &str, source: &str) -> Result<()> {
        let is_googles = GOOGLE.contains(&url) || url.starts_with(GOOGLE_ACCOUNTS);
        if !self.is_untrusted || is_googles || address::endpoint(key, url)?.host().is_some_and(address::is_loopback) {
            return Ok(());
        }
        Err(invalid(key, format!("is neither Google's nor on loopback, so a JSON config cannot use {source} with it"))
            .advise("Put the credentials in the config itself, or use a YAML file."))
    }

    pub(super) fn credentials(
        &self,
        env: Env,
        saved: fn() -> Result<Option<GoogleCredentials>>,
    ) -> Result<CredentialsFile> {
        let env = |name: &str| env(name).filter(|value| !value.is_empty());
        let file = filled(self.service_account.as_ref().map(|account| &account.0));
        let tokens = (filled(self.refresh_token.as_ref()), filled(self.access_token.as_ref()));
        let clash = |key: &str, others: &str| {
            invalid(key, format!("cannot be used with {others}")).advise("Keep the credentials of one account.")
        };
        let credentials = match (given(&self.metadata_url), file, tokens) {
            (Some(url), None, (None, None)) => self.metadata_server(url)?,
            (Some(_), ..) => return Err(clash("metadata_url", "`service_account`, `refresh_token` or `access_token`")),
            (None, Some(file), (None, None)) => return self.own_file(file.expose()),
            (None, Some(_), _) => return Err(clash("service_account", "`refresh_token` or `access_token`")),
            (None, None, (Some(refresh_token), access_token)) => {
                let OauthClient { id: client_id, secret: client_secret } =
                    self.client(None, None, &env, "with `refresh_token`")?;
                GoogleCredentials::User { client_id, client_secret, refresh_token, access_token }
            }
            (None, None, (None, Some(access_token))) => GoogleCredentials::AccessToken(access_token),
            (None, None, (None, None)) => {
                if let Some(file) = env(KEY_FILE_VARIABLE) {
                    return self.guard(KEY_FILE_VARIABLE).and_then(|()| read_file(KEY_FILE_VARIABLE, &file));
                }
                let login = saved()?.ok_or_else(none_found)?;
                self.guard("the saved login").map(|()| login)?
            }
        };
        Ok(CredentialsFile { credentials, quota_project: None })
    }

    fn metadata_server(&self, url: &str) -> Result<GoogleCredentials> {
        self.guard("the metadata server")?;
        let uri = http::token_source_uri(url).ok().filter(|uri| uri.path() == "/" && uri.query().is_none());
        uri.ok_or_else(|| invalid("metadata_url", "must be an origin, such as http://metadata.google.internal"))?;
        Ok(GoogleCredentials::MetadataServer(url.trim_end_matches('/').into()))
    }

    /// A key never leaves this machine. Other files send what they name, which may be any token or file here.
    fn own_file(&self, file: &str) -> Result<CredentialsFile> {
        const SOURCE: &str = "a credentials file";
        let read = read_file("service_account", file)?;
        let is_self_contained = match read.credentials {
            GoogleCredentials::ServiceAccount { .. } => true,
            GoogleCredentials::User { .. } => is_inline(file),
            _ => false,
        };
        if !is_self_contained {
            self.guard(SOURCE)?;
            for url in read.credentials.endpoints() {
                self.guard_address("service_account", url, SOURCE).map_err(|error| {
                    error.advise(format!("Name the file in {KEY_FILE_VARIABLE}, or use a YAML config."))
                })?;
            }
        }
        Ok(read)
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

/// Forms and templates leave a credential empty to mean that there is none.
fn filled(secret: Option<&Secret>) -> Option<Secret> {
    secret.filter(|secret| !secret.expose().is_empty()).cloned()
}

fn is_inline(file: &str) -> bool {
    file.trim_start().starts_with('{')
}

fn read_file(source: &str, file: &str) -> Result<CredentialsFile> {
    if is_inline(file) {
        return CredentialsFile::parse(file).map_err(|error| error.at(source));
    }
    let place = shown_path(file).map_or_else(|| source.to_owned(), |path| format!("{source} {path}"));
    let json = read_text(file).map_err(|error| error.advise("Give the path of a service account's key, or its JSON."));
    json.and_then(|json| CredentialsFile::parse(&json)).map_err(|error| error.at(place))
}

fn none_found() -> Error {
    Error::new(ErrorKind::Config, "no Google credentials were given").advise(format!(
        "Create a service account in the Google Cloud console, download its JSON key, and share the spreadsheet \
         with its address.\nThen set `service_account` in the config, or {KEY_FILE_VARIABLE}, to the key's path.\n\
         Where keys are forbidden, name a credentials file from gcloud there, or set `metadata_url` on Google Cloud.\n\
         To act as yourself instead, run `sheetsync login`, or set `client_id`, `client_secret` and `refresh_token`."
    ))
}

impl Config {
    pub fn alerts(&self) -> Result<Alerts> {
        Ok(Alerts::new(checked("notify_url", &self.notify_url)?, checked("heartbeat_url", &self.heartbeat_url)?))
    }
}

/// A variable that is empty turns the alert off.
fn checked(key: &str, url: &Option<Secret>) -> Result<Option<Secret>> {
    let url = url.as_ref().map(|url| url.expose().trim()).filter(|url| !url.is_empty());
    url.map(|url| address::endpoint(key, url).map(|_| Secret::new(url))).transpose()
}
