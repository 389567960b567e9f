//! Tries a set-up, and each behaviour of the Sheets API that sheetsync relies on. It reads no cell but those of its own
//! scratch tabs, so what it finds can go into a bug report.

mod comments;
mod edits;
mod probes;
mod scratch;
mod sources;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use self::probes::{Impact, PROBES, Probe};
use self::scratch::{Api, Scratch, Trouble};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::google::Client;
use crate::net::{connect, http};
use crate::sources::stripe::Account;

/// How often something is tried while Google leaves its outcome unknown.
const TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    /// A sync works, but something about it is worse.
    Warning,
    /// A sync cannot work.
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub state: State,
    pub detail: Option<String>,
}

impl Finding {
    fn ok(check: &'static str) -> Self {
        Self { check, state: State::Ok, detail: None }
    }

    fn new(check: &'static str, state: State, detail: impl ToString) -> Self {
        Self { check, state, detail: Some(detail.to_string()) }
    }

    fn required(check: &'static str, outcome: Result<()>) -> Self {
        outcome.map_or_else(|error| Self::new(check, State::Failed, error), |()| Self::ok(check))
    }
}

/// Tells `found` of each finding as it comes. `stop` cuts the probes short, and the scratch tabs still go.
pub async fn examine(
    config: &Config,
    (client, spreadsheet): (Client, String),
    stop: impl Future<Output = ()>,
    mut found: impl FnMut(Finding),
) {
    found(route(client.api_url()));
    found(Finding::new("credentials are given", State::Ok, client.credentials().describe()));
    let api = Api { client, spreadsheet };
    let mut stop = std::pin::pin!(stop);
    let stopped = || Finding::new("every check was made", State::Failed, "stopped by a signal");
    let can_edit = tokio::select! {
        can_edit = access(config, &api, &mut found) => can_edit,
        () = &mut stop => return found(stopped()),
    };
    if !can_edit {
        return;
    }
    let probed = tokio::select! {
        probed = behaviours(&api, &mut found) => probed.map_err(|error| Finding::new("every check was made", State::Failed, error)),
        () = &mut stop => Err(stopped()),
    };
    probed.unwrap_or_else(&mut found);
    const REMOVED: &str = "the scratch tabs are removed";
    found(match persistently(async || api.remove_scratch_tabs().await).await {
        Ok(()) => Finding::ok(REMOVED),
        Err(trouble) => {
            Finding::new(REMOVED, State::Warning, Error::from(trouble).advise("The next `doctor` removes them."))
        }
    });
}

fn route(api_url: &str) -> Finding {
    const CHECK: &str = "the proxy settings can be read";
    match http::private_uri(api_url).map(|uri| connect::proxy_for(&uri)) {
        Ok(Ok(None)) => Finding::new(CHECK, State::Ok, "no proxy"),
        Ok(Ok(Some(proxy))) => Finding::new(CHECK, State::Ok, format!("through the proxy at {}", proxy.uri())),
        Ok(Err(error)) => Finding::new(CHECK, State::Failed, error),
        Err(error) => Finding::new(CHECK, State::Failed, error),
    }
}

/// Returns whether the spreadsheet can be edited, without which no behaviour can be tried.
async fn access(config: &Config, api: &Api, found: &mut impl FnMut(Finding)) -> bool {
    if config.has_stripe_key() || config.reads_stripe() {
        examine_stripe(config).await.into_iter().for_each(&mut *found);
    }
    sources::examine(config, found).await;
    edits::examine(config).await.into_iter().for_each(&mut *found);
    let mut passes = |check, outcome: Result<(), Trouble>| {
        let finding = Finding::required(check, outcome.map_err(Error::from));
        let has_passed = finding.state == State::Ok;
        found(finding);
        has_passed
    };
    passes("the spreadsheet can be read", api.get("spreadsheetId").await.map(drop))
        && passes("the spreadsheet can be edited", persistently(async || api.write_nothing(1).await).await)
        // So many requests are past the size at which a body is compressed.
        && passes("a request may be gzipped", persistently(async || api.write_nothing(50).await).await)
}

