//! What a column's numbers show: their decimal mark, their unit, and whether they are quantities or only look like it.

use compact_str::CompactString;
use hashbrown::HashMap;

use super::candidates::{Candidates, Choice, Example, Known};
use super::{Form, excerpt};
use crate::error::{Result, Warnings};
use crate::model::cell::Value;
use crate::model::decimal::number_cell;
use crate::model::notation::{CODE_DIGITS, DecimalMark, Figure, Sign, Unit};

/// Versions are looked for among this many whole parts.
const MAX_MAJORS: usize = 1000;

/// The value under each decimal mark as a literal, and its unit.
type Readings = ([Option<CompactString>; 2], Option<Unit>);

/// A running sum under each decimal mark, and how many values other than zero are in it.
#[derive(Clone, Copy, Default)]
pub struct Sum([f64; 2], u64);

impl Sum {
    pub fn of(text: &str, form: &Form) -> Option<Self> {
        let (readings, _) = readings(text, Figure::split(text).as_ref(), form)?;
        Some(Self(readings.map(|literal| literal.and_then(|it| it.parse().ok()).unwrap_or(f64::NAN)), 1))
    }

    /// Returns how many values were added since `start`, if they come to `total`, give or take a rounded cent.
    pub fn matches(&self, start: &Self, total: &Self) -> Option<u64> {
        let is_total = |mark: usize| {
            let (sum, total) = (self.0[mark] - start.0[mark], total.0[mark]);
            (sum - total).abs() < (total.abs() / 1000.0).min(0.011) + total.abs() * 1e-12
        };
        (is_total(0) || is_total(1)).then_some(self.1 - start.1)
    }
}

fn readings(text: &str, figure: Option<&Figure<'_>>, form: &Form) -> Option<Readings> {
    if let Form::Number(unit) = form {
        return Some(([Some(text.into()), Some(text.into())], unit.as_deref().cloned()));
    }
    let figure = figure?;
    let literals = DecimalMark::ALL.map(|mark| figure.literal(mark));
    literals.iter().any(Option::is_some).then(|| (literals, figure.unit.clone()))
}

#[derive(Clone, Default)]
pub struct NumberStats {
    marks: Candidates,
    /// How many values show their mark, as `12,50` does, and how many could have either, as `1,250`.
    sure: u64,
    unsure: u64,
    /// A sure value has three decimals, as `0,125`, like the unsure ones.
    has_thousandths: bool,
    /// The delimiter around the unsure values, unless they have a currency such as `1.250 €`.
    delimiter: Option<u8>,
    /// Each whole part has a bit for each last digit seen as in `2.1`, and one for each seen as in `2.10`.
    minors: HashMap<CompactString, [u16; 2]>,
    has_other_than_version: bool,
    /// The first value that shows a last zero to matter, as `2.10` does beside `2.1` or `2.9`.
    version: Option<Example>,
    /// Some value has a fraction, a unit, a comma or a leading minus, which codes and phone numbers do not.
    pub is_quantity: bool,
    /// Some value looks like `555 123 456`, `+15550100` or `(12)`, which is a number only among quantities.
    has_code_like: bool,
    /// The first code-like value that is too short for a phone number.
    short_code_like: Option<Example>,
    /// The first value such as `+15550100`.
    phone_like: Option<Example>,
    has_unsigned: bool,
    has_short_plus: bool,
    has_long_integer: bool,
    /// The first value with more digits than a cell's number has.
    pub too_long: Option<Example>,
    /// Each unit has its first value, up to three units. `None` stands for bare numbers other than zero.
    units: Vec<(Option<Unit>, Example)>,
    pub sum: Sum,
}

