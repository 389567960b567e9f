//! Holds decimal numbers of any length, and compares them exactly.

use std::cmp::Ordering;
use std::fmt;

use compact_str::CompactString;

use super::cell::Value;

/// The value is `0.digits × 10^exponent`, with no zero at either end of `digits`. Zero has no digits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decimal {
    negative: bool,
    exponent: i64,
    digits: CompactString,
}

impl Decimal {
    pub fn parse(text: &str) -> Option<Self> {
        let (negative, unsigned) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let (mantissa, power) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, power)) => (mantissa, power.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut all = CompactString::from(whole);
        all.push_str(fraction);
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        let exponent = i64::from(power) + whole.len() as i64 - (all.len() - significant.len()) as i64;
        Some(match significant.trim_end_matches('0') {
            "" => Self::default(),
            digits => Self { negative, exponent, digits: digits.into() },
        })
    }

    pub fn from_f64(number: f64) -> Option<Self> {
        Self::parse(ryu::Buffer::new().format(number))
    }

    /// Returns `integer × 10^power`.
    pub fn scaled(integer: i128, power: i64) -> Self {
        let mut buffer = itoa::Buffer::new();
        let all = buffer.format(integer.unsigned_abs());
        match all.trim_end_matches('0') {
            "" => Self::default(),
            digits => Self { negative: integer < 0, exponent: power + all.len() as i64, digits: digits.into() },
        }
    }

    /// The inverse of `scaled`, unless there are too many digits.
    pub fn as_scaled(&self) -> Option<(i128, i64)> {
        let size: i128 = if self.digits.is_empty() { 0 } else { self.digits.parse().ok()? };
        Some((if self.negative { -size } else { size }, self.exponent - self.digits.len() as i64))
    }

    fn sign(&self) -> i8 {
        match (self.digits.is_empty(), self.negative) {
            (true, _) => 0,
            (false, true) => -1,
            (false, false) => 1,
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign().cmp(&other.sign()).then(if self.negative { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        match (self.digits.as_str(), self.exponent - self.digits.len() as i64) {
            ("", _) => f.write_str("0"),
            (digits, 0) => write!(f, "{sign}{digits}"),
            (digits, power) => write!(f, "{sign}{digits}e{power}"),
        }
    }
}

/// Returns the cell for a number literal. It is a number if a double gives it back, or else text with every digit.
pub fn number_cell(literal: &str) -> Option<Value> {
    const EXACT_INTEGERS: u64 = 1 << 53;
    if let Ok(integer) = literal.parse::<i128>() {
        let exact = i64::try_from(integer).ok().filter(|integer| integer.unsigned_abs() <= EXACT_INTEGERS);
        return Some(exact.map_or_else(|| Value::text(literal), |integer| Value::Number(integer as f64)));
    }
    let exact = Decimal::parse(literal)?;
    let is_integer = !literal.contains(['.', 'e', 'E']);
    Some(match literal.parse::<f64>() {
        Ok(number) if !is_integer && Decimal::from_f64(number) == Some(exact) => Value::Number(number),
        _ => Value::text(literal),
    })
}

/// Returns the number as an integer, if JSON should show it as one.
pub fn as_integer(number: f64) -> Option<i64> {
    Some(number as i64).filter(|&integer| integer as f64 == number && number.abs() < 1e16)
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn a_literal_is_a_number_only_if_a_double_gives_it_back() {
        for (literal, number) in [("12", 12.0), ("-0.10", -0.1), ("1e300", 1e300), ("9007199254740992", 2f64.powi(53))]
        {
            assert_eq!(number_cell(literal), Some(Value::Number(number)));
        }
        for literal in ["9007199254740993", "9007199254740994", "0.12345678901234567890", "1e999", &"1".repeat(60)] {
            assert_eq!(number_cell(literal), Some(Value::text(literal)));
        }
        assert_eq!(number_cell("1.2.3"), None);
    }

    #[test]
    fn a_scaled_integer_equals_its_literal() {
        for integer in [0, 1, -1, 10, -1200, 1_760_000_001_000_000_000, i128::MIN] {
            for power in [-9, 0, 3] {
                assert_eq!(Some(Decimal::scaled(integer, power)), Decimal::parse(&format!("{integer}e{power}")));
            }
        }
    }

    #[test]
    fn only_whole_numbers_of_sixteen_digits_at_most_are_integers() {
        let numbers = [-0.0, -7.0, 9e15, 0.5, -1e-300, 1e16, -1e300];
        let integers = [Some(0), Some(-7), Some(9_000_000_000_000_000), None, None, None, None];
        assert_eq!(numbers.map(as_integer), integers);
    }

    #[test]
    fn order_is_numeric_and_survives_printing() {
        let rising = ["-10", "-9.5", "0", "0.001", "9", "10", "9007199254740992", "9007199254740993", "1e30"];
        let parsed = rising.map(|text| Decimal::parse(text).unwrap());
        assert!(parsed.is_sorted_by(|a, b| a < b));
        assert_eq!(parsed.clone().map(|number| Decimal::parse(&number.to_string()).unwrap()), parsed);
    }
}
