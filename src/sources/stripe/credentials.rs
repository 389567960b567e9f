//! A Stripe key, the account that it is to read, and the headers that say both.

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::error::{Error, ErrorKind, Result};
use crate::net::secret::Secret;

pub const API_URL: &str = "https://api.stripe.com";

/// An organization has no default API version, so its keys must name one.
const ORGANIZATION_VERSION: &str = "2025-03-31.basil";

#[derive(Clone, Debug)]
pub struct StripeCredentials {
    pub origin: String,
    pub key: Secret,
    /// With none, the key reads its own account.
    pub account: Option<String>,
    /// With none, lists come in the account's default version, as its events do.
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
            .advise("Set it, or `--stripe-account`, to the account's id, which starts with acct_."))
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
