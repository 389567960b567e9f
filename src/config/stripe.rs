//! Chooses the Stripe streams, the key that reads them, and where that key may go.

use super::cadence::Length;
use super::{Choices, Config, Env, address, process_env};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::finance::reports;
use crate::model::dates::zone;
use crate::model::stream::{FieldType, Mode, Stream, distinct_tabs};
use crate::sources::format::Format;
use crate::sources::stripe::pull::StripeStream;
use crate::sources::stripe::{
    API_URL, DEFAULT_STREAMS, Resource, Scope, Since, StripeCredentials, objects, update, with_dashboard_links,
};

/// A resync takes a request for every hundred records, so a shorter period is surely a mistake.
const SHORTEST_RESYNC_PERIOD: i64 = 3600;

impl Config {
    /// The streams with these names. With no names, they are the preset's and the config's, or else the usual ones.
    pub fn stripe_streams(&self, names: &[String], allow_mass_delete: bool) -> Result<Vec<StripeStream>> {
        let mut names: Vec<_> = names.iter().map(|name| name.trim()).collect();
        if names.is_empty() {
            let preset = self.preset_streams();
            let own = self.streams.keys().map(String::as_str).filter(|name| !preset.contains(name));
            names.extend(preset.iter().copied().chain(own).filter(|name| self.is_from_stripe(name)));
        }
        if names.is_empty() {
            names.extend(DEFAULT_STREAMS.into_iter().filter(|name| self.is_from_stripe(name)));
        }
        let mut streams = Vec::new();
        for name in names {
            let resource = Resource::named(self.resource_name(name).unwrap_or(name))?;
            let stream = self.with_preset(resource, self.stripe_stream(name, resource, allow_mass_delete)?)?;
            streams.push((resource, with_dashboard_links(stream)));
        }
        distinct_tabs(&streams.iter().map(|(_, stream)| stream.clone()).collect::<Vec<_>>())?;
        streams.into_iter().map(|(resource, stream)| self.with_credentials(resource, stream)).collect()
    }

    /// A stream's `source` names its resource. Without one, its own name does.
    fn resource_name<'a>(&'a self, stream: &'a str) -> Option<&'a str> {
        let source = self.streams.get(stream).and_then(|own| own.source.as_ref());
        source.map_or(Some(stream), |source| source.stripe.as_deref())
    }

    /// The streams that are another source's, though they have the name of one of Stripe's.
    pub fn stripe_namesakes(&self) -> impl Iterator<Item = (&str, Mode)> {
        let named = self.streams.iter().filter(|(name, _)| Resource::named(name).is_ok());
        named.filter_map(|(name, _)| Some((name.as_str(), self.foreign_mode(name)?)))
    }

    /// The stream's mode, if Stripe's streams never have it. Such a stream is another source's, whatever it is called.
    fn foreign_mode(&self, stream: &str) -> Option<Mode> {
        let own = self.streams.get(stream).filter(|own| own.source.is_none())?;
        own.mode.filter(|mode| *mode != Mode::FullCdc)
    }

    fn is_from_stripe(&self, stream: &str) -> bool {
        // A misspelt `source` counts, so that it is reported. Under a preset, so does a misspelt name.
        let is_stray = self.preset.is_some() && !reports::has_stream(stream);
        let counts = |name| name != stream || is_stray || Resource::named(name).is_ok();
        self.foreign_mode(stream).is_none() && self.resource_name(stream).is_some_and(counts)
    }

    pub(super) fn stripe_stream(&self, name: &str, resource: &Resource, allow_mass_delete: bool) -> Result<Stream> {
        let choices = Choices {
            mode: Some(Mode::FullCdc),
            key: None,
            newer_than: None,
            allow_mass_delete,
            format: Format::Stripe,
        };
        let mut stream = self.command_stream(name, &choices)?;
        if !self.has_write_back(name) {
            update::check_fields(resource, &stream)?;
            // These fields hold only text, which an empty column would not show.
            stream.editable.iter().for_each(|field| _ = stream.types.entry(field.clone()).or_insert(FieldType::Text));
        }
        match resource.child_key() {
            Some(key) if stream.key == key || stream.key == [objects::KEY] => Ok(Stream { key, ..stream }),
            Some(key) => Err(invalid(&format!("streams.{name}.key"), format!("must be {}", key.join(",")))
                .advise("A parent's rows are found by the first part of their key. Remove the setting.")),
            None => Ok(stream),
        }
    }

    /// Whether a command applies the stream's edits.
    pub fn has_write_back(&self, stream: &str) -> bool {
        self.streams.get(stream).is_some_and(|own| own.write_back.is_some())
    }

