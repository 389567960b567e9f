//! Takes a dialect's secrets and private links out of records and cells.

use indexmap::IndexMap;

use super::dialect::{Dialect, Sensitivity};
use super::paths;
use super::stream::Stream;

#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    dialect: &'static dyn Dialect,
    kept_links: KeptLinks<'a>,
}

#[derive(Clone, Copy)]
enum KeptLinks<'a> {
    All,
    Named(Option<&'a IndexMap<String, Option<String>>>),
}

impl<'a> Redactor<'a> {
    /// For what reaches the stream's cells.
    pub fn of(stream: &'a Stream) -> Option<Self> {
        Some(Self { dialect: stream.dialect?, kept_links: KeptLinks::Named(stream.columns.as_ref()) })
    }

    /// For what stays on this machine, as a skipped record does.
    pub fn of_secrets(dialect: &'static dyn Dialect) -> Self {
        Self { dialect, kept_links: KeptLinks::All }
    }

    /// Whether the field at a dotted path goes as a whole, by its name or by the form of its `text`.
    pub fn drops(self, path: &str, text: Option<&str>) -> bool {
        match self.by_name(path).or_else(|| self.dialect.sensitivity_of_text(text?)) {
            None => false,
            Some(Sensitivity::Secret) => true,
            Some(Sensitivity::Link) => match self.kept_links {
                KeptLinks::All => false,
                KeptLinks::Named(columns) => !columns.is_some_and(|columns| columns.contains_key(path)),
            },
        }
    }

    fn by_name(self, path: &str) -> Option<Sensitivity> {
        self.dialect.sensitivity_of_field(memchr::memrchr(b'.', path.as_bytes()).map_or(path, |dot| &path[dot + 1..]))
    }

    /// A quick test that is true of any field which `drops` or `clean` would touch, given its JSON or its text.
    pub fn may_touch(self, path: &str, json: &str) -> bool {
        self.dialect.may_be_sensitive(json) || self.by_name(path).is_some()
    }

    /// The field that is a secret only in a record whose `object` field has this text.
    pub fn secret_of(self, object: &str) -> Option<&'static str> {
        self.dialect.secret_of(object)
    }

    /// Whether a text or some JSON has a part whose very form is sensitive, whatever record it is from.
    pub fn finds_in(self, json: &str) -> bool {
        self.dialect.may_be_sensitive(json)
            && parts(json).any(|piece| self.dialect.sensitivity_of_text(piece).is_some())
    }

    /// Returns the JSON or the text at `path` without what is sensitive inside it, or `None` if nothing is.
    pub fn clean(self, path: &str, json: &str) -> Option<String> {
        if !self.dialect.may_be_sensitive(json) {
            return None;
        }
        if !json.starts_with(['{', '[']) {
            return self.clean_text(path, json);
        }
        let Some(children) = paths::children(json) else {
            // JSON that was cut short cannot be taken apart, but its texts can be told by their form.
            let pieces = json.split('"').map(|piece| if self.drops("", Some(piece)) { "" } else { piece });
            let cleaned = pieces.collect::<Vec<_>>().join("\"");
            return self.clean_text(path, &cleaned).or(Some(cleaned)).filter(|cleaned| cleaned != json);
        };
        paths::edit_children(json, children, |name, child| {
            let path = if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
            let text = child.starts_with('"').then(|| serde_json::from_str::<String>(child).ok()).flatten();
            if self.drops(&path, text.as_deref()) { None } else { Some(self.clean(&path, child)) }
        })
    }

    /// A secret or a link may stand in a sentence, or in another link's query, as in `payment_intent_client_secret=…`.
    fn clean_text(self, path: &str, text: &str) -> Option<String> {
        let mut cleaned = text.to_owned();
        for part in parts(text).filter(|part| self.drops(path, Some(part))) {
            cleaned = cleaned.replace(part, "");
        }
        Some(cleaned).filter(|cleaned| cleaned != text)
    }
}

/// The links in a text, and then its words.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    let is_end = |letter: char| letter.is_whitespace() || ['"', '\\', '<'].contains(&letter);
    let links = text.match_indices("https://").filter_map(move |(at, _)| text[at..].split(is_end).next());
    links.chain(text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_'))
}
