//! The placeholder that stands for a large value that an update left alone, in the form of each column type.

use crate::convert::Input;

const TEXT: &str = "__debezium_unavailable_value";
const BASE64: &str = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
const HEX: &str = "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565";
/// The name-based UUID of the text.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
/// No form is longer, even pretty-printed.
const MAX_LEN: usize = 2000;

pub fn is_toast_placeholder(input: &Input<'_>) -> bool {
    let Some(json) = input.json().filter(|json| (TEXT.len()..MAX_LEN).contains(&json.len())) else { return false };
    let is_hstore = |json: &str| {
        serde_json::from_str::<std::collections::BTreeMap<&str, &str>>(json)
            .is_ok_and(|pairs| pairs.into_iter().eq([(TEXT, TEXT)]))
    };
    match input.as_str() {
        Some(text) => [TEXT, BASE64, HEX].contains(&&*text) || (text.starts_with('{') && is_hstore(&text)),
        None if json.starts_with('[') => {
            serde_json::from_str::<[&str; 1]>(json).is_ok_and(|[item]| [TEXT, BASE64, HEX, UUID].contains(&item))
                || serde_json::from_str::<Vec<u8>>(json).is_ok_and(|bytes| bytes == TEXT.as_bytes())
        }
        None => is_hstore(json),
    }
}
