//! What is known of Stripe's objects without a schema: which fields are times, which are money, and which are secret.
//! The lists follow the types that Stripe publishes for the API versions 2025-02-24 and 2026-12-16.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::model::dialect::{Dialect, Sensitivity};

const OBJECTS: &str = "account account_link account_session apple_pay_domain application_fee balance_settings \
    balance_transaction bank_account capability card cash_balance charge confirmation_token connect_collection_transfer \
    coupon credit_note credit_note_line_item customer customer_balance_transaction customer_cash_balance_transaction \
    customer_session discount dispute ephemeral_key event fee_refund file file_link funding_instructions invoice \
    invoice_payment invoice_rendering_template invoiceitem line_item login_link mandate payment_attempt_record \
    payment_intent payment_intent_amount_details_line_item payment_link payment_method payment_method_configuration \
    payment_method_domain payment_record payout person plan price product product_feature promotion_code quote refund \
    reserve_transaction review scheduled_query_run setup_attempt setup_intent shipping_rate source \
    source_mandate_notification source_transaction subscription subscription_item subscription_schedule \
    tax_deducted_at_source tax_id tax_rate token topup transfer transfer_reversal usage_record usage_record_summary \
    webhook_endpoint";
/// Every type whose name starts with one of these and a dot is Stripe's, as `issuing.card` is.
const NAMESPACES: &str = "apps billing billing_portal checkout climate entitlements financial_connections forwarding \
    identity issuing product_catalog radar reporting reserve tax terminal test_helpers three_d_secure treasury";

/// Fields that hold Unix seconds wherever they appear.
const TIMES: &str = "_updated_at accepted_at active_from as_of automatically_finalizes_at billed_until \
    billing_cycle_anchor cancel_at canceled_at capture_before charge_attempt_at check_in_at checkin_at checkout_at \
    completed_at completes_at computed_timestamp confirmed_at created created_at current_deadline current_period_end \
    current_period_start data_available_end data_available_start data_load_time date deactivated_at deadline delayed_at \
    deletes_after delivered_at departure_at disabled_at due_by effective_at effective_date email_sent_at end end_date \
    end_time ended_at eta evaluated_at expected_at expected_deactivation_date expected_expiry_date expires expires_after \
    expires_at expires_on failed_at finalized_at frozen_time interval_end interval_start last_attempted_at \
    last_reported_at mandatory_at marked_uncollectible_at network_updated_at next_payment_attempt \
    next_pending_invoice_item_invoice next_refresh_available_at occurred_at paid_at pause_at period_end period_start \
    posted_at product_substituted_at received_at redeem_by refreshed_at registered_at release_after released_at \
    requested_at result_available_until resume_at resumes_at returned_at scheduled_release shipped_at start start_date \
    start_time started_at stored_at subscription_proration_date succeeded_at target_frozen_time tax_date timestamp \
    transacted_at transitioned_at trial_end trial_start updated updated_at void_at voided_at webhooks_delivered_at";
/// Times that Stripe gives as midnight in UTC when it means a day.
const DAYS: &str = "arrival_date available_on due_date expected_arrival_date expected_availability_date";

/// These lists are Stripe's own, which differ from ISO 4217 for ISK and MGA.
const NO_DECIMALS: &str = "bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf";
const THREE_DECIMALS: &str = "bhd jod kwd omr tnd";
const AMOUNTS: &str = "amount atm_fee balance cash_advances collection_threshold ending_balance fee net starting_balance \
    subtotal subtotal_excluding_tax tax tax_amount_exclusive tax_amount_inclusive total total_excluding_tax \
    unit_amount_excluding_tax";
/// Fields that are named like amounts but hold no money.
const NOT_AMOUNTS: &str = "amount_details amount_includes_iof amount_percent amount_type";
/// Every number in these objects is an amount.
const GROUPS_OF_AMOUNTS: &str = "balance_impact custom_unit_amount";
/// The members of these objects are amounts, each named by its currency.
const AMOUNTS_BY_CURRENCY: &str =
    "available cash current inbound_pending invoice_credit_balance minimum_balance_by_currency outbound_pending used";

