//! A stream's table versions, which are its [generations](crate::load::generation).
//!
//! Older taps send ACTIVATE_VERSION after a load's records, which shows that the load is whole. Taps of the Singer SDK
//! send it before them, and again for each parent of a child stream, so there only the end of the input can show that.

use crate::load::generation::Generation;

#[derive(Default)]
pub struct Versions {
    generation: Option<Generation>,
    /// A record of the current version has come in this run.
    has_records: bool,
    /// One of those records named the version itself.
    has_named_records: bool,
    /// The current version was activated before any such record.
    is_announced: bool,
    /// Records came before any version was known, so their rows cannot be told from old ones.
    has_unversioned: bool,
}

/// When the rows of lower versions may go.
#[derive(Debug, PartialEq, Eq)]
pub enum Activation {
    Now,
    AtTheEnd,
}

impl Versions {
    pub fn generation(&self) -> Option<Generation> {
        self.generation
    }

    /// A record without a version, as in a BATCH file, belongs to the current one.
    pub fn record(&mut self, version: Option<i64>) {
        version.into_iter().for_each(|version| self.switch_to(version));
        self.has_records = self.generation.is_some();
        self.has_named_records |= version.is_some();
        self.has_unversioned |= self.generation.is_none();
    }

    pub fn activate(&mut self, version: i64) -> Activation {
        self.switch_to(version);
        self.is_announced |= !self.has_records;
        if self.is_announced { Activation::AtTheEnd } else { Activation::Now }
    }

    pub fn waits_for_the_end(&self) -> bool {
        self.is_announced
    }

    /// Whether the records that the activation is about lack its version.
    pub fn lacks_versions(&self) -> bool {
        self.has_unversioned && !self.has_named_records
    }

    fn switch_to(&mut self, version: i64) {
        if self.generation.is_none_or(|generation| generation.current != version) {
            let first = self.generation.map_or(version, |generation| generation.first);
            self.generation = Some(Generation { current: version, minimum: version, first });
            (self.has_records, self.has_named_records, self.is_announced) = (false, false, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::Activation::{AtTheEnd, Now};
    use super::*;

    /// `r1` is a record of version 1, `r` one without a version, and `a1` an activation.
    fn activations(script: &str) -> Vec<Activation> {
        let mut versions = Versions::default();
        let step = |step: &str| match (&step[..1], step[1..].parse().ok()) {
            ("a", Some(version)) => Some(versions.activate(version)),
            (_, version) => {
                versions.record(version);
                None
            }
        };
        script.split(' ').filter_map(step).collect()
    }

    #[test]
    fn only_an_activation_that_follows_its_records_acts_at_once() {
        assert_eq!(activations("r1 a1 r2 a2"), [Now, Now]);
        assert_eq!(activations("r1 a2"), [AtTheEnd]);
        assert_eq!(activations("r a1"), [AtTheEnd]);
    }

    #[test]
    fn a_child_stream_is_activated_again_for_each_parent() {
        assert_eq!(activations("a1 r1 a1 r1 a1"), [AtTheEnd, AtTheEnd, AtTheEnd]);
    }
}
