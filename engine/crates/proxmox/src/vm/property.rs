//! Property strings, such as `local-lvm:vm-100-disk-0,size=20G,ssd=1`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use poolwright_model::units::Size;

/// Equal whatever the order of the options.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Properties {
    /// The value that is written without a key.
    pub main: Option<String>,
    /// Its key after all, if the bare value would read as something else.
    main_key: Option<String>,
    options: BTreeMap<String, String>,
}

impl Properties {
    /// A drive with this volume.
    pub fn of(volume: impl Into<String>) -> Self {
        let mut properties = Self::default();
        properties.set_main("file", volume.into());
        properties
    }

    fn set_main(&mut self, key: &str, value: String) {
        self.main_key = (value.contains('=') || value.trim().is_empty()).then(|| key.to_owned());
        self.main = Some(value);
    }

    /// `main_key` is the key that may be left out.
    pub fn parse(text: &str, main_key: &str) -> Self {
        let mut properties = Self::default();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            match part.split_once('=').unwrap_or((main_key, part)) {
                (key, value) if key == main_key => properties.set_main(key, value.to_owned()),
                (key, value) => properties.set(key, Some(value)),
            }
        }
        properties
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(is_true)
    }

    /// None for a value such as `dhcp`.
    pub fn address(&self, key: &str) -> Option<IpAddr> {
        Some(self.get(key)?.parse::<IpNet>().ok()?.addr())
    }

    /// None removes it.
    pub fn set(&mut self, key: &str, value: Option<impl ToString>) {
        match value {
            Some(value) => self.options.insert(key.to_owned(), value.to_string()),
            None => self.options.remove(key),
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// A size without a unit is in bytes.
    pub fn size(&self) -> Option<Size> {
        let text = self.get("size")?;
        text.parse().map(Size).ok().or_else(|| text.parse().ok())
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = &self.main_key {
            write!(f, "{key}=")?;
        }
        let options = self.iter().map(|(key, value)| format!("{key}={value}"));
        f.write_str(&self.main.iter().cloned().chain(options).collect::<Vec<_>>().join(","))
    }
}

pub fn is_true(text: &str) -> bool {
    matches!(&*text.to_ascii_lowercase(), "1" | "on" | "yes" | "true")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parts() -> impl Strategy<Value = Vec<String>> {
        let options =
            prop::collection::btree_map("x[a-z_-]{1,8}", "[A-Za-z0-9:;=/.+-]{1,12}", 0..6);
        ("[a-z]{1,6}:[a-z0-9/.-]{1,20}", options).prop_map(|(main, options)| {
            options.into_iter().map(|(key, value)| format!("{key}={value}")).chain([main]).collect()
        })
    }

    #[test]
    fn a_volume_with_an_equals_sign_keeps_its_key() {
        let text = "file=/dev/disk/by-label/a=b,size=20G";
        assert_eq!(Properties::parse(text, "file").to_string(), text);
        assert_eq!(Properties::of("local:iso/a=b.iso").to_string(), "file=local:iso/a=b.iso");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn order_means_nothing_and_no_option_is_lost(
            (parts, shuffled) in parts().prop_flat_map(|p| (Just(p.clone()), Just(p).prop_shuffle()))
        ) {
            let parsed = Properties::parse(&shuffled.join(","), "file");
            prop_assert_eq!(&parsed, &Properties::parse(&parts.join(","), "file"));
            let text = parsed.to_string();
            let mut written: Vec<&str> = text.split(',').collect();
            written.rotate_left(1);
            prop_assert_eq!(written, parts);
        }

        #[test]
        fn any_text_reads_the_same_once_rewritten(text in "([a-c=, é]|file=){0,20}") {
            let parsed = Properties::parse(&text, "file");
            prop_assert_eq!(Properties::parse(&parsed.to_string(), "file"), parsed);
        }

        #[test]
        fn a_size_is_the_same_in_every_unit(gib in 1u64..100_000) {
            for size in [format!("{gib}G"), format!("{}M", gib << 10), (gib << 30).to_string()] {
                let disk = Properties::parse(&format!("a:b,size={size}"), "file");
                prop_assert_eq!(disk.size(), Some(Size::gib(gib)));
            }
        }
    }
}
