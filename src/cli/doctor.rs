//! `sheetsync doctor`: prints what the checks find.

use std::env::consts::{ARCH, OS};

use serde_json::json;

use super::{connect, output, stdio};
use crate::doctor::{self, Finding, State};
use crate::error::{Error, ErrorKind, Result};
use crate::text::count;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: connect::Named,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.named.config()?;
    if config.has_sources() {
        // A schedule or a source that `run` would refuse must not pass.
        config.jobs().map_err(|error| error.and(config.client_and_id().err()))?;
    }
    let target = config.client_and_id()?;
    let mut printed = output::say([format!("sheetsync {VERSION} on {OS} {ARCH}")]);
    let mut findings = Vec::new();
    // A closed stdout must not keep the scratch tabs from being removed, so its error waits.
    let found = |finding: Finding| {
        if printed.is_ok() {
            let lines = [line(&finding)];
            printed = if finding.state == State::Ok { output::say(lines) } else { output::insist(lines) };
        }
        findings.push(finding);
        output::show_progress(format!("{} made", count(findings.len(), "check")));
    };
    doctor::examine(&config, target, stdio::stop_signal()?.cancelled_owned(), found).await;
    printed?;
    let failures = findings.iter().filter(|finding| finding.state == State::Failed).count();
    output::record(&json!({"version": VERSION, "os": OS, "arch": ARCH, "checks": findings}));
    if failures == 0 {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Access, format!("{} failed", count(failures, "check"))))
    }
}

fn line(Finding { check, state, detail }: &Finding) -> String {
    let state = match state {
        State::Ok => "ok",
        State::Warning => "warning",
        State::Failed => "FAILED",
    };
    let detail = detail.as_ref().map(|detail| format!(": {}", detail.replace('\n', "\n        ")));
    format!("{state:8}{check}{}", detail.unwrap_or_default())
}
