//! Reads numbers as people write them: digits, with a sign and a unit around them in any order. Text that could be an
//! id, such as `007` or `1e5`, is not a number.

use std::net::Ipv4Addr;

use compact_str::CompactString;

use super::{DecimalMark, Unit};

/// A run of this many digits may be a phone number or an account's.
pub const CODE_DIGITS: usize = 7;
const SIGNS: &str = "+-−–()";
/// In `12,-` and `CHF 5.–`, a dash stands for no cents.
const NO_CENTS: [&str; 3] = ["--", "-", "–"];
const CURRENCY_SIGNS: &str = "$€£¥￥₹₩₽₺₪₫₴₦₱฿円元";
const CURRENCY_WORDS: &str = "AED ARS AUD BDT BGN BHD BRL CAD CHF CLP CNY COP CZK DKK EGP EUR GBP GHS HKD HUF IDR ILS \
    INR ISK JOD JPY KES KRW KWD LKR MAD MXN MYR NGN NOK NZD OMR PEN PHP PKR PLN QAR RON RSD RUB SAR SEK SGD THB TND TRY \
    TWD UAH USD UYU VND ZAR Fr. Ft Kč kr kr. lei RM Rp Rs Rs. zł";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Unsigned,
    Plus,
    Minus,
    /// A minus as accountants write it: `(5.00)` or `5.00-`.
    Ledger,
}

/// A number taken apart. What its digits mean still depends on the decimal mark.
#[derive(Clone, Debug, PartialEq)]
pub struct Figure<'a> {
    pub digits: &'a str,
    pub sign: Sign,
    pub unit: Option<Unit>,
}

impl<'a> Figure<'a> {
    pub fn split(text: &'a str) -> Option<Self> {
        // Exports put an apostrophe before a sign, so that no spreadsheet takes the cell for a formula.
        let text = text.strip_prefix('\'').filter(|rest| rest.starts_with(['-', '+'])).unwrap_or(text);
        let is_digit = |letter: char| letter.is_ascii_digit();
        let (first, last) = (text.find(is_digit)?, text.rfind(is_digit)?);
        let opens_with_mark =
            text[..first].strip_suffix(['.', ',']).is_some_and(|rest| !rest.ends_with(char::is_alphabetic));
        let start = first - usize::from(opens_with_mark);
        let cents = text[last + 1..].strip_prefix(['.', ',']);
        let dash = cents.and_then(|cents| NO_CENTS.into_iter().find(|dash| cents.starts_with(dash)));
        let end = last + 1 + dash.map_or(0, |dash| 1 + dash.len());
        let (before, digits, after) = (&text[..start], &text[start..end], &text[end..]);
        if before.is_empty() && after.is_empty() {
            return Some(Self { digits, sign: Sign::Unsigned, unit: None });
        }
        let has_mark = digits.contains(['.', ',']);
        let signs = |side: &str| side.matches(|letter| SIGNS.contains(letter)).collect::<CompactString>();
        let sign = match (&*signs(before), &*signs(after)) {
            ("", "") => Sign::Unsigned,
            ("+", "") => Sign::Plus,
            // `90+` is a range.
            ("", "+") if has_mark => Sign::Plus,
            ("-" | "−" | "–", "") => Sign::Minus,
            ("(", ")") | ("", "-" | "−") => Sign::Ledger,
            _ => return None,
        };
        let bare = |side: &'a str| side.trim_matches(|letter: char| letter.is_whitespace() || SIGNS.contains(letter));
        let unit = match (bare(before), bare(after)) {
            ("", "") => None,
            (symbol, "") => Some(Unit::named(symbol, true)?),
            ("", symbol) => Some(Unit::named(symbol, false)?),
            _ => return None,
        };
        let is_code = !has_mark && before.ends_with(|letter: char| letter.is_ascii_uppercase());
        (!is_code).then_some(Self { digits, sign, unit })
    }