impl NumberStats {
    /// Records the value, if it is a number.
    pub fn add(&mut self, line: u64, text: &str, form: &Form) -> bool {
        let figure = Figure::split(text).filter(|_| !matches!(form, Form::Number(_)));
        let Some((readings, unit)) = readings(text, figure.as_ref(), form) else { return false };
        if let Some(figure) = figure {
            self.weigh(line, text, &figure, &readings, form);
            self.add_minor(line, text);
        }
        self.sum.1 += u64::from(!is_zero(text));
        let has_fraction = readings.iter().flatten().any(|literal| literal.contains('.'));
        for (sum, literal) in self.sum.0.iter_mut().zip(&readings) {
            let Some(literal) = literal else { continue };
            *sum += literal.parse().unwrap_or(0.0);
            if literal.len() > 15 && matches!(number_cell(literal), Some(Value::Text(_))) {
                self.has_long_integer |= !literal.contains('.');
                Example::keep_first(&mut self.too_long, line, text);
            }
        }
        // Domain registries write a phone number as `+1.5551234567`.
        let is_phone = text.starts_with('+') && text.split_once('.').is_some_and(|(_, rest)| rest.len() >= CODE_DIGITS);
        self.is_quantity |=
            (has_fraction && !is_phone) || unit.is_some() || text.contains(',') || text.starts_with(['-', '−']);
        let counts = unit.is_some() || !(matches!(form, Form::Number(_)) || is_zero(text));
        if counts && self.units.len() < 3 && !self.units.iter().any(|(seen, _)| symbol(seen) == symbol(&unit)) {
            self.units.push((unit, Example::new(line, text)));
        }
        true
    }

    fn add_minor(&mut self, line: u64, text: &str) {
        if self.has_other_than_version || self.minors.len() == MAX_MAJORS {
            return;
        }
        let (major, minor) = text.split_once('.').unwrap_or((text, ""));
        let (is_padded, digit) = match minor.as_bytes() {
            _ if !major.bytes().all(|byte| byte.is_ascii_digit()) => return self.has_other_than_version = true,
            [b'0', _, ..] => return self.has_other_than_version = true,
            [digit @ b'0'..=b'9'] | [digit @ b'0'..=b'9', b'0'] => (minor.len() == 2, digit - b'0'),
            _ => return,
        };
        let seen = self.minors.entry(major.into()).or_default();
        seen[usize::from(is_padded)] |= 1 << digit;
        let [short, padded] = *seen;
        // People type a half as both `.5` and `.50`.
        if short & padded & !(1 << 5) != 0 || (short != 0 && padded & 1 << 1 != 0) {
            Example::keep_first(&mut self.version, line, text);
        }
    }

    fn weigh(
        &mut self,
        line: u64,
        text: &str,
        figure: &Figure<'_>,
        readings: &[Option<CompactString>; 2],
        form: &Form,
    ) {
        self.marks.add(line, text, readings);
        match readings {
            [Some(point), Some(comma)] if point == comma => {}
            [Some(_), Some(_)] => {
                self.unsure += 1;
                let may_group = figure.may_group_with_points() && figure.digits.contains('.');
                if let Form::Field { delimiter, .. } = form {
                    self.delimiter = Some(*delimiter).filter(|_| !may_group);
                }
                let is_bare = *form == Form::Field { delimiter: b',', is_quoted: false };
                if (is_bare && !may_group) || figure.has_english_grouping() {
                    self.marks.doubt(DecimalMark::Comma);
                }
            }
            _ => {
                self.sure += 1;
                self.has_thousandths |= figure.digits.starts_with('0') && figure.digits.len() == "0,125".len();
            }
        }
        if figure.is_like_phone() {
            Example::keep_first(&mut self.phone_like, line, text);
        }
        let is_short = figure.digits.bytes().filter(u8::is_ascii_digit).count() < CODE_DIGITS;
        self.has_unsigned |= figure.sign == Sign::Unsigned && is_short;
        if figure.sign == Sign::Plus && is_short {
            self.has_short_plus = true;
            Example::keep_first(&mut self.short_code_like, line, text);
        } else if matches!(figure.sign, Sign::Plus | Sign::Ledger) || figure.digits.contains(' ') {
            self.has_code_like = true;
            if is_short {
                Example::keep_first(&mut self.short_code_like, line, text);
            }
        }
    }

    /// Whether some value can be read in two ways, and nothing in the column says which.
    pub fn is_ambiguous(&self) -> bool {
        self.unsure > 0 && self.sure == 0 && self.marks.is_usual(DecimalMark::Comma)
    }

    /// Whether the values are ids, versions, phone numbers or dialling codes, though each could be a number.
    pub fn are_codes(&self) -> bool {
        let are_dialling_codes = self.has_short_plus && !self.has_unsigned;
        self.has_long_integer
            || self.version().is_some()
            || (!self.is_quantity && (self.has_code_like || are_dialling_codes))
    }

