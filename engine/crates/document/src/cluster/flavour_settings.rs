//! The settings that a flavour gets: with the files that they name, and their numerals.

use std::collections::BTreeMap;

use poolwright_model::Labels;
use poolwright_model::cluster::{PluginRef, Pool};
use serde_json::{Value, json};

use crate::checker::Checker;
use crate::document::{Document, documents};
use crate::pointer;

const FILE: &str = "$file";

impl Checker<'_> {
    /// Returns the numerals, by the places that the flavour knows the settings by.
    pub(super) fn flavour_settings(
        &mut self,
        doc: &Document,
        flavour: Option<&mut PluginRef>,
        pools: &mut BTreeMap<String, Pool>,
    ) -> Labels {
        let place = |parent: &str| format!("{parent}/settings");
        let of_flavour = flavour.map(|it| (place("/flavour"), place("/flavour"), &mut it.settings));
        let of_pools = pools.values_mut().map(|pool| {
            (place(&pool.path), place(&pointer::join("/pools", &pool.name)), &mut pool.settings)
        });
        let (written, mut all) = (doc.numerals(), Labels::new());
        for (at, known_as, settings) in of_flavour.into_iter().chain(of_pools) {
            let mut own = inherited(doc.value(), &written, &at, settings);
            self.read_files(&at, "", settings, &mut own);
            all.extend(own.into_iter().map(|(path, text)| (format!("{known_as}{path}"), text)));
        }
        all
    }

    /// Adds to each `{ $file: PATH }` the YAML documents that the file has.
    fn read_files(&mut self, at: &str, path: &str, value: &mut Value, numerals: &mut Labels) {
        let Some(file) = value.get(FILE).cloned() else {
            let mut inside = |key: &dyn ToString, item| {
                self.read_files(at, &pointer::join(path, key.to_string()), item, numerals);
            };
            match value {
                Value::Object(map) => map.iter_mut().for_each(|(key, item)| inside(key, item)),
                Value::Array(list) => (0..).zip(list).for_each(|(n, item)| inside(&n, item)),
                _ => {}
            }
            return;
        };
        let at = format!("{at}{path}/{FILE}");
        let Some(name) = file.as_str().filter(|_| *value == json!({ FILE: file })) else {
            return self.refuse(at, format!("`{FILE}` takes one path, and no key beside it"));
        };
        let read = self.read(&at, name).and_then(|text| {
            self.accept(&at, documents(&text).map_err(|error| format!("{name}: {error}")))
        });
        let mut values = Vec::new();
        for (n, (document, own)) in read.into_iter().flatten().enumerate() {
            let within = |(inner, text)| (format!("{path}/documents/{n}{inner}"), text);
            numerals.extend(own.into_iter().map(within));
            values.push(document);
        }
        value["documents"] = values.into();
    }
}

/// The numerals of the `settings` at `at`, each from the place where its value was written.
fn inherited(document: &Value, written: &Labels, at: &str, settings: &Value) -> Labels {
    let mut numerals = Labels::new();
    let origins = pointer::origins(at);
    for (rank, origin) in origins.iter().enumerate() {
        let within = written.range(origin.clone()..);
        for (path, text) in
            within.map_while(|(path, text)| Some((path.strip_prefix(origin)?, text)))
        {
            let overrides =
                |nearer: &String| document.pointer(&format!("{nearer}{path}")).is_some();
            if settings.pointer(path).is_some() && !origins[..rank].iter().any(overrides) {
                numerals.insert(path.to_owned(), text.clone());
            }
        }
    }
    numerals
}
