//! Inserting, deleting and moving rows and columns. Whatever points at them follows, in `shift`.

use std::ops::Range;
use std::sync::Arc;

use super::area::{Area, Axis, GridRange, Shift};
use super::book::Book;
use super::cell::Entered;
use super::mask::Mask;
use super::metadata::Place;
use super::refusal::{Step, require};
use super::sheet::grown;
use super::wire::{LineProperties, Lines};

impl Lines {
    pub fn grid_range(&self) -> GridRange {
        let mut range = GridRange::whole(self.sheet_id);
        let (start, end) = range.bounds(self.dimension);
        (*start, *end) = (self.start_index, self.end_index);
        range
    }
}

impl Book {
    /// The lines meant, and how many the tab has.
    fn span_of(&self, lines: Lines) -> Step<(Range<usize>, usize)> {
        let count = self.sheet(lines.sheet_id)?.extent(lines.dimension).count;
        let span = lines.start_index.unwrap_or(0) as usize..lines.end_index.map_or(count, |end| end as usize);
        require(span.start <= span.end, || "endIndex cannot be before startIndex.".into())?;
        Ok((span, count))
    }

    pub fn insert_lines(&mut self, lines: Lines, from_before: bool) -> Step {
        require(lines.start_index.and(lines.end_index).is_some(), || {
            "range.startIndex and range.endIndex must be set.".into()
        })?;
        let (new, count) = self.span_of(lines)?;
        require(new.start <= count, || format!("range.startIndex is larger than current grid size ({count})"))?;
        require(from_before || new.start < count, || {
            format!("range.startIndex must be less than the grid size ({count}) if inheritFromBefore is false.")
        })?;
        require(!from_before || new.start > 0, || {
            "range.startIndex must be greater than 0 if inheritFromBefore is true.".into()
        })?;
        self.shift(lines.sheet_id, lines.dimension, &Shift::Insert(new.clone()))?;
        let model = if from_before { new.start - 1 } else { new.end };
        let sheet = self.sheet_mut(lines.sheet_id)?;
        let extent = sheet.extent_mut(lines.dimension);
        if let Some(&line) = extent.lines.get(model) {
            grown(&mut extent.lines, new.end)[new.clone()].fill(line);
        }
        if lines.dimension == Axis::Rows {
            let model = sheet.row(model).to_vec();
            new.for_each(|row| sheet.edit(row, 0..model.len(), |column, cell| cell.take_look_of(&model[column])));
            sheet.apply_column_types(&sheet.span(&lines.grid_range()));
        } else {
            for row in 0..sheet.cells.len() {
                let model = sheet.cell(row, model).clone();
                sheet.edit(row, new.clone(), |_, cell| {
                    cell.take_look_of(&model);
                    if cell.is_checkbox() {
                        cell.enter(Entered::Bool(false));
                    }
                });
            }
            if from_before {
                sheet.widen_tables_over(&new);
            }
        }
        Ok(())
    }

    pub fn delete_lines(&mut self, lines: Lines) -> Step {
        let (span, count) = self.span_of(lines)?;
        let noun = lines.dimension.noun();
        require(span.start < count, || {
            format!(
                "Cannot delete a {noun} that doesn't exist. Tried to delete {noun} index {} but there are only {count} {noun}s.",
                span.start
            )
        })?;
        let gone = span.start..span.end.min(count);
        require(gone.len() < count, || format!("You can't delete all the {noun}s on the sheet."))?;
        let frozen = self.writable(&self.clip(&lines.grid_range())?)?.extent(lines.dimension).frozen;
        require(gone.start > frozen || gone.end < count, || {
            format!("Sorry, it is not possible to delete all non-frozen {noun}s.")
        })?;
        self.shift(lines.sheet_id, lines.dimension, &Shift::Delete(gone))
    }

    pub fn move_lines(&mut self, lines: Lines, to: usize) -> Step {
        let (from, count) = self.span_of(lines)?;
        require(from.end <= count && to <= count, || {
            format!("The source and destinationIndex must be within the grid size ({count}).")
        })?;
        require(!from.contains(&to), || {
            format!("destinationIndex[{to}] must be outside the requested range[{}-{}]", from.start, from.end)
        })?;
        let sheet = self.writable(&self.clip(&lines.grid_range())?)?;
        require(![from.start, from.end, to].into_iter().any(|at| sheet.has_merge_across(lines.dimension, at)), || {
            format!("It is not possible to move a {} out of or into a merged cell.", lines.dimension.noun())
        })?;
        self.shift(lines.sheet_id, lines.dimension, &Shift::Move(from, to))
    }

