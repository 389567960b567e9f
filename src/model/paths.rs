//! Dotted paths into JSON. The JSON stays unparsed, so numbers keep every digit.

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::text::header_letters;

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

/// Whether two paths differ by no more than a slip of the finger, punctuation or a unit in brackets. Numbered fields, such
/// as `line1` and `line2`, are not near, and nor is a field that a pipeline has marked with an underscore.
pub fn is_near(path: &str, field: &str) -> bool {
    let [a, b] = [path, field].map(|name| {
        let name = name.split(['(', '[']).next().unwrap_or(name);
        header_letters(name).filter(|letter| letter.is_alphabetic()).collect::<String>()
    });
    let last = |name: &'_ str| name.rsplit('.').next().unwrap_or(name).to_owned();
    let digits = |name: &str| last(name).matches(char::is_numeric).collect::<String>();
    let slips = usize::from(last(path).chars().count() >= 4);
    path.starts_with('_') == field.starts_with('_')
        && digits(path) == digits(field)
        && strsim::damerau_levenshtein(&a, &b) <= slips
}

/// The JSON that a path leads to.
pub fn find<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    if path.is_empty() {
        return Some(json);
    }
    children(json)?.into_iter().find_map(|(name, child)| find(child, under(path, &name)?))
}

/// Writes an object or a list again, or returns `None` if `edit` changes none of its `children`. `edit` gives `None`
/// to remove a child, and `Some(None)` to leave it. A removed item becomes null, so that the others keep their indexes.
pub fn edit_children(
    json: &str,
    children: Vec<(String, &str)>,
    edit: impl Fn(&str, &str) -> Option<Option<String>>,
) -> Option<String> {
    let is_list = json.trim_start().starts_with('[');
    let (mut kept, mut has_changed) = (Vec::new(), false);
    for (name, old) in children {
        let new = edit(&name, old).or(is_list.then(|| Some("null".into())));
        let new = new.as_ref().map(|new| new.as_deref().unwrap_or(old));
        has_changed |= new != Some(old);
        kept.extend(new.map(|new| if is_list { new.to_owned() } else { format!("{}:{new}", serde_json::json!(name)) }));
    }
    let kept = kept.join(",");
    has_changed.then(|| if is_list { format!("[{kept}]") } else { format!("{{{kept}}}") })
}
