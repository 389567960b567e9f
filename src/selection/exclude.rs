//! A stream's `exclude`: the dotted paths that reach no cell, not inside JSON either.

use super::filter::digest;
use crate::model::paths::{children, edit_children};
use crate::text::header_letters;

/// Paths that reach no cell. One that passes a list with no index applies to each of its items.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exclusions(pub Vec<String>);

impl Exclusions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn digest(&self) -> Option<String> {
        digest(self.0.iter().map(String::as_str))
    }

    /// Whether all of the field is excluded.
    pub fn covers(&self, field: &str) -> bool {
        self.0.iter().any(|path| descend(path, field) == Some(""))
    }

    /// Whether a path names the field, to exclude all or a part of it.
    pub fn touches(&self, field: &str) -> bool {
        self.0.iter().any(|path| descend(path, field).is_some_and(|rest| rest != path))
    }

    /// The paths that lead into the field's value.
    pub fn inside(&self, field: &str) -> Self {
        let paths = self.0.iter().filter_map(|path| descend(path, field));
        Self(paths.filter(|rest| !rest.is_empty()).map(str::to_owned).collect())
    }

    /// Returns an object or a list without the excluded parts, or `None` if it has none.
    ///
    /// JSON that cannot be read, such as a truncated cell, becomes null if it names an excluded member.
    pub fn remove_from(&self, json: &str) -> Option<String> {
        if self.is_empty() || !json.trim_start().starts_with(['{', '[']) {
            return None;
        }
        let Some(children) = children(json) else {
            let is_named = |path: &String| {
                path.rsplit('.').next().is_some_and(|name| json.split('"').any(|piece| is_same_name(name, piece)))
            };
            return self.0.iter().any(is_named).then(|| "null".into());
        };
        edit_children(json, children, |name, child| (!self.covers(name)).then(|| self.inside(name).remove_from(child)))
    }
}

/// What is left of an excluded path once it has followed `field`. It is empty if the field is at or under the path.
fn descend<'a>(mut path: &'a str, field: &str) -> Option<&'a str> {
    let is_index = |step: &str| !step.is_empty() && step.bytes().all(|byte| byte.is_ascii_digit());
    for step in field.split('.') {
        let (next, rest) = path.split_once('.').unwrap_or((path, ""));
        match is_same_name(next, step) {
            true if rest.is_empty() => return Some(""),
            true => path = rest,
            false if is_index(step) && !is_index(next) => {}
            false => return None,
        }
    }
    Some(path)
}

/// Names match as headers do. But a leading underscore marks a field that a pipeline has added, such as `_updated_at`.
fn is_same_name(a: &str, b: &str) -> bool {
    a.starts_with('_') == b.starts_with('_') && header_letters(a).eq(header_letters(b))
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn excluded_parts_leave_json_and_the_rest_keeps_its_digits() {
        for (path, json, left) in [
            ("a", r#"{"a":1,"b":1.10}"#, Some(r#"{"b":1.10}"#)),
            ("a.b", r#"{"a":{"b":1,"c":2},"b":3}"#, Some(r#"{"a":{"c":2},"b":3}"#)),
            ("a.b", r#"{"a.b":1,"ab":2}"#, Some(r#"{"ab":2}"#)),
            ("a.b", r#"{"a":[{"b":1},{"b":2,"c":3},4]}"#, Some(r#"{"a":[{},{"c":3},4]}"#)),
            ("1.b", r#"[{"b":1},{"b":2}]"#, Some(r#"[{"b":1},{}]"#)),
            ("0", "[1,2]", Some("[null,2]")),
            ("a", r#"{"\u0061":1,"a":2}"#, Some("{}")),
            ("a", r#"{"a":"cut off… [truncated]"#, Some("null")),
            ("a", "[not JSON]", None),
            ("pay", r#"{"pay":1,"pay_2":2,"pay_day":3}"#, Some(r#"{"pay_2":2,"pay_day":3}"#)),
            ("card_number", r#"{"Card Number":1,"_card_number":2}"#, Some(r#"{"_card_number":2}"#)),
            ("a", r#"{"b":{"a":1}}"#, None),
        ] {
            let exclusions = Exclusions(vec![path.into()]);
            assert_eq!(exclusions.remove_from(json).as_deref(), left, "{path} from {json}");
            assert_eq!(left.and_then(|left| exclusions.remove_from(left)), None, "a second time changes nothing");
        }
    }

    #[test]
    fn a_path_covers_the_fields_under_it() {
        let exclusions = Exclusions(vec!["address".into(), "items.price".into()]);
        let fields = ["address", "address.city", "addressee", "items", "items.0.price.id", "items.0.plan"];
        assert_eq!(fields.map(|field| exclusions.covers(field)), [true, true, false, false, true, false]);
    }
}