    pub fn update_lines(&mut self, lines: Lines, properties: &LineProperties, fields: &Mask) -> Step {
        fields.check("rowMetadata")?;
        self.clip(&lines.grid_range())?;
        let (span, count) = self.span_of(lines)?;
        let end = span.end.min(count);
        let extent = self.sheet_mut(lines.sheet_id)?.extent_mut(lines.dimension);
        for line in &mut grown(&mut extent.lines, end)[span.start..end] {
            if fields.has("pixelSize") {
                line.pixels = properties.pixel_size;
            }
            if fields.has("hiddenByUser") {
                line.hidden = properties.hidden_by_user;
            }
        }
        Ok(())
    }

    pub fn shift(&mut self, id: i32, axis: Axis, shift: &Shift) -> Step {
        if let (Shift::Delete(gone), Axis::Rows) = (shift, axis) {
            require(!self.sheet(id)?.tables.iter().any(|table| gone.contains(&table.area.rows.start)), || {
                "You can't delete the header row of a table.".into()
            })?;
        }
        let extent = self.sheet_mut(id)?.extent_mut(axis);
        let frozen = extent.frozen;
        match shift {
            Shift::Insert(new) => {
                extent.count += new.len();
                extent.frozen += if new.start < frozen { new.len() } else { 0 };
            }
            Shift::Delete(gone) => {
                extent.count -= gone.len();
                extent.frozen = shift.span(0..frozen).map_or(0, |span| span.end);
            }
            Shift::Move(from, to) => {
                let left = frozen - (from.start..from.end.min(frozen)).len();
                extent.frozen = (left + if *to < frozen { from.len() } else { 0 }).min(extent.count - 1);
            }
        }
        self.check_size()?;

        let sheet = self.sheet_mut(id)?;
        sheet.spills.take();
        shift.rearrange(&mut sheet.extent_mut(axis).lines);
        match axis {
            Axis::Rows => shift.rearrange(&mut sheet.cells),
            Axis::Columns => sheet.cells.iter_mut().flatten().for_each(|row| shift.rearrange(Arc::make_mut(row))),
        }
        let title = sheet.title.clone();
        self.move_ranges(id, axis, shift, |_| true)?;
        self.metadata.retain_mut(|entry| match &mut entry.place {
            Place::Line(sheet, along, at) if (*sheet, *along) == (id, axis) => {
                shift.index(*at).map(|to| *at = to).is_some()
            }
            _ => true,
        });
        self.retarget(&title, |target| target.follow(axis, shift));
        Ok(())
    }

    /// Makes the ranges of a tab follow a shift, if `is_affected` says so. Those with nothing left are removed.
    pub fn move_ranges(
        &mut self,
        id: i32,
        axis: Axis,
        shift: &Shift,
        is_affected: impl Fn(&GridRange) -> bool,
    ) -> Step {
        let follow = |range: &mut GridRange| !is_affected(range) || range.follow(id, axis, shift);
        let follow_area = |area: &mut Area| {
            let mut range = area.grid_range();
            let is_left = follow(&mut range);
            *area = range.within(0, 0);
            is_left
        };
        let sheet = self.sheet_mut(id)?;
        if axis == Axis::Columns {
            for filter in sheet.filter.iter_mut().filter(|filter| is_affected(&filter.range)) {
                shift.rekey(&mut filter.hidden_values);
            }
            for table in sheet.tables.iter_mut().filter(|table| is_affected(&table.area.grid_range())) {
                shift.rekey(&mut table.columns);
            }
        }
        sheet.filter.take_if(|filter| !follow(&mut filter.range));
        sheet.merges.retain_mut(|merge| follow_area(merge) && merge.cell_count() > 1);
        sheet.tables.retain_mut(|table| follow_area(&mut table.area));
        sheet.protected.retain_mut(|protected| {
            protected.unprotected_ranges.retain_mut(follow);
            follow(&mut protected.range)
        });
        sheet.rules.retain_mut(|(ranges, _)| {
            ranges.retain_mut(follow);
            !ranges.is_empty()
        });
        self.charts.iter_mut().for_each(|chart| chart.follow(follow));
        self.threads.iter_mut().for_each(|thread| thread.follow(follow));
        self.named.retain_mut(|named| follow(&mut named.range));
        Ok(())
    }
}
