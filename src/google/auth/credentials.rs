//! The ways to prove an identity to Google, and what to tell people when one is refused.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::Mutex;
use yup_oauth2::ServiceAccountKey;

use crate::error::{Error, ErrorKind};
use crate::net::secret::Secret;

#[derive(Clone)]
pub enum GoogleCredentials {
    AccessToken(Secret),
    User {
        client_id: String,
        client_secret: Secret,
        refresh_token: Secret,
        access_token: Option<Secret>,
    },
    /// A service account's key. With a `subject` it acts as that person, by domain-wide delegation.
    ServiceAccount {
        key: Box<ServiceAccountKey>,
        subject: Option<String>,
    },
    External(Box<ExternalAccount>),
    Workforce(Arc<WorkforceUser>),
    Impersonated(Box<Impersonation>),
    /// The origin of the server that gives a Google Cloud machine the tokens of its own service account.
    MetadataServer(String),
}

/// Workload identity federation, in which Google takes another provider's token in exchange for its own.
#[derive(Clone)]
pub struct ExternalAccount {
    pub audience: String,
    pub subject_token_type: String,
    pub token_url: String,
    pub source: TokenSource,
    /// The field that holds the token, if the source gives JSON.
    pub field: Option<String>,
    /// The project that a workforce pool's exchange is charged to.
    pub user_project: Option<String>,
}

/// A person who has signed in to gcloud through their organization's own identity provider.
pub struct WorkforceUser {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Secret,
    /// Google may replace it at each use.
    pub refresh_token: Mutex<Secret>,
}

/// Where the other provider's token is. It is fetched for each exchange, since providers rotate it.
#[derive(Clone)]
pub enum TokenSource {
    File(PathBuf),
    Url { url: Secret, headers: BTreeMap<String, Secret> },
}

/// Other credentials that may act as a service account.
#[derive(Clone)]
pub struct Impersonation {
    pub source: GoogleCredentials,
    /// The project that the source's calls to the IAM Credentials API count against.
    pub quota_project: Option<String>,
    pub account: String,
    /// The account's address in the IAM Credentials API, without the method.
    pub url: String,
    pub delegates: Vec<String>,
    /// The person that the account acts as, by domain-wide delegation.
    pub subject: Option<String>,
}

impl GoogleCredentials {
    /// The address of a service account that acts as itself.
    pub fn account(&self) -> Option<&str> {
        match self {
            Self::ServiceAccount { key, subject: None } => Some(&key.client_email),
            Self::Impersonated(it) if it.subject.is_none() => Some(&it.account),
            _ => None,
        }
    }

    fn subject(&self) -> Option<&str> {
        match self {
            Self::ServiceAccount { subject, .. } => subject.as_deref(),
            Self::Impersonated(it) => it.subject.as_deref(),
            _ => None,
        }
    }

    /// Whom a spreadsheet must be shared with.
    pub fn identity(&self) -> &str {
        self.account().or(self.subject()).unwrap_or(match self {
            Self::External(_) => "the workload identity",
            Self::Workforce(_) => "the workforce identity",
            Self::MetadataServer(_) => "this machine's service account",
            _ => "the signed-in Google account",
        })
    }

    /// Makes a service account act as a person. Other credentials cannot, and give `None`.
    pub fn acting_as(mut self, person: &str) -> Option<Self> {
        match &mut self {
            Self::ServiceAccount { subject, .. } => *subject = Some(person.into()),
            Self::Impersonated(it) => it.subject = Some(person.into()),
            _ => return None,
        }
        Some(self)
    }

    /// The addresses that a credentials file has chosen for its exchanges.
    pub fn endpoints(&self) -> Vec<&str> {
        match self {
            Self::ServiceAccount { key, .. } => vec![&key.token_uri],
            Self::External(it) => vec![&it.token_url],
            Self::Workforce(it) => vec![&it.token_url],
            Self::Impersonated(it) => [it.source.endpoints(), vec![&it.url]].concat(),
            Self::AccessToken(_) | Self::User { .. } | Self::MetadataServer(_) => Vec::new(),
        }
    }

