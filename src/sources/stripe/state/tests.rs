//! Where a stream starts in a tab that release 0.1.0 filled.

use pretty_assertions::assert_eq;

use super::*;
use crate::model::stream::Money;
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
    let tab = serde_json::from_str(&tab).unwrap();
    StreamState::resume(Resource::named("invoices").unwrap(), &stream, Some(&tab), (&owner, NOW), &scope)
}

#[test]
fn its_cursor_is_followed_from_where_it_stood() {
    let state = resume(r#"["total","number"],["payment.capture_before","number"]"#, FOLLOW, |_| ()).unwrap();
    assert_eq!((state.position(), state.cursor.since), (None, 1_599_990_000));
    assert!(!state.is_due(&Scope { resync_period: Some(60), ..Scope::default() }, NOW + 59));

    let state = resume(r#"["total","number"]"#, r#"{"backfill":{"list":0,"after":"in_1"}}"#, |_| ()).unwrap();
    assert_eq!((state.position().unwrap().after.as_deref(), state.stream.mode), (Some("in_1"), Mode::FullCdc));
}

#[test]
fn a_column_that_it_lacks_is_filled() {
    let pick = |stream: &mut Stream| stream.columns = Some([("total".into(), None)].into_iter().collect());
    assert_eq!(resume(r#"["total","number"]"#, FOLLOW, pick).unwrap().stream.mode, Mode::FullCdc);
    assert_eq!(resume(r#"["status","text"]"#, FOLLOW, pick).unwrap().stream.mode, Mode::Mirror);
}

#[test]
fn a_percentage_that_it_took_for_money_is_converted_unasked_but_its_units_are_not() {
    let major = |stream: &mut Stream| stream.options.money = Money::Major;
    let columns = r#"["total","money"],["transfer_data.amount_percent","money"]"#;
    assert_eq!(resume(columns, FOLLOW, major).unwrap().stream.mode, Mode::Replace);
    for (refused, old) in [
        (resume(r#"["total","number"]"#, FOLLOW, major), "money: minor"),
        (resume(r#"["total","money"]"#, FOLLOW, |_| ()), "money: major"),
    ] {
        assert!(refused.is_err_and(|error| error.message.contains(old)), "{old}");
    }
}
