//! The data and traits that every part of Poolwright shares.

pub mod addon;
pub mod adoption;
pub mod attached;
pub mod blueprint;
pub mod cluster;
mod difference;
pub mod event;
pub mod failure;
pub mod fleet;
pub mod grants;
pub mod hardware;
pub mod helm;
pub mod intent;
mod life;
pub mod machine;
pub mod mark;
pub mod naming;
pub mod object;
pub mod observation;
pub mod oci;
pub mod outlook;
pub mod packing;
pub mod plan;
pub mod plugin;
pub mod provider;
pub mod provider_keys;
pub mod reference;
pub mod retry;
pub mod site;
pub mod snapshot;
pub mod state;
pub mod stored;
pub mod text;
pub mod units;
pub mod version;
pub mod yaml;

pub use failure::{Failure, FailureKind, Result};
pub use poolwright_wit as wit;
pub use wit::common::Problem;

/// Labels and other string maps. Sorted, so that equal maps serialise equally.
pub type Labels = std::collections::BTreeMap<String, String>;
/// Bytes that formatting never shows.
pub type Secret = secrecy::SecretSlice<u8>;

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};
    use std::path::Path;

    /// The first part of each `crate::` path in a file or under a folder, comments aside.
    fn used_by(path: &Path) -> BTreeSet<String> {
        if let Ok(files) = path.read_dir() {
            return files.flat_map(|file| used_by(&file.unwrap().path())).collect();
        }
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let paths = code.flat_map(|line| line.split("crate::").skip(1));
        paths
            .map(|path| path.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect())
            .collect()
    }

    #[test]
    fn no_modules_need_each_other() {
        let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap();
        let paths = files.map(|file| file.unwrap().path());
        let mut left: BTreeMap<String, _> = paths
            .map(|path| (path.file_stem().unwrap().to_string_lossy().into(), used_by(&path)))
            .collect();
        assert!(left["plan"].contains("state"));
        while let Some(name) = left.iter().find_map(|(name, uses)| {
            uses.iter().all(|used| used == name || !left.contains_key(used)).then(|| name.clone())
        }) {
            left.remove(&name);
        }
        assert_eq!(left, BTreeMap::new(), "these are in a cycle, or need one");
    }
}
