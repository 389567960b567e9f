pub mod ending;
pub mod generation;
pub mod mass_delete;
pub mod old_rows;
pub mod retire;
pub mod seen;