    /// Returns a value for which it is a guess that they are codes.
    pub fn doubtful_code(&self) -> Option<&Example> {
        self.version().or(self.short_code_like.as_ref().filter(|_| !self.is_quantity))
    }

    pub fn version(&self) -> Option<&Example> {
        self.version.as_ref().filter(|_| !self.has_other_than_version)
    }

    pub fn shows_decimal_comma(&self) -> bool {
        self.marks.ruled_out_by(DecimalMark::Point).is_some()
    }

    /// Returns a value that is likelier a phone number than an amount, though its column holds numbers.
    pub fn phone(&self) -> Option<&Example> {
        self.phone_like.as_ref().filter(|_| !self.is_quantity)
    }

    pub fn first_unit(&self) -> Option<&Unit> {
        self.units.iter().find_map(|(unit, _)| unit.as_ref())
    }

    /// Returns the first value that cannot be shown with `unit`.
    pub fn other_than(&self, unit: Option<&Unit>) -> Option<&Example> {
        let unit = unit?;
        self.units.iter().find(|(other, _)| !goes_with(other.as_ref(), unit)).map(|(_, example)| example)
    }

    /// Picks the decimal mark. Another column with decimal commas only raises a doubt, since `3,7` may be a list.
    pub fn mark(
        &self,
        column: &str,
        mut known: Known<DecimalMark>,
        file_has_commas: bool,
        warnings: &Warnings,
    ) -> Result<Choice<DecimalMark>> {
        if self.sure == 0 && self.delimiter == Some(b',') && !file_has_commas {
            known.remembered.get_or_insert(DecimalMark::Point);
        }
        let choice = self.marks.decide(column, known, |_| true, warnings)?;
        let is_comma = choice.format == DecimalMark::Comma;
        // One typo must not decide what other values mean, against what is usual with the file's delimiter.
        let is_borne_out = self.has_thousandths
            || self.sure >= self.unsure.max(2)
            || self.delimiter == Some(if is_comma { b';' } else { b',' })
            || !self.marks.is_usual(DecimalMark::Comma);
        let is_settled = known.named.or(known.remembered) == Some(choice.format)
            || (is_borne_out && self.marks.is_usual(choice.format));
        let sure = DecimalMark::ALL.into_iter().find_map(|other| self.marks.ruled_out_by(other));
        let Some((sure, unsure)) = sure.zip(self.marks.disagreement(&DecimalMark::ALL)).filter(|_| !is_settled) else {
            return Ok(choice);
        };
        let basis =
            format!("only values such as {} on line {} say so, and they may be typos", excerpt(&sure.text), sure.line);
        if is_comma {
            let problem = format!("would be read with a decimal comma, but {basis}");
            return Err(unsure.refusal(column, &problem, "Mend them, confirm it with `--decimal comma`"));
        }
        // Programs write decimal points in every country, so a point is the likelier mark.
        unsure.warn(
            warnings,
            column,
            &format!("is read with a decimal point, though {basis}; `--decimal point` confirms it"),
        );
        Ok(Choice { memory: None, ..choice })
    }
}

/// A bare number may be an amount in any currency, but beside percentages it could mean 12% or 1,200%.
pub fn goes_with(written: Option<&Unit>, column: &Unit) -> bool {
    written.map_or(!column.is_percent(), |written| written.symbol == column.symbol)
}

/// Whether the text is a number with two decimals, and a few other characters around it.
pub fn is_near_amount(text: &str) -> bool {
    let digits = text.trim_matches(|letter: char| !letter.is_ascii_digit());
    let has_cents = digits.rsplit_once(['.', ',']).is_some_and(|(_, cents)| cents.len() == 2);
    // Some banks pad amounts to a fixed width, as in `000012,50`.
    let unpadded = if digits.starts_with("00") { digits.trim_start_matches('0') } else { digits };
    has_cents
        && text.len() <= digits.len() + 6
        && Figure::split(unpadded).is_some_and(|figure| figure.sure_literal().is_some())
}

pub fn is_zero(text: &str) -> bool {
    !text.contains(|letter| matches!(letter, '1'..='9'))
}

fn symbol(unit: &Option<Unit>) -> Option<&str> {
    unit.as_ref().map(|unit| &*unit.symbol)
}
