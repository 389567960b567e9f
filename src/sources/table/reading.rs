//! Settles how a column is read, and says so wherever that may surprise. A value that does not fit its column stays the
//! text that it was, and a key is spelled the same whatever kind its column has.

use super::candidates::{Example, Known};
use super::column::{ColumnHints, ColumnStats, boolean, is_typed, same_key_number};
use super::header::names_a_date;
use super::numbers::{goes_with, is_near_amount, is_zero};
use super::{Form, Options};
use crate::convert::Input;
use crate::error::{Result, Warnings};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::decimal::number_cell;
use crate::model::notation::{DateOrder, DecimalMark, Figure, Notation, Unit};
use crate::model::stream::Mode;

const OR_TYPES: &str = "or name the column's type under `types`";

enum ColumnType {
    Text,
    Key,
    Boolean,
    /// A value in another unit than `only` does not fit.
    Number {
        mark: DecimalMark,
        only: Option<Unit>,
        /// Values such as `+15550100` do not fit either.
        has_phones: bool,
    },
    Time {
        order: DateOrder,
        has_clock: bool,
        years_from: Option<i16>,
    },
}

type Settled = (ColumnType, Notation);

pub struct ColumnReader {
    hints: ColumnHints,
    column_type: ColumnType,
    /// The notation that the tab stores for later files.
    pub notation: Notation,
}

impl ColumnReader {
    /// `file` holds every column, since the others bear on its date order and its decimal mark.
    pub fn new(
        name: &str,
        column: &ColumnStats,
        options: &Options,
        file: &[ColumnStats],
        warnings: &Warnings,
    ) -> Result<Self> {
        let (hints, kind) = (column.hints.clone(), column.kind());
        let keeps_spelling = hints.is_key && hints.declared.is_none();
        if let Some(key) = column.padded_key.as_ref().filter(|_| keeps_spelling) {
            key.warn(warnings, name, "is not the same key as the whole number, unless `types` makes it a `number`");
        }
        let (column_type, notation) = match kind {
            CellKind::Text => {
                (ColumnType::Text, Notation { has_strays: explain_text(name, column, warnings), ..Notation::default() })
            }
            CellKind::Number | CellKind::Bool if keeps_spelling => (ColumnType::Key, Notation::default()),
            CellKind::Bool => (ColumnType::Boolean, Notation::default()),
            CellKind::Number | CellKind::Money => numbers(name, column, options, file, warnings)?,
            CellKind::Time | CellKind::Date => dates(name, column, options, file, warnings)?,
        };
        let misfit = column.fit(kind).and_then(|fit| fit.first_stray.as_ref().or(column.placeholder.as_ref()));
        if let Some(misfit) = misfit.filter(|_| hints.declared.is_none() && !matches!(column_type, ColumnType::Key)) {
            let whose = if hints.held.is_some() { "the type that it has in the tab" } else { "the column's type" };
            misfit.warn(warnings, name, &format!("is not of {whose}, so such values are written as text"));
        }
        Ok(Self { hints, column_type, notation })
    }

    pub fn convert(&self, text: &str, form: &Form) -> Input<'static> {
        let trimmed = text.trim();
        let (kind, value) = match &self.column_type {
            ColumnType::Text => return Input::Cell(Value::text(text)),
            ColumnType::Key => return Input::Cell(same_key_number(text).unwrap_or_else(|| Value::text(text))),
            ColumnType::Boolean => (CellKind::Bool, boolean(trimmed).map(Value::Bool)),
            ColumnType::Number { has_phones: true, .. }
                if Figure::split(trimmed).is_some_and(|it| it.is_like_phone()) =>
            {
                (CellKind::Number, None)
            }
            ColumnType::Number { mark, only, .. } => {
                (CellKind::Number, self.number(trimmed, form, *mark, only.as_ref()))
            }
            ColumnType::Time { order, has_clock, years_from } => match self.moment(trimmed, *order, *years_from) {
                Some(Moment::Day(day)) if *has_clock => return Input::Time(Moment::Wall(day.into())),
                Some(moment) => return Input::Time(moment),
                None => (
                    if *has_clock { CellKind::Time } else { CellKind::Date },
                    number_cell(trimmed).filter(|_| self.hints.declared.is_some()),
                ),
            },
        };
        match value {
            Some(value) => Input::Cell(value),
            // The converter holds a value to its declared type.
            None if self.hints.declared.is_some() || text.is_empty() => Input::Cell(Value::text(text)),
            None => Input::Misfit(kind, Value::text(text)),
        }
    }

    fn moment(&self, text: &str, order: DateOrder, years_from: Option<i16>) -> Option<Moment> {
        let moment = self.hints.moment(order, text)?;
        years_from.map_or(Some(moment), |first| moment.with_years_from(first, text))
    }

    fn number(&self, text: &str, form: &Form, mark: DecimalMark, only: Option<&Unit>) -> Option<Value> {
        if matches!(form, Form::Number(_)) {
            return text.parse().ok().map(Value::Number);
        }
        let fits = |figure: &Figure<'_>| only.is_none_or(|unit| goes_with(figure.unit.as_ref(), unit)) || is_zero(text);
        let value = number_cell(&Figure::split(text).filter(fits)?.literal(mark)?)?;
        (matches!(value, Value::Number(_)) || self.hints.declared.is_some()).then_some(value)
    }
}