/// The sites under stripe.com that ask for a login, or are meant for everyone. A link to any other is its own password.
const PUBLIC_SITES: &str = "buy dashboard docs donate js support www";

pub static STRIPE_DIALECT: StripeDialect = StripeDialect { name: "stripe", added_amounts: &[] };

#[derive(Debug)]
pub struct StripeDialect {
    pub name: &'static str,
    /// The paths of the amounts that a preset adds to Stripe's own.
    pub added_amounts: &'static [&'static str],
}

impl Dialect for StripeDialect {
    fn name(&self) -> &'static str {
        self.name
    }

    /// The sync engine adds `_account_id` to whatever it reads from Stripe, so any kind of object counts there.
    fn recognizes(&self, object: &str, has_field: &dyn Fn(&str) -> bool) -> bool {
        has_field("_account_id")
            || has_field("livemode")
            || object.split_once('.').map_or_else(|| is_listed(OBJECTS, object), |(it, _)| is_listed(NAMESPACES, it))
    }

    fn is_time(&self, path: &str) -> bool {
        self.is_day(path) || (!is_metadata(path) && is_listed(TIMES, last_two(path).1))
    }

    fn is_day(&self, path: &str) -> bool {
        !is_metadata(path) && is_listed(DAYS, last_two(path).1)
    }

    fn is_amount(&self, path: &str) -> bool {
        let (owner, name) = last_two(path);
        let is_money = match name.strip_suffix("_decimal").unwrap_or(name) {
            // Newer objects give money as `{value, currency}`.
            "value" => owner == "monetary" || is_amount_name(owner),
            "unit_cost" => !owner.is_empty(),
            name => {
                is_amount_name(name)
                    || is_listed(GROUPS_OF_AMOUNTS, owner)
                    || currency_in_path(path).is_some_and(|code| code == name)
            }
        };
        (is_money && !is_metadata(path)) || self.added_amounts.contains(&path)
    }

    /// The nearest currency counts: one that the path names, then one beside the amount, and so on out to the record's.
    fn currency(&self, path: &str, text_at: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        if let Some(code) = currency_in_path(path) {
            return Some(code.into());
        }
        // `presentment_amount` is in `presentment_currency`.
        let own = path.strip_suffix("_amount").map(|stem| format!("{stem}_currency"));
        let mut places = std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0));
        own.and_then(|own| text_at(&own)).or_else(|| {
            places.find_map(|place| {
                let beside = match place.rsplit_once('.') {
                    Some((owner, _)) if owner.ends_with("currency_conversion") => format!("{owner}.source_currency"),
                    Some((owner, _)) => format!("{owner}.currency"),
                    None => "currency".into(),
                };
                // `minimum_amount` is in `minimum_amount_currency`, and `spending_limits` in `spending_limits_currency`.
                text_at(&format!("{place}_currency")).or_else(|| text_at(&beside))
            })
        })
    }

    /// Most currencies have cents, and an unknown one is taken to have them too.
    fn decimals(&self, currency: &str) -> usize {
        let is_in = |list: &str| list.split(' ').any(|code| code.eq_ignore_ascii_case(currency));
        if is_in(NO_DECIMALS) {
            0
        } else if is_in(THREE_DECIMALS) {
            3
        } else {
            2
        }
    }

    /// With a client secret, anyone can complete or change a customer's payment.
    fn sensitivity_of_field(&self, name: &str) -> Option<Sensitivity> {
        let is_hosted_page = name.starts_with("hosted_") && name.ends_with("_url");
        match name {
            "client_secret" | "cvc" => Some(Sensitivity::Secret),
            "invoice_pdf" | "receipt_url" => Some(Sensitivity::Link),
            _ => is_hosted_page.then_some(Sensitivity::Link),
        }
    }

    fn secret_of(&self, object: &str) -> Option<&'static str> {
        match object {
            "apps.secret" => Some("payload"),
            "issuing.card" => Some("number"),
            _ => None,
        }
    }

    fn sensitivity_of_text(&self, text: &str) -> Option<Sensitivity> {
        if let Some(address) = text.strip_prefix("https://") {
            let (host, path) = address.split_once('/')?;
            // A Checkout page may be on the merchant's own domain.
            let is_private = host.strip_suffix(".stripe.com").is_some_and(|site| !is_listed(PUBLIC_SITES, site));
            return (is_private || path.starts_with("c/pay/cs_")).then_some(Sensitivity::Link);
        }
        let is_secret = match text.split_once('_')? {
            ("whsec", _) => true,
            ("ek" | "rk" | "sk", rest) => rest.starts_with("live_") || rest.starts_with("test_"),
            ("cs" | "pi" | "seti" | "src" | "vs", rest) => rest.contains("_secret_"),
            _ => false,
        };
        is_secret.then_some(Sensitivity::Secret)
    }

    fn may_be_sensitive(&self, json: &str) -> bool {
        // Every value of every record is searched, and most are short. An escape may hide a small letter or `_`.
        static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
            let marks = ["secret", "cvc", "whsec_", "k_live_", "k_test_", "https", r"\u005", r"\u006", r"\u007"];
            AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(marks).expect("the marks are few and short")
        });
        MARKS.is_match(json)
    }
}

