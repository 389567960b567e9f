//! Stripe's dialect, with the derived amounts. Their names are too common to count as money in every input.

use crate::model::dialect::Dialect;
use crate::sources::stripe::StripeDialect;

/// A stream in this dialect gets the derived fields.
#[derive(Debug)]
pub struct FinanceDialect;

impl Dialect for FinanceDialect {
    fn name(&self) -> &'static str {
        "finance"
    }

    fn is_amount(&self, path: &str) -> bool {
        matches!(path, "billed" | "mrr") || StripeDialect.is_amount(path)
    }

    fn recognizes(&self, object: &str, has_field: &dyn Fn(&str) -> bool) -> bool {
        StripeDialect.recognizes(object, has_field)
    }

    fn is_time(&self, path: &str) -> bool {
        StripeDialect.is_time(path)
    }

    fn is_day(&self, path: &str) -> bool {
        StripeDialect.is_day(path)
    }

    fn currency(&self, path: &str, text_at: &dyn Fn(&str) -> Option<String>) -> Option<String> {
        StripeDialect.currency(path, text_at)
    }

    fn decimals(&self, currency: &str) -> usize {
        StripeDialect.decimals(currency)
    }

    fn secret_field(&self) -> &'static str {
        StripeDialect.secret_field()
    }

    fn is_secret(&self, text: &str) -> bool {
        StripeDialect.is_secret(text)
    }
}
