//! What a service's records mean where no schema says so. Conversion asks a [`Dialect`], and knows no service itself.

use std::fmt::Debug;

/// The field that names the type of a dialect's record.
pub const OBJECT: &str = "object";

pub trait Dialect: Debug + Sync {
    /// Two dialects with the same name are equal.
    fn name(&self) -> &'static str;

    /// Whether a record is one of the service's own, given the text of its `object` field and a test for other fields.
    fn recognizes(&self, object: &str, has_field: &dyn Fn(&str) -> bool) -> bool;

    /// Whether the field at a dotted path holds Unix seconds.
    fn is_time(&self, path: &str) -> bool;

    /// Whether a time at this path stands for a calendar day when it is midnight in UTC.
    fn is_day(&self, path: &str) -> bool;

    /// Whether the field at a dotted path holds money in minor units.
    fn is_amount(&self, path: &str) -> bool;

    /// Returns the currency of the amount at `path`. `text_at` gives the record's text at another path.
    fn currency(&self, path: &str, text_at: &dyn Fn(&str) -> Option<String>) -> Option<String>;

    /// Returns how many digits of an amount in minor units follow the decimal point.
    fn decimals(&self, currency: &str) -> usize;

    /// What a field with this name holds, at whatever depth it is.
    fn sensitivity_of_field(&self, name: &str) -> Option<Sensitivity>;

    /// The field that is a secret only in this kind of record, given the text of its `object` field.
    fn secret_of(&self, object: &str) -> Option<&'static str>;

    /// What a text is, by its form.
    fn sensitivity_of_text(&self, text: &str) -> Option<Sensitivity>;

    /// A quick test that is true of any JSON or text with something sensitive in it.
    fn may_be_sensitive(&self, json: &str) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sensitivity {
    /// It reaches no cell.
    Secret,
    /// A link that opens with no login. It reaches a cell only if `columns` names it.
    Link,
}

impl PartialEq for dyn Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for dyn Dialect {}