async fn behaviours(api: &Api, found: &mut impl FnMut(Finding)) -> Result<()> {
    persistently(async || probes::both_ways(api).await).await?.into_iter().for_each(&mut *found);
    let tabs = match persistently(async || api.add_scratch_tabs(PROBES.len()).await).await {
        Err(Trouble::Refused(error)) => {
            let error = error.advise("The other checks are left out. Try a blank spreadsheet.");
            found(Finding::new("scratch tabs can be added", State::Warning, error));
            return Ok(());
        }
        tabs => tabs?,
    };
    for (probe, tab) in PROBES.iter().zip(tabs) {
        found(try_out(api, probe, tab).await?);
    }
    Ok(())
}

async fn try_out(api: &Api, probe: &Probe, tab: Scratch<'_>) -> Result<Finding> {
    let mut unused = Some(tab);
    // A write with an unknown outcome spoils its tab, so another try gets a new one.
    let attempt = async || match unused.take() {
        Some(tab) => (probe.run)(&tab).await,
        None => (probe.run)(&api.add_scratch_tabs(1).await?[0]).await,
    };
    let expected: serde_json::Value = probe.expected.parse().expect("a probe expects JSON");
    let what = match persistently(attempt).await {
        Ok(seen) if seen == expected => return Ok(Finding::ok(probe.name)),
        Ok(seen) => format!("expected {expected}, and saw {seen}"),
        Err(Trouble::Refused(error)) => format!("refused: {}", error.message),
        Err(trouble) => return Err(trouble.into()),
    };
    Ok(match probe.impact {
        Impact::Fatal => Finding::new(probe.name, State::Failed, what),
        Impact::Limited(effect) => Finding::new(probe.name, State::Warning, format!("{what}\n  {effect}")),
    })
}

async fn persistently<T>(mut attempt: impl AsyncFnMut() -> Result<T, Trouble>) -> Result<T, Trouble> {
    for _ in 1..TRIES {
        match attempt().await {
            Err(Trouble::Unsure(_)) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

const ACCEPTED: &str = "Stripe accepts the key";
const PERMITTED: &str = "the Stripe key can read the streams";

async fn examine_stripe(config: &Config) -> Vec<Finding> {
    let (refusals, are_chosen) = match refusals(config).await {
        Ok(found) => found,
        Err(error) => return vec![Finding::new(ACCEPTED, State::Failed, error)],
    };
    // The usual streams stand in if the config names none, and the user may not want those.
    let state = if are_chosen { State::Failed } else { State::Warning };
    let permitted = refusals.is_empty().then(|| Finding::ok(PERMITTED));
    let refused = refusals.into_iter().map(|error| Finding::new(PERMITTED, state, error));
    [Finding::ok(ACCEPTED)].into_iter().chain(permitted).chain(refused).collect()
}

/// Returns an error for each list that cannot be read, and whether the config chose the streams.
async fn refusals(config: &Config) -> Result<(Vec<Error>, bool)> {
    let streams = config.stripe_streams(&[], false)?;
    let mut accounts = IndexMap::new();
    for it in &streams {
        let (_, lists) = accounts.entry(&it.credentials.account).or_insert_with(|| (&it.credentials, IndexSet::new()));
        lists.insert(it.resource.path);
        lists.extend(it.resource.has_events.then_some("events"));
    }
    let mut refusals = Vec::new();
    for (credentials, lists) in accounts.into_values() {
        let mut account = Account::identify(credentials.clone(), &crate::error::Warnings::default()).await?;
        for list in lists {
            refusals.extend(account.check_access(list).await.err());
        }
    }
    Ok((refusals, streams.iter().any(|it| config.streams.contains_key(&it.stream.name))))
}
