//! Dotted paths into JSON. The JSON stays unparsed, so numbers keep every digit.

use indexmap::IndexMap;
use serde_json::value::RawValue;

/// The members of an object, or the items of a list under their indexes. It is `None` for anything else.
pub fn children(json: &str) -> Option<Vec<(String, &str)>> {
    match json.trim_start().as_bytes().first()? {
        b'{' => {
            let members: IndexMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            Some(members.into_iter().map(|(name, value)| (name, value.get())).collect())
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            Some(items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item.get())).collect())
        }
        _ => None,
    }
}

/// What is left of `path` under the field `parent`. It is empty if they are the same.
pub fn under<'a>(path: &'a str, parent: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(parent)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// The JSON that a path leads to.
pub fn find<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    if path.is_empty() {
        return Some(json);
    }
    children(json)?.into_iter().find_map(|(name, child)| find(child, under(path, &name)?))
}
