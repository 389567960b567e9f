pub mod copies;
pub mod defaults;
pub mod protected;
pub mod row_settings;
pub mod tables;
