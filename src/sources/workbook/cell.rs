//! A workbook's cell as text and form. Its number format tells dates, units and codes with leading zeros from plain numbers.

use std::sync::Arc;

use calamine::{Data, ExcelDateTime, Style};
use compact_str::{CompactString, ToCompactString, format_compact};
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};

use crate::model::dates::clock_text;
use crate::model::notation::Unit;
use crate::sources::table::Form;

/// These built-in formats show the currency of whoever opens the file, which the file does not name.
const LOCAL_CURRENCY_IDS: [u32; 6] = [5, 6, 7, 8, 42, 44];

#[derive(Debug, PartialEq)]
pub enum NumberFormat {
    Plain,
    WithUnit(Arc<Unit>),
    /// The number is a code, whose digits fill the zeros of a pattern such as `00000-0000`.
    Padded(String),
}

impl NumberFormat {
    pub fn of(style: &Style) -> Self {
        let Some(format) = &style.number_format else { return Self::Plain };
        let is_local = format.format_id.is_some_and(|id| LOCAL_CURRENCY_IDS.contains(&id));
        // Excel writes out a built-in format with the author's currency, and quotes or brackets it then.
        if is_local && !format.format_code.contains(['"', '[', '\\']) {
            Self::Plain
        } else {
            Self::parse(&format.format_code)
        }
    }

    fn parse(code: &str) -> Self {
        let positive = code.split(';').next().unwrap_or_default();
        // A colour, a locale or a condition comes first, in brackets, and `_` starts the padding at the end.
        let shown = positive.rsplit(']').next().and_then(|rest| rest.split('_').next()).unwrap_or_default();
        let mask = shown.replace(['\\', '"'], "");
        let has_point = shown.replace("\\.", "").replace("\".\"", "").contains('.');
        let is_padded = mask.starts_with("00") || mask.starts_with("0#");
        if is_padded && !has_point && mask.chars().all(|letter| "0#-/. ".contains(letter)) {
            return Self::Padded(mask.trim_end().replace('#', "0"));
        }
        let (mut symbol, mut leads, mut has_digits) = (String::new(), true, false);
        let mut letters = positive.chars();
        while let Some(letter) = letters.next() {
            let mut until = |end| letters.by_ref().take_while(|letter| *letter != end).collect::<String>();
            let shown = match letter {
                // A percent sign that is quoted or escaped does not scale the number.
                '"' => until('"').replace('%', "?"),
                '\\' => letters.next().into_iter().collect::<String>().replace('%', "?"),
                '[' => until(']').strip_prefix('$').and_then(|rest| rest.split('-').next()).unwrap_or_default().into(),
                '_' | '*' => letters.next().map(|_| String::new()).unwrap_or_default(),
                '0' | '#' | '?' | '.' | ',' => {
                    has_digits = true;
                    continue;
                }
                other => other.into(),
            };
            let shown = shown.trim_matches(|letter: char| letter.is_whitespace() || "+-()".contains(letter));
            leads &= shown.is_empty() || !has_digits;
            symbol.push_str(shown);
        }
        Unit::named(&symbol, leads).map_or(Self::Plain, |unit| Self::WithUnit(Arc::new(unit)))
    }
}

pub fn read(value: &Data, format: &NumberFormat) -> (CompactString, Form) {
    match value {
        Data::Empty => ("".into(), Form::Untyped),
        Data::String(text) => (text.trim().into(), Form::Text),
        Data::DurationIso(text) => (
            text.parse().map_or_else(|_| text.into(), |it: SignedDuration| clock_text(it.as_nanos()).into()),
            Form::Text,
        ),
        Data::Int(integer) => number(*integer as f64, format),
        Data::Float(float) => number(*float, format),
        Data::Bool(flag) => (flag.to_compact_string(), Form::Untyped),
        Data::DateTime(serial) => date(serial),
        Data::DateTimeIso(text) => (text.trim_end_matches("T00:00:00").into(), Form::Date),
        Data::Error(error) => (error.to_compact_string(), Form::Untyped),
    }
}

fn number(number: f64, format: &NumberFormat) -> (CompactString, Form) {
    let literal = format_compact!("{}", number + 0.0);
    match format {
        _ if !number.is_finite() => (literal, Form::Untyped),
        NumberFormat::Padded(mask) if literal.bytes().all(|byte| byte.is_ascii_digit()) => {
            let mut digits = literal.chars().rev();
            let fill = |letter| if letter == '0' { digits.next().unwrap_or('0') } else { letter };
            let mut reversed: Vec<_> = mask.chars().rev().map(fill).collect();
            reversed.extend(digits);
            (reversed.into_iter().rev().collect(), Form::Text)
        }
        NumberFormat::WithUnit(unit) => (literal, Form::Number(Some(unit.clone()))),
        NumberFormat::Plain | NumberFormat::Padded(_) => (literal, Form::Number(None)),
    }
}

fn date(serial: &ExcelDateTime) -> (CompactString, Form) {
    /// calamine gives the last day that Excel knows for any serial past it.
    const DAYS: std::ops::Range<f64> = 0.0..2_958_466.0;
    let days = serial.as_f64();
    if serial.is_duration() || (0.0..1.0).contains(&days) {
        let millis = (days * 86_400_000.0).round() as i64;
        return (clock_text(i128::from(millis) * 1_000_000).into(), Form::Text);
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    let [month, day, hour, minute, second] = [month, day, hour, minute, second].map(u8::cast_signed);
    match DateTime::new(year.cast_signed(), month, day, hour, minute, second, i32::from(milli) * 1_000_000) {
        Ok(wall) if DAYS.contains(&days) && wall.time() == Time::midnight() => {
            (wall.date().to_compact_string(), Form::Date)
        }
        Ok(wall) if DAYS.contains(&days) => (wall.to_compact_string(), Form::Date),
        _ => number(days, &NumberFormat::Plain),
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn a_number_format_gives_its_unit() {
        for (code, expected) in [
            (r##""$"#,##0.00_);[Red]\("$"#,##0.00\)"##, Some(("$", true))),
            (r#"_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)"#, Some(("$", true))),
            (r"#,##0.00\ [$€-407];[Red]\-#,##0.00\ [$€-407]", Some(("€", false))),
            (r"[$CHF]\ #,##0.00", Some(("CHF", true))),
            ("0.0%", Some(("%", false))),
            (r#"0.0"%""#, None),
            (r#"0" kg""#, None),
            ("General", None),
            ("00.00", None),
        ] {
            let unit = expected.map(|(symbol, leads)| Arc::new(Unit { symbol: symbol.into(), leads }));
            assert_eq!(NumberFormat::parse(code), unit.map_or(NumberFormat::Plain, NumberFormat::WithUnit), "{code}");
        }
    }

    #[test]
    fn zeros_that_a_format_adds_are_kept() {
        for (code, value, shown) in [
            ("00000", 1234.0, "01234"),
            (r"000\-00", 7.0, "000-07"),
            ("00", 123.0, "123"),
            ("[$-409]00000_ ", 1234.0, "01234"),
            (r"[<=99999]00000;00000\-0000", 1234.0, "01234"),
            (r"00\.000", 1234.0, "01.234"),
            (r###"0#" "##" "##" "##" "##"###, 612_345_678.0, "06 12 34 56 78"),
        ] {
            assert_eq!(number(value, &NumberFormat::parse(code)), (shown.into(), Form::Text));
        }
    }
}
