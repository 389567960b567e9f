pub mod journals;