    /// What kind of credentials these are, with no address or secret.
    pub fn describe(&self) -> String {
        let kind = match self {
            Self::AccessToken(_) => "an access token".into(),
            Self::User { .. } => "a user's refresh token".into(),
            Self::ServiceAccount { .. } => "a service account's key".into(),
            Self::External(_) => "workload identity".into(),
            Self::Workforce(_) => "workforce identity".into(),
            Self::Impersonated(it) => format!("a service account, impersonated with {}", it.source.describe()),
            Self::MetadataServer(_) => "the metadata server".into(),
        };
        if self.subject().is_some() { format!("{kind}, acting as a person") } else { kind }
    }

    /// What to do when the Sheets API refuses a token.
    pub fn token_advice(&self) -> &'static str {
        match self {
            Self::AccessToken(_) => {
                "An access token lasts about an hour. Pass a new one, or use `refresh_token` or `service_account`, \
                 which renew themselves."
            }
            Self::User { .. } => "A new token was refused too. Authorise again and replace `refresh_token`.",
            Self::External(_) | Self::Workforce(_) => {
                "A new token was refused too. Let this identity impersonate a service account, and share the \
                 spreadsheet with that."
            }
            Self::ServiceAccount { .. } | Self::Impersonated(_) | Self::MetadataServer(_) => {
                "A new token was refused too. Check that the service account is enabled."
            }
        }
    }

    /// Explains an OAuth error from a token endpoint.
    pub(super) fn refused(&self, code: &str, description: Option<&str>) -> Error {
        let advice = match (self, code) {
            (_, "unauthorized_client" | "access_denied" | "invalid_grant") if self.subject().is_some() => {
                "Check that `subject` is a user in your Workspace domain, and that the Admin console delegates the \
                 spreadsheets scope to this service account's client id. Check this machine's clock too."
            }
            (Self::User { .. }, "invalid_grant") => {
                "The refresh token has expired or was revoked. Authorise again and replace `refresh_token`.\n\
                 Tokens last only 7 days while the OAuth app is in Testing: publish it, or use a service account.\n\
                 If the file is gcloud's, run `gcloud auth application-default login` again, with the same flags."
            }
            (Self::User { .. }, _) => {
                "Check that `client_id` and `client_secret` belong to the OAuth client that issued `refresh_token`."
            }
            (Self::External(_), _) => {
                "Check that the file's `audience` names an enabled provider, and that the provider's issuer and \
                 attribute condition admit this workload."
            }
            (Self::Workforce(_), _) => {
                "The session has probably ended. Run `gcloud auth application-default login` again, with the same \
                 `--login-config`."
            }
            (Self::MetadataServer(_), _) => "Check that a service account is attached to this machine.",
            _ => {
                "Check this machine's clock. If it is right, the key or its account was deleted or disabled: create a new key."
            }
        };
        let who = if matches!(self, Self::User { .. }) { "the user" } else { self.identity() };
        let description = description.map(|text| format!(": {text}")).unwrap_or_default();
        Error::new(ErrorKind::Access, format!("Google refused the credentials of {who} ({code}{description})"))
            .advise(advice)
    }
}

impl fmt::Debug for GoogleCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AccessToken(token) => write!(f, "AccessToken({token:?})"),
            Self::User { client_id, .. } => write!(f, "User({client_id})"),
            Self::ServiceAccount { key, .. } => write!(f, "ServiceAccount({})", key.client_email),
            Self::External(it) => write!(f, "External({})", it.audience),
            Self::Workforce(it) => write!(f, "Workforce({})", it.client_id),
            Self::Impersonated(it) => write!(f, "Impersonated({}, {:?})", it.account, it.source),
            Self::MetadataServer(origin) => write!(f, "MetadataServer({origin})"),
        }
    }
}
