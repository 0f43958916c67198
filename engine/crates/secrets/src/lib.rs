//! Generates, seals and renders secrets. No error from here holds any part of a value.

mod certificates;
mod generate;
mod keys;
mod redact;
mod seal;
mod stream;
mod transform;

pub use certificates::{Certificate, certificates_in, signing_request};
pub use generate::{extract, generate};
pub use redact::Redactor;
pub use seal::{DataKey, KeySource};
pub use stream::Stream;
pub use transform::transform;
