//! The checks of editable columns: that their targets would take an edit, and that their styling changes no value.

use serde_json::json;

use super::Finding;
use super::probes::{Impact, Probe};
use crate::config::Config;
use crate::error::{Result, Warnings};
use crate::schedule::{command, targets};
use crate::sources::stripe::Account;
use crate::sources::stripe::pull::StripeStream;
use crate::sources::stripe::update::Objects;

const CHECK: &str = "edits can be written back";

pub const PROBE: Probe = Probe {
    name: "a dropdown and the format for text leave a cell's value as it is",
    run: |tab| {
        let rule =
            json!({"condition": {"type": "ONE_OF_LIST", "values": [{"userEnteredValue": "a"}]}, "showCustomUi": true});
        let cell = json!({"dataValidation": rule, "userEnteredFormat": {"numberFormat": {"type": "TEXT"}}});
        let range = json!({"sheetId": tab.id, "startRowIndex": 1, "endColumnIndex": 1});
        let style = json!({"repeatCell": {"range": range, "cell": cell, "fields": "dataValidation,userEnteredFormat.numberFormat"}});
        Box::pin(tab.values_after(json!([style, tab.put(3, &[json!({"userEnteredValue": {"numberValue": 7}})])])))
    },
    expected: r#"[["h"], ["a"], ["b"], [7]]"#,
    impact: Impact::Limited("An editable column may show edits that nobody made. `style: plain` leaves it unstyled."),
};

/// One finding for each stream that has editable columns. No check changes anything.
pub async fn examine(config: &Config) -> Vec<Finding> {
    let mut outcomes = Vec::new();
    for job in config.jobs().map(|all| all.jobs).unwrap_or_default() {
        match (&job.write_back, targets::table_of(&job)) {
            (Some((program, _)), _) => outcomes.push((job.stream.name.clone(), command::find(program))),
            (None, Some(table)) if !job.stream.editable.is_empty() => {
                outcomes.push((job.stream.name.clone(), table.check(&job.stream.editable).await))
            }
            (None, _) => {}
        }
    }
    // The check of the key has said why there are no streams, if there are none.
    for it in config.stripe_streams(&[], false).unwrap_or_default() {
        if !it.stream.editable.is_empty() && !config.has_write_back(&it.stream.name) {
            outcomes.push((it.stream.name.clone(), check_stripe(it).await));
        }
    }
    let finding = |(name, outcome): (String, Result<()>)| {
        Finding::required(CHECK, outcome.map_err(|error| error.at(format_args!("stream {name:?}"))))
    };
    outcomes.into_iter().map(finding).collect()
}

async fn check_stripe(StripeStream { resource, credentials, .. }: StripeStream) -> Result<()> {
    let mut account = Account::identify(credentials, &Warnings::default()).await?;
    Objects { client: account.client(), resource }.check().await
}
