//! The user's secrets, in each form that an add-on can give them.

use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_model::Failure;
use poolwright_model::object::Object;
use poolwright_model::reference::as_meant;
use poolwright_model::yaml::{strings, text};
use serde_json::Value;

use crate::look::by_shape;

pub(super) const MASK: &str = "«redacted»";
/// A shorter one is in too many texts by chance, and counts only where it is the whole of one.
const SHORTEST_PART: usize = 4;
const SHORTEST_LINE: usize = 8;
const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];

#[derive(Default)]
pub struct Hidden(Vec<String>);

impl Hidden {
    pub fn add(&mut self, secret: &[u8]) {
        let secret = as_meant(secret);
        self.0.push(BASE64_STANDARD.encode(secret));
        if let Ok(text) = str::from_utf8(secret) {
            let quoted = Value::from(text).to_string();
            self.0.extend([quoted[1..quoted.len() - 1].to_owned(), text.trim().to_owned()]);
            // A chart may indent its lines.
            let lines = text.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
            self.0.extend(lines.filter(|line| line.len() >= SHORTEST_LINE).map(str::to_owned));
        }
        self.0.retain(|form| !form.is_empty());
        // The longest is masked first, since it may hold another.
        self.0.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        self.0.dedup();
    }

    pub(super) fn is_in(&self, text: &str) -> bool {
        self.0
            .iter()
            .any(|form| text == form || (form.len() >= SHORTEST_PART && text.contains(form)))
    }

    /// Makes it ready to be compared and applied, and notes where it holds secrets.
    pub fn settle(&self, object: &mut Object) {
        object.encode_string_data();
        let is_secret = object.id.kind == "Secret";
        let found = strings(&mut object.body).into_iter().filter(|(at, value)| {
            (is_secret && at.starts_with("/data/"))
                || (self.is_in(text(value)) && !IDENTITY.contains(&at.as_str()))
        });
        object.sensitive = found.map(|(at, _)| at).collect();
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let forms = self.0.iter().filter(|form| form.len() >= SHORTEST_PART);
        forms.fold(text.to_owned(), |text, form| text.replace(form, MASK))
    }

    /// For what `helm` said, which may quote any of a chart's values.
    pub fn mask_failure(&self, failure: Failure) -> Failure {
        Failure { message: by_shape(self.mask(&failure.message)), ..failure }
    }
}
