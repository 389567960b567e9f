//! The names that stand beside ids, such as `customer_name` beside `customer`.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::model::batch::Batch;
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Change, Field, Op};
use crate::model::key::{Key, Version};
use crate::model::stream::Stream;
use crate::model::table::FieldValues;

/// A kind of record that others refer to.
pub struct Named {
    /// The records are in this stream.
    pub stream: &'static str,
    /// The name is the first of these fields that is not blank.
    pub fields: &'static [&'static str],
    /// Other streams hold the id in this field, and the name in the next.
    pub id_field: &'static str,
    pub name_field: &'static str,
}

pub static NAMED: [Named; 2] = [
    Named { stream: "customers", fields: &["name", "email"], id_field: "customer", name_field: "customer_name" },
    Named { stream: "products", fields: &["name"], id_field: "product", name_field: "product_name" },
];

impl Named {
    pub fn is_shown_in(&self, stream: &Stream) -> bool {
        let is_picked = |field: &str| stream.columns.as_ref().is_some_and(|columns| columns.contains_key(field));
        [self.name_field, self.id_field].into_iter().all(|field| is_picked(field) && !stream.exclude.covers(field))
    }
}

/// The current name of each record of one kind.
pub struct Directory {
    named: &'static Named,
    names: HashMap<Box<str>, (Value, Option<Version>)>,
    /// Rows may have been stored with these ids before their names were known.
    missed: HashSet<Box<str>>,
    /// Any row may have, as when the names' own tab is newer than the others.
    may_have_missed_any: bool,
}

impl Directory {
    /// `table` has what the tab of `stream` holds of `id`, the name's fields and the version.
    pub fn new(named: &'static Named, stream: &Stream, table: FieldValues, may_have_missed_any: bool) -> Self {
        let position = |wanted: &str| table.fields.iter().position(|(field, _)| field == wanted);
        let mut names = HashMap::with_capacity(table.rows.len());
        for row in &table.rows {
            let cell = |field: &str| position(field).map(|at| &row[at]);
            let version = stream.version_field().and_then(position);
            let version = version.and_then(|at| Version::from_cell(&row[at], table.fields[at].1, &stream.zone));
            names.extend(cell("id").and_then(text).map(|id| (id.into(), (first_filled(named, cell), version))));
        }
        Self { named, names, missed: HashSet::new(), may_have_missed_any }
    }

    /// Takes in a batch of the named records. It returns the ids that rows elsewhere may show under another name.
    pub fn learn(&mut self, batch: &Batch) -> HashSet<Box<str>> {
        let mut renamed = HashSet::new();
        for change in batch.chains().iter().map(|chain| chain.last()).filter(|change| !change.op.deletes()) {
            let Some(id) = value(change, "id").and_then(text) else { continue };
            let name = first_filled(self.named, |field| value(change, field));
            let is_news = match self.names.get(id) {
                Some((_, version)) if !change.beats(version.as_ref(), false) => continue,
                Some((known, _)) => *known != name,
                None => self.missed.remove(id) || self.may_have_missed_any,
            };
            renamed.extend(is_news.then(|| id.into()));
            self.names.insert(id.into(), (name, change.version.clone()));
        }
        renamed
    }

    /// Gives each record of a batch its name. A record whose id is unknown keeps any name that it came with.
    pub fn fill(&mut self, batch: &mut Batch) {
        let field: Arc<str> = self.named.name_field.into();
        batch.edit(|change| {
            let Some(id) = value(change, self.named.id_field).and_then(text) else { return };
            let Some((name, _)) = self.names.get(id) else {
                self.missed.insert(id.into());
                return;
            };
            change.fields.retain(|other| other.name != field);
            change.fields.push(Field { name: field.clone(), kind: CellKind::Text, value: name.clone() });
        });
    }

    /// Returns the patches for the rows that show one of `renamed` under an old name. `table` has the fields of the
    /// stream's key, then the id and the name.
    pub fn patches(&self, stream: &Arc<Stream>, table: &FieldValues, renamed: &HashSet<Box<str>>) -> Batch {
        let mut batch = Batch::new(stream.clone());
        for row in &table.rows {
            let [key @ .., id, shown] = row.as_slice() else { continue };
            let known = text(id).filter(|id| renamed.contains(*id)).and_then(|id| self.names.get(id));
            let Some((name, _)) = known.filter(|(name, _)| name != shown) else { continue };
            let field =
                |(name, value): (&str, &Value)| Field { name: name.into(), kind: CellKind::Text, value: value.clone() };
            let fields = stream.key.iter().map(String::as_str).zip(key).chain([(self.named.name_field, name)]);
            let fields = fields.map(field).collect();
            batch.push(Change {
                op: Op::Patch,
                key: Key::from_parts(key),
                version: None,
                loses_ties: false,
                position: None,
                fields,
            });
        }
        batch
    }
}

fn first_filled<'a>(named: &Named, value: impl Fn(&str) -> Option<&'a Value>) -> Value {
    named.fields.iter().filter_map(|field| value(field)).find(|value| !value.is_blank()).cloned().unwrap_or_default()
}

fn value<'a>(change: &'a Change, name: &str) -> Option<&'a Value> {
    change.fields.iter().find(|field| &*field.name == name).map(|field| &field.value)
}

fn text(value: &Value) -> Option<&str> {
    if let Value::Text(text) = value { Some(text) } else { None }
}
