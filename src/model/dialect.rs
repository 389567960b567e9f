//! What a service's records mean where no schema says so. Conversion asks a [`Dialect`], and knows no service itself.

use std::fmt::Debug;

use super::paths;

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

    /// The name of the field that must never be stored, at whatever depth it is.
    fn secret_field(&self) -> &'static str;

    /// Whether a text has the form of that field's values.
    fn is_secret(&self, text: &str) -> bool;
}

impl PartialEq for dyn Dialect {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for dyn Dialect {}

/// Whether the field at a dotted path is the secret one.
pub fn is_secret_field(dialect: &dyn Dialect, path: &str) -> bool {
    path.rsplit('.').next() == Some(dialect.secret_field())
}

/// Returns the JSON or text without the secret, as a field at any depth or in a link. It is `None` if there is none.
pub fn remove_from(dialect: &dyn Dialect, json: &str) -> Option<String> {
    let secret = dialect.secret_field();
    if !json.contains(secret) {
        return None;
    }
    if !json.starts_with(['{', '[']) {
        return remove_from_links(dialect, json);
    }
    let Some(children) = paths::children(json) else {
        // JSON that was cut short cannot be taken apart, but its secrets can be told by their form.
        let pieces = json.split('"').map(|piece| if dialect.is_secret(piece) { "" } else { piece });
        let cleaned = pieces.collect::<Vec<_>>().join("\"");
        return remove_from_links(dialect, &cleaned).or(Some(cleaned)).filter(|cleaned| cleaned != json);
    };
    let is_list = json.starts_with('[');
    let mut has_changed = children.iter().any(|(name, _)| name == secret);
    let mut kept = Vec::new();
    for (name, child) in children.into_iter().filter(|(name, _)| name != secret) {
        let cleaned = remove_from(dialect, child);
        has_changed |= cleaned.is_some();
        let child = cleaned.as_deref().unwrap_or(child);
        kept.push(if is_list { child.to_owned() } else { format!("{}:{child}", serde_json::json!(name)) });
    }
    let kept = kept.join(",");
    has_changed.then(|| if is_list { format!("[{kept}]") } else { format!("{{{kept}}}") })
}

/// A link that sends a customer on to their bank has the secret in its query, as in `payment_intent_client_secret=…`.
fn remove_from_links(dialect: &dyn Dialect, text: &str) -> Option<String> {
    let pieces = text.split('=').enumerate().map(|(index, piece)| {
        let end = piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(piece.len());
        if index > 0 && dialect.is_secret(&piece[..end]) { &piece[end..] } else { piece }
    });
    Some(pieces.collect::<Vec<_>>().join("=")).filter(|cleaned| cleaned != text)
}
