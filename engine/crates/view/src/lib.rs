//! Plans and runs in words and in HTML, for the terminal, the report and the console.

pub mod html;
pub mod intent;
mod repeats;
pub mod steps;
pub mod timeline;
pub mod words;