    pub fn with_credentials(&self, resource: &'static Resource, stream: Stream) -> Result<StripeStream> {
        let own = self.streams.get(&stream.name).and_then(|own| own.stripe_account.as_deref());
        Ok(StripeStream { resource, credentials: self.credentials_for(own)?, stream })
    }

    fn credentials_for(&self, account: Option<&str>) -> Result<StripeCredentials> {
        let filled = |text: &&str| !text.is_empty();
        let version = self.stripe_version.as_deref().map(str::trim).filter(filled).map(Into::into);
        let account = account.or(self.stripe_account.as_deref()).map(str::trim).filter(filled);
        StripeCredentials { version, ..self.stripe_credentials(&process_env)? }.for_account(account)
    }

    pub fn stripe_scope(&self) -> Result<Scope> {
        let period = self.stripe_resync.parse().ok().map(Length::at_least);
        let resync_period = period.filter(|seconds| *seconds >= SHORTEST_RESYNC_PERIOD);
        if resync_period.is_none() && !self.stripe_resync.trim().eq_ignore_ascii_case("never") {
            return Err(invalid("stripe_resync", "must be an hour or more, such as `7 days`, or else `never`"));
        }
        Ok(Scope { since: self.since()?, resync_period, ..Scope::default() })
    }

    pub fn since(&self) -> Result<Option<Since>> {
        let Some(text) = self.since.as_deref().filter(|text| !text.trim().is_empty()) else { return Ok(None) };
        Since::parse(text, zone(&self.options.timezone)?).map(Some).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("`since` is {text:?}, which is not a day"))
                .advise("Write the year first, as in `2026-01-01`, or a length such as `12 months ago`.")
        })
    }

    /// Whether the config itself says that Stripe is read. A stream's name alone does not, since a file may fill it.
    pub fn reads_stripe(&self) -> bool {
        let mut sources = self.streams.values().filter_map(|own| own.source.as_ref());
        self.preset.is_some() || sources.any(|source| source.stripe.is_some())
    }

    pub fn has_stripe_key(&self) -> bool {
        let given = self.stripe_api_key.as_ref().map(|key| key.expose().to_owned());
        given.into_iter().chain(process_env("STRIPE_API_KEY")).any(|key| !key.trim().is_empty())
    }

    fn stripe_credentials(&self, env: Env) -> Result<StripeCredentials> {
        let filled = |key: &str| Some(key.trim().to_owned()).filter(|key| !key.is_empty());
        let key = match self.stripe_api_key.as_ref().and_then(|key| filled(key.expose())) {
            Some(key) => key,
            None if self.may_use_variable()? => env("STRIPE_API_KEY").as_deref().and_then(filled).ok_or_else(|| {
                Error::new(ErrorKind::Config, "no Stripe API key was given")
                    .advise("Set STRIPE_API_KEY, or `stripe_api_key` in the config, to a restricted key that can read.")
            })?,
            None => {
                return Err(invalid(
                    "stripe_url",
                    "is not Stripe's, so a JSON config cannot send STRIPE_API_KEY to it",
                )
                .advise("Set `stripe_api_key` beside it, or use a YAML config."));
            }
        };
        StripeCredentials::new(self.stripe_url.clone(), key)
    }

    /// An orchestrator may pass on a stranger's JSON, which must not be able to direct our key to their server.
    fn may_use_variable(&self) -> Result<bool> {
        let is_local = address::endpoint("stripe_url", &self.stripe_url)?.host().is_some_and(address::is_loopback);
        Ok(!self.is_untrusted || is_local || self.stripe_url == API_URL)
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;
    use crate::net::secret::Secret;

    #[test]
    fn the_variable_goes_only_where_its_owner_chose() {
        for (url, own, is_yaml, expected) in [
            (API_URL, None, false, Some("rk_variable")),
            (API_URL, Some("sk_own"), false, Some("sk_own")),
            (API_URL, Some("pk_own"), false, None),
            ("http://127.0.0.1:1", Some(""), false, Some("rk_variable")),
            ("https://api.stripe.com.invalid", None, false, None),
            ("https://proxy.invalid", Some(""), false, None),
            ("https://proxy.invalid", Some("sk_own"), false, Some("sk_own")),
            ("https://proxy.invalid", None, true, Some("rk_variable")),
        ] {
            let config = Config {
                stripe_url: url.into(),
                stripe_api_key: own.map(Secret::new),
                is_untrusted: !is_yaml,
                ..Config::default()
            };
            let credentials = config.stripe_credentials(&|_| Some("rk_variable\n".into())).ok();
            assert_eq!(credentials.as_ref().map(|credentials| credentials.key.expose()), expected, "{url} {own:?}");
        }
    }
}
