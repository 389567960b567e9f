//! Holds a record's fields as an adapter found them. JSON stays unparsed, so that numbers keep every digit.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::json_scan::{self, ObjectScanner};
use crate::model::paths;
use crate::selection::exclude::Exclusions;

const USUAL_FIELDS: usize = 24;

#[derive(Clone, Debug)]
pub enum Input<'a> {
    /// The text is valid JSON with no space around it.
    Json(&'a str),
    Cell(Value),
    Time(Moment),
    /// Text, such as `N/A`, in a column that keeps this other kind.
    Misfit(CellKind, Value),
}

impl<'a> Input<'a> {
    pub fn json(&self) -> Option<&'a str> {
        match self {
            Self::Json(json) => Some(json),
            Self::Cell(_) | Self::Time(_) | Self::Misfit(..) => None,
        }
    }

    /// Returns the text, if the input is a JSON string.
    pub fn as_str(&self) -> Option<Cow<'a, str>> {
        let json = self.json()?;
        let inner = json.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') { serde_json::from_str(json).ok().map(Cow::Owned) } else { Some(inner.into()) }
    }

    /// Returns the text of a short, non-empty string with no escape. This most common input needs no further checks.
    #[inline(always)]
    pub(super) fn plain_text(&self) -> Option<&'a str> {
        let rest = self.json()?.strip_prefix('"').filter(|rest| (2..256).contains(&rest.len()))?;
        let (text, after) = rest.split_at(json_scan::unescaped_length(rest));
        (after == "\"").then_some(text)
    }

    /// Returns the cell for null, a boolean or a small integer, which need no further checks either.
    #[inline(always)]
    pub(super) fn plain_scalar(&self) -> Option<Value> {
        match self.json()? {
            "null" => Some(Value::Blank),
            "true" => Some(Value::Bool(true)),
            "false" => Some(Value::Bool(false)),
            json => json.parse::<i32>().ok().map(|integer| Value::Number(integer.into())),
        }
    }

    pub fn is_nested(&self) -> bool {
        self.json().is_some_and(|json| json.starts_with(['{', '[']))
    }

    /// Returns the value without its excluded parts, or `None` if it has none. JSON that is held as text counts too.
    pub(super) fn without(&self, excluded: &Exclusions) -> Option<Input<'static>> {
        let shorter = match self {
            _ if excluded.is_empty() => None,
            Self::Json(json) if json.starts_with('"') => excluded.remove_from(&decode_lossy(json)),
            Self::Json(json) => excluded.remove_from(json),
            Self::Cell(value) | Self::Misfit(_, value) => excluded.remove_from(&value.canonical_text()),
            Self::Time(_) => None,
        };
        shorter.map(|json| Input::Cell(Value::text(compact(&json))))
    }

    /// Returns whether JavaScript would treat the value as true.
    pub fn is_truthy(&self) -> bool {
        self.json().is_some_and(|json| !matches!(json, "null" | "false" | "\"\"") && json.parse() != Ok(0.0))
    }
}

/// The fields are in the order of the source. Where a name repeats, the last one counts.
#[derive(Clone, Debug, Default)]
pub struct Fields<'a>(pub Vec<(Cow<'a, str>, Input<'a>)>);

impl<'a> Fields<'a> {
    /// Returns `None` unless `json` is an object.
    pub fn parse(json: &'a str) -> Option<Self> {
        json.starts_with('{').then(|| Self::from_json(json).ok())?
    }

    pub fn from_json(json: &'a str) -> serde_json::Result<Self> {
        json_scan::parse(json, Self::scan)
    }

    pub fn scan(json: &mut ObjectScanner<'a>) -> Option<Self> {
        let mut fields = Vec::with_capacity(USUAL_FIELDS);
        json.object(|name, json| json.value().map(|value| fields.push((name.into(), Input::Json(value)))))?;
        Some(Self(fields))
    }

    pub fn get(&self, name: &str) -> Option<&Input<'a>> {
        self.0.iter().rev().find(|(field, _)| field == name).map(|(_, input)| input)
    }

    /// Returns the field with exactly this name, or else the one that the dotted path leads to. A number in the
    /// path is an index into a list.
    pub fn at_path(&self, path: &str) -> Option<Input<'a>> {
        self.get(path).cloned().or_else(|| {
            path.match_indices('.').find_map(|(dot, _)| {
                let (json, rest) = (self.get(&path[..dot])?.json()?, &path[dot + 1..]);
                if json.starts_with('[') && !rest.is_empty() {
                    paths::find(json, rest).map(Input::Json)
                } else {
                    Self::parse(json)?.at_path(rest)
                }
            })
        })
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct MemberName<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Entries;
        impl<'de> Visitor<'de> for Entries {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::with_capacity(USUAL_FIELDS);
                while let Some((MemberName(name), json)) = map.next_entry::<MemberName<'de>, &'de RawValue>()? {
                    fields.push((name, Input::Json(json.get())));
                }
                Ok(Fields(fields))
            }
        }
        deserializer.deserialize_map(Entries)
    }
}

/// Returns the same JSON with no spaces and no needless escapes. Numbers keep their digits.
pub fn compact(json: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(quote) = rest.find('"') {
        out.extend(rest[..quote].split_ascii_whitespace());
        let mut escaped = false;
        let closes = |byte: u8| {
            let closes = byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            closes
        };
        let end = rest.bytes().skip(quote + 1).position(closes).map_or(rest.len(), |inner| quote + inner + 2);
        let string = &rest[quote..end];
        let plainer = || serde_json::to_string(&serde_json::from_str::<String>(string).ok()?).ok();
        out.push_str(string.contains('\\').then(plainer).flatten().as_deref().unwrap_or(string));
        rest = &rest[end..];
    }
    out.extend(rest.split_ascii_whitespace());
    out
}

/// Returns JSON text with U+FFFD for each escape of a lone surrogate, which serde refuses. JavaScript leaves one where
/// it cuts an emoji in half.
pub fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.").expect("the pattern is valid"));
    let mend = |found: &Captures<'_>| found.get(1).map_or_else(|| found[0].to_owned(), |_| "\u{fffd}".into());
    ESCAPES.replace_all(json, mend)
}

/// Decodes a JSON string, with U+FFFD for each lone surrogate.
pub fn decode_lossy(json: &str) -> String {
    let mended = |_| serde_json::from_str(&replace_lone_surrogates(json));
    serde_json::from_str(json).or_else(mended).unwrap_or_else(|_| json.into())
}