fn numbers(
    name: &str,
    column: &ColumnStats,
    options: &Options,
    file: &[ColumnStats],
    warnings: &Warnings,
) -> Result<Settled> {
    let ColumnStats { hints, numbers, .. } = column;
    let warn =
        |example: Option<&Example>, problem: &str| example.iter().for_each(|it| it.warn(warnings, name, problem));
    let known = Known { named: options.decimal, remembered: hints.remembered.decimal };
    let has_commas = file.iter().any(|peer| peer.as_number.is_most() && peer.numbers.shows_decimal_comma());
    let choice = numbers.mark(name, known, has_commas, warnings)?;
    let keeps_old_rows = matches!(hints.mode, Some(Mode::FullCdc | Mode::AppendOnly));
    let still_holds =
        |old: &&Unit| keeps_old_rows || numbers.first_unit().is_none() && numbers.other_than(Some(old)).is_none();
    let mut unit = hints.remembered.unit.as_ref().filter(still_holds).or(numbers.first_unit()).cloned();
    if let Some((other, Unit { symbol, .. })) = numbers.other_than(unit.as_ref()).zip(unit.clone()) {
        unit = unit.filter(|_| hints.declared.is_none() && column.as_number.native == 0);
        let outcome = if unit.is_none() { "the column shows no unit" } else { "such values are written as text" };
        warn(Some(other), &format!("is not in {symbol} as others are, so {outcome}"));
    }
    let had_amounts = hints.remembered.decimal.is_some() || hints.remembered.unit.is_some();
    let phone = numbers.phone().filter(|_| hints.declared.is_none() && !had_amounts);
    if hints.declared.is_none() {
        let day = column.first.as_ref().filter(|_| names_a_date(name) && hints.held.is_none());
        warn(day, &format!("may be a date, but is written as a number; export it as a date, {OR_TYPES}"));
        warn(phone, &format!("may be a phone number, so such values are written as text; drop the `+`, {OR_TYPES}"));
        if let Some(version) = numbers.version() {
            let problem = "may be a code, but the column has numbers, which lose a last zero";
            return Err(version.refusal(name, problem, "Confirm it with `number` under `types`"));
        }
        let long = numbers.too_long.as_ref().filter(|_| column.as_number.native == 0);
        warn(
            long,
            "has more digits than a number in a cell, so it is written as text; `number` under `types` rounds it",
        );
    }
    let notation = Notation { decimal: choice.memory, unit: unit.clone(), ..Notation::default() };
    Ok((ColumnType::Number { mark: choice.format, only: unit, has_phones: phone.is_some() }, notation))
}

fn dates(
    name: &str,
    column: &ColumnStats,
    options: &Options,
    file: &[ColumnStats],
    warnings: &Warnings,
) -> Result<Settled> {
    let peers: Vec<_> = file.iter().filter(|peer| matches!(peer.kind(), CellKind::Time | CellKind::Date)).collect();
    let fits_file = |order| peers.iter().all(|peer| peer.orders.ruled_out_by(order).is_none());
    let of_peer = || {
        let is_possible = |order: &DateOrder| fits_file(*order);
        peers.iter().find_map(|peer| peer.hints.remembered.order).filter(is_possible)
    };
    let known = Known { named: options.date_order, remembered: column.hints.remembered.order.or_else(of_peer) };
    let choice = column.orders.decide(name, known, fits_file, warnings)?;
    let (order, years_from) = (choice.format, options.years_from);
    if let Some(far) = column.far_years[order as usize].as_ref().filter(|_| years_from.is_none()) {
        let advice = "Say which hundred years are meant, as in `--years-from 1930` or `--years-from 1969`";
        return Err(far.refusal(name, "could be in either of two centuries", advice));
    }
    let has_clock = column.has_clock || column.kind() == CellKind::Time;
    Ok((ColumnType::Time { order, has_clock, years_from }, Notation { order: choice.memory, ..Notation::default() }))
}

/// Warns if a column is text although most of it looks like numbers or dates. Returns whether odd values are the cause.
fn explain_text(name: &str, column: &ColumnStats, warnings: &Warnings) -> bool {
    let ColumnStats { hints, numbers, .. } = column;
    let had_strays = hints.remembered.has_strays;
    let Some(first) = column.first.as_ref().filter(|_| hints.declared.is_none() && !hints.is_key) else {
        return had_strays;
    };
    let is_new = hints.held != Some(CellKind::Text);
    let look = column.kind_by_look();
    let are_amounts = look == CellKind::Number && (numbers.is_quantity || had_strays);
    if are_amounts || (look == CellKind::Date && (is_new || had_strays)) {
        let (holder, cure) = match is_new {
            true => ("workbook", "convert it there"),
            false => ("tab", "load it once in mode `replace`"),
        };
        first.warn(warnings, name, &format!("stays text, as the {holder} has that column; {cure}, {OR_TYPES}"));
        return had_strays;
    }
    let is_near_date = |text: &str| text.rsplit_once(' ').is_some_and(|(time, _)| time.contains(':') && is_typed(time));
    let other_unit = numbers.other_than(numbers.first_unit()).map(|other| (other, "has another unit than the rest"));
    let odd = match &column.as_number.first_stray {
        _ if column.as_date.is_most() && !column.has_plain_date => Some((first, "may be a version and not a date")),
        Some(stray) if is_near_date(&stray.text) => Some((stray, "has no zone that is known by that name")),
        Some(stray) if column.as_number.is_most() && (numbers.is_quantity || !column.has_codes) => {
            Some((stray, "is not a number"))
        }
        Some(stray) => {
            is_near_amount(&stray.text).then_some((stray, "is not a number")).filter(|_| !column.as_date.is_most())
        }
        None => other_unit.or(numbers.doubtful_code().map(|code| (code, "may be a code"))),
    };
    if let Some((example, problem)) = odd.filter(|_| is_new || had_strays) {
        example.warn(warnings, name, &format!("{problem}, so the whole column is text; mend it, {OR_TYPES}"));
        return true;
    }
    // A column that has had only placeholders has yet to show its type.
    had_strays || (is_new && column.as_boolean.fitting + column.as_boolean.strays == 0)
}