fn is_amount_name(name: &str) -> bool {
    (is_listed(AMOUNTS, name) || name.starts_with("amount_") || name.ends_with("_amount"))
        && !is_listed(NOT_AMOUNTS, name)
}

fn currency_in_path(path: &str) -> Option<&str> {
    let (owner, name) = last_two(path);
    if name.len() == 3 && is_listed(AMOUNTS_BY_CURRENCY, owner) {
        return Some(name);
    }
    path.split_once("currency_options.")?.1.split_once('.').map(|(code, _)| code)
}

fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

/// The name of the object that a field is in, which is empty at the top, and the field's own name.
fn last_two(path: &str) -> (&str, &str) {
    let (owner, name) = path.rsplit_once('.').unwrap_or(("", path));
    (owner.rsplit('.').next().unwrap_or(owner), name)
}

/// Metadata is the user's own, so its field names mean nothing to Stripe.
fn is_metadata(path: &str) -> bool {
    path.contains("metadata.")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::tz::TimeZone;
    use pretty_assertions::assert_eq;

    use super::*;
    use crate::convert::{Fields, RecordConverter};
    use crate::error::Warnings;
    use crate::model::cell::CellKind::{self, Money as Major, Number, Time};
    use crate::model::change::{Field, Op};
    use crate::model::stream::{Mode, Money, Stream, StreamOptions};

    /// Converts a record for a tab in major units whose clock is six hours behind UTC.
    fn convert(json: &str, flatten: bool) -> Vec<Field> {
        let stream = Stream {
            dialect: Some(&STRIPE_DIALECT),
            options: StreamOptions { money: Money::Major, flatten, ..StreamOptions::default() },
            zone: TimeZone::fixed(jiff::tz::offset(-6)),
            ..Stream::new("s", Mode::AppendOnly, vec![])
        };
        RecordConverter::new(Arc::new(stream), &Warnings::default())
            .change(Op::Put, &Fields::parse(json).unwrap())
            .unwrap()
            .fields
    }

    /// Checks the cell of the record's last field.
    #[track_caller]
    fn check(members: &str, kind: CellKind, text: &str) {
        let field = convert(&format!("{{{members}}}"), true).pop().unwrap();
        assert_eq!((field.kind, field.value.canonical_text().to_string().as_str()), (kind, text), "{members}");
    }

    #[test]
    fn only_stripes_own_fields_become_times() {
        check(r#""object":"customer","created":1577858400"#, Time, "43831");
        check(r#""object":"issuing.card","created":1577858400"#, Time, "43831");
        check(r#""object":"fee_refund","created":1577858400"#, Time, "43831");
        check(r#""object":"car","created":1577858400"#, Number, "1577858400");
        check(r#""object":"car","_account_id":"acct_1","created":1577858400"#, Time, "43831");
        check(r#""object":"car","livemode":true,"created":1577858400"#, Time, "43831");
        check(r#""_account_id":"acct_1","start":1"#, Number, "1");
    }

    #[test]
    fn a_day_given_as_midnight_in_utc_stays_that_day() {
        check(r#""object":"payout","arrival_date":1577836800"#, Time, "43831");
        check(r#""object":"invoice","due_date":1577901600"#, Time, "43831.5");
        check(r#""object":"payout","created":1577836800"#, Time, "43830.75");
    }

    #[test]
    fn an_amount_is_converted_by_its_own_currency() {
        for (members, text) in [
            (r#""amount":1234"#, "12.34"),
            (r#""currency_options":{"kwd":{"unit_amount":1234}}"#, "1.234"),
            (r#""presentment_details":{"presentment_currency":"jpy","presentment_amount":1234}"#, "1234"),
            (r#""currency_conversion":{"source_currency":"JPY","amount_total":1234}"#, "1234"),
            (r#""merchant_currency":"jpy","merchant_amount":1234"#, "1234"),
            (r#""merchant_currency":"jpy","amount":1234"#, "12.34"),
            (r#""restrictions":{"minimum_amount_currency":"jpy","minimum_amount":1234}"#, "1234"),
            (r#""price":{"currency":"jpy","custom_unit_amount":{"minimum":1234}}"#, "1234"),
            (r#""coupon":{"currency":null,"amount_off":1234}"#, "12.34"),
            (r#""invoice_credit_balance":{"jpy":1234}"#, "1234"),
            (r#""amount_refunded":{"currency":"jpy","value":1234}"#, "1234"),
        ] {
            check(&format!(r#""object":"charge","currency":"usd",{members}"#), Major, text);
        }
    }

    #[test]
    fn other_numbers_are_left_alone() {
        for members in
            [r#""metadata":{"amount":25}"#, r#""transfer_data":{"amount_percent":25}"#, r#""alert":{"value":25}"#]
        {
            check(&format!(r#""object":"charge","currency":"usd",{members}"#), Number, "25");
        }
    }

    #[test]
    fn a_secret_or_a_private_link_reaches_no_cell() {
        for (json, cells) in [
            (r#"{"object":"payment_intent","client_secret":"hush","a":1}"#, "payment_intent 1"),
            (
                r#"{"object":"invoice","a":[{"b":{"client_secret":"hush","c":1.10}},2]}"#,
                r#"invoice [{"b":{"c":1.10}},2]"#,
            ),
            (r#"{"object":"invoice","a":"{\"client_secret\":\"hush\",\"b\":1}"}"#, r#"invoice {"b":1}"#),
            (r#"{"object":"invoice","payment_intent.client_secret":"hush"}"#, "invoice"),
            (r#"{"object":"invoice","a":{"b":"about client_secret"}}"#, r#"invoice {"b":"about client_secret"}"#),
            (r#"{"id":"pi_1","client_secret":"pi_1_secret_hush"}"#, "pi_1"),
            (r#"{"object":"customer","a":"sk_\u006cive_hush"}"#, "customer"),
            (r#"{"object":"customer","a":{"b":"sk_\u006cive_hush","c":1}}"#, r#"customer {"c":1}"#),
            (
                r#"{"object":"customer","a":"Bearer sk_live_hush, or https://invoice.stripe.com/i/hush now"}"#,
                "customer Bearer , or  now",
            ),
            (
                r#"{"object":"webhook_endpoint","secret":"whsec_hush","url":"https://example.com/hook"}"#,
                "webhook_endpoint https://example.com/hook",
            ),
            (r#"{"object":"credit_note","pdf":"https://pay.stripe.com/credit_notes/hush"}"#, "credit_note"),
            (
                r#"{"object":"payment_intent","a":{"receipt_url":"https://pay.example.com/hush","b":1}}"#,
                r#"payment_intent {"b":1}"#,
            ),
            (r#"{"object":"payment_link","url":"https://buy.stripe.com/1"}"#, "payment_link https://buy.stripe.com/1"),
            (r#"{"id":"in_1","hosted_invoice_url":"https://invoice.stripe.com/i/hush"}"#, "in_1"),
            (r#"{"id":"taxi","receipt_url":"https://example.com/1"}"#, "taxi https://example.com/1"),
            (r#"{"id":"app","client_secret":"not from Stripe"}"#, "app not from Stripe"),
        ] {
            let texts: Vec<_> =
                convert(json, false).iter().map(|field| field.value.canonical_text().to_string()).collect();
            assert_eq!(texts.join(" "), cells);
        }
    }
}