    /// Returns the value as a JSON literal, or `None` if the digits make no sense with this mark.
    pub fn literal(&self, mark: DecimalMark) -> Option<CompactString> {
        let (mantissa, exponent) = self.digits.split_at(self.digits.find(['e', 'E']).unwrap_or(self.digits.len()));
        let (whole, fraction) =
            mantissa.split_once(mark.character()).map_or((mantissa, None), |(whole, rest)| (whole, Some(rest)));
        let fraction = fraction.map(|fraction| if NO_CENTS.contains(&fraction) { "00" } else { fraction });
        let is_whole = match whole.chars().find(|letter| !letter.is_ascii_digit()) {
            None if whole.is_empty() => fraction.is_some(),
            None => whole == "0" || !whole.starts_with('0'),
            Some(separator) => {
                "., \u{a0}\u{202f}\u{2009}'’".contains(separator)
                    && is_grouped(whole, separator)
                    && self.digits.parse::<Ipv4Addr>().is_err()
            }
        };
        let is_exponent = exponent.get(1..).is_none_or(|power| {
            let bare = power.strip_prefix(['+', '-']);
            let digits = bare.unwrap_or(power);
            self.unit.is_none() && is_digits(digits) && digits.len() <= 3 && (bare.is_some() || fraction.is_some())
        });
        if !is_whole || !is_exponent || !fraction.is_none_or(is_digits) {
            return None;
        }
        let mut literal = CompactString::from(if matches!(self.sign, Sign::Minus | Sign::Ledger) { "-" } else { "" });
        literal.extend(whole.chars().filter(char::is_ascii_digit));
        let exponent = if self.unit.as_ref().is_some_and(Unit::is_percent) { "e-2" } else { exponent };
        literal.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]).chain([exponent]));
        Some(literal)
    }

    /// Whether the unit is one whose users write `$1,250` for over a thousand.
    pub fn has_english_grouping(&self) -> bool {
        self.digits.contains(',') && self.unit.as_ref().is_some_and(Unit::is_english)
    }

    /// Whether it has a currency whose users may write `1.250 €` for over a thousand, in a file of any kind.
    pub fn may_group_with_points(&self) -> bool {
        self.unit.as_ref().is_some_and(|unit| !unit.is_percent() && !unit.is_english())
    }

    /// Whether it is written as `+15550100`.
    pub fn is_like_phone(&self) -> bool {
        self.sign == Sign::Plus
            && self.unit.is_none()
            && self.digits.len() >= CODE_DIGITS
            && !self.digits.contains(['.', ','])
    }

    /// Returns the value if it does not depend on the decimal mark.
    pub fn sure_literal(&self) -> Option<CompactString> {
        match DecimalMark::ALL.map(|mark| self.literal(mark)) {
            [Some(point), Some(comma)] => (point == comma || self.has_english_grouping()).then_some(point),
            [point, comma] => point.or(comma),
        }
    }
}

impl DecimalMark {
    pub const ALL: [Self; 2] = [Self::Point, Self::Comma];

    pub fn character(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }
}

impl Unit {
    fn is_english(&self) -> bool {
        self.leads && "$£¥₹".contains(&*self.symbol)
    }

    /// Knows `%`, a currency's sign with any country before it, as in `US$`, and the usual codes and abbreviations.
    pub fn named(symbol: &str, leads: bool) -> Option<Self> {
        let country = symbol.strip_suffix(|last| CURRENCY_SIGNS.contains(last));
        let is_sign = country.is_some_and(|it| it.len() <= 3 && it.bytes().all(|byte| byte.is_ascii_uppercase()));
        let is_known = is_sign || symbol == "%" || CURRENCY_WORDS.split(' ').any(|word| word == symbol);
        is_known.then(|| Self { symbol: symbol.into(), leads })
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether the digits are grouped in threes, or in the Indian way, as in `12,34,567`.
fn is_grouped(whole: &str, separator: char) -> bool {
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return false };
    let in_groups_of = |size| first.len() <= size && middle.iter().all(|group| group.len() == size);
    groups.iter().all(|group| is_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && (in_groups_of(3) || (separator == ',' && in_groups_of(2)))
}
