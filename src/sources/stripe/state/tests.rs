//! Where a stream starts in a tab of format 1, whose cursor does not say how the tab was listed.

use pretty_assertions::assert_eq;

use super::*;
use crate::model::stream::{Mode, Money};
use crate::sources::stripe::STRIPE_DIALECT;

const NOW: i64 = 1_600_000_000;
const FOLLOW: &str = r#""follow""#;

fn resume(columns: &str, phase: &str, change: impl FnOnce(&mut Stream)) -> Result<StreamState> {
    let tab = format!(
        r#"{{"format":1,"sheet":7,"stream":"invoices","name":"invoices","key":["id"],"columns":[["id","text"],{columns}],
        "stamp":{{"sequence":9,"flush":"abcdefgh"}},"progress":{{"stripe":{{"account":"acct_1","livemode":false,
        "resource":"invoices","phase":{phase},"since":1599990000,"pending":null}}}}}}"#
    );
    let mut stream =
        Stream { dialect: Some(&STRIPE_DIALECT), ..Stream::new("invoices", Mode::FullCdc, vec!["id".into()]) };
    change(&mut stream);
    let owner = Owner { account: Some("acct_1".into()), livemode: false };
    let scope = Scope { resync_period: Some(7 * 86_400), ..Scope::default() };
    let mut tab = serde_json::from_str(&tab).unwrap();
    crate::migrate::upgrade_tab(&mut tab);
    StreamState::resume(Resource::named("invoices").unwrap(), &stream, Some(&tab), (&owner, NOW), &scope)
}

#[test]
fn it_is_listed_once_more_and_then_followed() {
    for phase in [FOLLOW, r#"{"backfill":{"list":0,"after":"in_1"}}"#] {
        let state = resume(r#"["total","number"]"#, phase, |_| ()).unwrap();
        assert_eq!((state.position().unwrap().after, state.intent), (None, Intent::Mirror));
        assert_eq!(state.cursor.listing.selection, selection(&state.stream, None));
    }
}

#[test]
fn a_percentage_that_it_took_for_money_is_converted_unasked_but_its_units_are_not() {
    let major = |stream: &mut Stream| stream.options.money = Money::Major;
    let columns = r#"["total","money"],["transfer_data.amount_percent","money"]"#;
    assert_eq!(resume(columns, FOLLOW, major).unwrap().intent, Intent::Replace);
    for (refused, old) in [
        (resume(r#"["total","number"]"#, FOLLOW, major), "money: minor"),
        (resume(r#"["total","money"]"#, FOLLOW, |_| ()), "money: major"),
    ] {
        assert!(refused.is_err_and(|error| error.message.contains(old)), "{old}");
    }
}
