pub mod archive;
pub mod format;
pub mod index;
pub mod restore;
