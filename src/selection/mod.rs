pub mod filter;
pub mod options;
pub mod review;
pub mod rows;
pub mod secrets;
