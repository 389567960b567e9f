//! How people write numbers and dates, and what a tab remembers of it for each column.

mod date;
mod number;

use std::collections::BTreeMap;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

pub use self::number::{CODE_DIGITS, Figure, Sign};

/// Returns whether the text stands for no value, as `-`, `N/A` and a spreadsheet's `#DIV/0!` do.
pub fn is_placeholder(text: &str) -> bool {
    const WORDS: [&str; 14] =
        ["n/a", "n.a.", "na", "#n/a", "#name?", "null", "(null)", "\\n", "none", "nil", "nan", "nat", "<na>", "tbd"];
    let dashless = || text.trim_matches(|letter: char| "-–—?".contains(letter) || letter.is_whitespace());
    let is_dash =
        || text.contains(['-', '–', '—', '?']) && (dashless().is_empty() || Unit::named(dashless(), true).is_some());
    let is_endless = || ["inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(text.trim_start_matches('-')));
    let is_error = text.starts_with('#') && text.ends_with('!');
    let is_word = || WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    match text.bytes().any(|byte| byte.is_ascii_digit()) {
        true => text.starts_with("0000-00-00") || (text.len() < 16 && is_error),
        false => text.len() < 16 && (is_error || is_word() || is_endless() || is_dash()),
    }
}

/// The notations of a stream's columns, by field name.
pub type Notations = BTreeMap<String, Notation>;

/// What files have shown of one column. A tab stores it, so that a later file that shows less is read the same way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notation {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal: Option<DecimalMark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<DateOrder>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
    /// The column is text only because of a few values, so `replace` types it again once they are mended.
    #[serde(default, rename = "strays", skip_serializing_if = "std::ops::Not::not")]
    pub has_strays: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
    /// Year, month, day
    Ymd,
}

/// A currency's sign or code, or `%`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    pub symbol: CompactString,
    /// The symbol stands before the number.
    pub leads: bool,
}

impl Unit {
    pub fn is_percent(&self) -> bool {
        self.symbol == "%"
    }

    /// Returns the cell format that shows a number with this unit. It shows up to four decimals, where there are any.
    pub fn format(&self) -> serde_json::Value {
        let symbol = &self.symbol;
        let gap = if symbol.ends_with(char::is_alphabetic) { " " } else { "" };
        let digits =
            if ["JPY", "KRW", "VND", "₩", "₫", "円"].contains(&&**symbol) { "#,##0" } else { "#,##0.00##" };
        let (kind, pattern) = match self.leads {
            _ if self.is_percent() => ("PERCENT", "0.00##%".into()),
            true => ("CURRENCY", format!("\"{symbol}{gap}\"{digits}")),
            false => ("CURRENCY", format!("{digits}\" {symbol}\"")),
        };
        serde_json::json!({"numberFormat": {"type": kind, "pattern": pattern}})
    }
}
