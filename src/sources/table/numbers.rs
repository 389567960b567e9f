//! What a column's numbers show: their decimal mark, their unit, and whether they are quantities or only look like it.

use compact_str::CompactString;

use super::Form;
use super::candidates::{Candidates, Choice, Example, Known, ValueFormat};
use crate::error::{Result, Warnings};
use crate::model::cell::Value;
use crate::model::decimal::number_cell;
use crate::model::notation::{CODE_DIGITS, DateOrder, DecimalMark, Figure, Sign, Unit};

/// Among this many numbers without any mark, a single `12,50` may be a typo.
const MANY_UNMARKED: u64 = 3;
/// A spreadsheet counts the days from 1954 to 2119 with these numbers.
const SERIALS: std::ops::Range<u32> = 20_000..80_000;

/// The evidence that one character is the column's decimal mark.
#[derive(Clone, Default)]
struct MarkEvidence {
    /// How many values can be read in no other way, as `12,50`.
    witnesses: u64,
    /// A witness has three decimals, as `0,125`, like the values that are in question.
    has_thousandths: bool,
    /// How many values would be a thousand times larger under the other mark, as `1,250`.
    in_question: u64,
}

#[derive(Clone, Default)]
pub struct NumberStats {
    marks: Candidates,
    evidence: [MarkEvidence; 2],
    /// How many values have neither a point nor a comma.
    unmarked: u64,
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
    /// Some value is neither a spreadsheet's count of days nor like `20260314`.
    pub has_other_than_day: bool,
    /// Each unit has its first value, up to three units. `None` stands for bare numbers other than zero.
    units: Vec<(Option<Unit>, Example)>,
    /// The column has one sum for each decimal mark, so that a row of totals can be recognized.
    sums: [f64; 2],
}

impl NumberStats {
    /// Records the value, if it is a number.
    pub fn add(&mut self, line: u64, text: &str, form: &Form) -> bool {
        let (readings, unit) = match form {
            Form::Number(unit) => ([text, text].map(|literal| Some(literal.into())), unit.as_deref().cloned()),
            _ => {
                let Some(figure) = Figure::split(text) else { return false };
                let readings = DecimalMark::ALL.map(|mark| figure.literal(mark));
                if readings.iter().all(Option::is_none) {
                    return false;
                }
                self.weigh(line, text, &figure, &readings, form);
                (readings, figure.unit)
            }
        };
        let has_fraction = readings.iter().flatten().any(|literal| literal.contains('.'));
        for (sum, literal) in self.sums.iter_mut().zip(&readings) {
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
        self.has_other_than_day = self.has_other_than_day || !could_be_day(text);
        let counts = unit.is_some() || !(matches!(form, Form::Number(_)) || is_zero(text));
        if counts && self.units.len() < 3 && !self.units.iter().any(|(seen, _)| symbol(seen) == symbol(&unit)) {
            self.units.push((unit, Example::new(line, text)));
        }
        true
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
        let is_ambiguous = matches!(readings, [Some(point), Some(comma)] if point != comma);
        let is_bare_fraction = *form == Form::BetweenCommas && !figure.may_group_with_points();
        if is_ambiguous && (is_bare_fraction || figure.has_english_grouping()) {
            self.marks.doubt(DecimalMark::Comma);
        }
        for (mark, evidence) in DecimalMark::ALL.into_iter().zip(&mut self.evidence) {
            let decimals = figure.digits.split_once(mark.character()).filter(|_| readings[mark.index()].is_some());
            let Some((whole, decimals)) = decimals else { continue };
            evidence.in_question += u64::from(is_ambiguous);
            evidence.witnesses += u64::from(!is_ambiguous);
            // A single `1250,000` may have lost a separator.
            let may_be_typo = evidence.witnesses == 1 && whole.len() > 3 && whole.parse::<u64>().is_ok();
            evidence.has_thousandths |= !is_ambiguous && decimals.chars().count() == 3 && !may_be_typo;
        }
        self.unmarked += u64::from(!figure.digits.contains(['.', ',']));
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
        let is_open = |mark| self.marks.ruled_out_by(mark).is_none() && self.marks.is_usual(mark);
        DecimalMark::ALL.into_iter().all(is_open) && self.marks.disagreement(&DecimalMark::ALL).is_some()
    }

    /// Whether the values are ids, phone numbers or dialling codes, though each could be a number.
    pub fn are_codes(&self) -> bool {
        let are_dialling_codes = self.has_short_plus && !self.has_unsigned;
        self.has_long_integer || (!self.is_quantity && (self.has_code_like || are_dialling_codes))
    }

    /// Returns a value for which it is a guess that they are codes.
    pub fn doubtful_code(&self) -> Option<&Example> {
        self.short_code_like.as_ref().filter(|_| !self.is_quantity)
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

    pub fn adds_up_to(&self, text: &str) -> bool {
        let totals = DecimalMark::ALL.map(|mark| Figure::split(text)?.literal(mark)?.parse::<f64>().ok());
        totals.iter().flatten().any(|total| self.sums.iter().any(|sum| (total - sum).abs() < 0.01))
    }

    /// Picks the decimal mark. Other columns say nothing of it, since `3,7` may be a list.
    pub fn mark(&self, column: &str, known: Known<DecimalMark>, warnings: &Warnings) -> Result<Choice<DecimalMark>> {
        let mut choice = self.marks.decide(column, known, |_| true, warnings)?;
        let mark = choice.format;
        // One typo must not decide what a later file's `1,250` means.
        let is_lone_comma = mark == DecimalMark::Comma
            && self.evidence[mark.index()].witnesses == 1
            && self.unmarked >= MANY_UNMARKED
            && self.evidence[DecimalMark::Point.index()].in_question == 0;
        if is_lone_comma && known.named.or(known.remembered).is_none() {
            choice.memory = None;
        }
        let witness = DecimalMark::ALL.into_iter().find_map(|other| self.marks.ruled_out_by(other));
        let (Some(witness), Some(in_question)) = (witness, self.marks.disagreement(&DecimalMark::ALL)) else {
            return Ok(choice);
        };
        // One typo must not decide what many other values mean.
        let evidence = &self.evidence[mark.index()];
        let is_consistent = evidence.in_question == 0
            || evidence.has_thousandths
            || evidence.witnesses >= evidence.in_question.max(2)
            || (mark == DecimalMark::Point && !self.marks.is_usual(DecimalMark::Comma));
        if known.named.or(known.remembered) == Some(mark) || (is_consistent && self.marks.is_usual(mark)) {
            return Ok(choice);
        }
        let basis =
            format!("only values such as {} on line {} say so, and they may be typos", witness.shown, witness.line);
        // Programs write decimal points in every country, so a point is the likelier mark.
        if mark == DecimalMark::Point {
            in_question.warn(
                warnings,
                column,
                &format!("is read with a decimal point, though {basis}; {} confirms it", mark.flag()),
            );
            return Ok(Choice { memory: None, ..choice });
        }
        let problem = format!("would be read with a decimal comma, but {basis}");
        Err(in_question.refusal(column, &problem, &format!("Mend them, confirm it with {}", mark.flag())))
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

fn could_be_day(text: &str) -> bool {
    let days = text.split(['.', ',']).next().and_then(|whole| whole.parse().ok());
    days.is_some_and(|days| SERIALS.contains(&days) || DateOrder::Ymd.read_known(text).is_some())
}
