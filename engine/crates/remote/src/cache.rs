//! The folder of downloads. A file's time of modification is when it was last used.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use poolwright_model::Result;
use poolwright_model::failure::Doing;
use tempfile::NamedTempFile;

use crate::checksum::is_checksum;

pub(crate) const UNPACKED: &str = ".unpacked";
const PARTIAL: &str = "partial-";
/// Until then, another run may be about to upload the file.
const IN_USE: Duration = Duration::from_secs(24 * 3600);
const KEPT: Duration = Duration::from_secs(30 * 24 * 3600);
const MOST_BYTES: u64 = 20 << 30;

pub(crate) fn scratch_file(cache: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(cache)?;
    NamedTempFile::with_prefix_in(PARTIAL, cache)
}

/// Another run sees the whole file or none.
pub(crate) fn keep(cache: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let doing = format!("writing to {}", cache.display());
    let mut file = scratch_file(cache).doing(&doing)?;
    file.write_all(bytes).doing(&doing)?;
    file.persist(cache.join(name)).doing(&doing).map(drop)
}

/// False if it is not there.
pub(crate) fn mark_used(path: &Path) -> bool {
    // One that cannot be written to is never pruned either.
    File::open(path).map(|file| file.set_modified(SystemTime::now()).ok()).is_ok()
}

/// Whatever stays is only a little disk space, so no failure is reported.
pub(crate) fn prune(cache: &Path) {
    prune_to(cache, MOST_BYTES);
}

fn prune_to(cache: &Path, most_bytes: u64) {
    let entries = fs::read_dir(cache).into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.filter_map(|entry| {
        let (name, metadata) = (entry.file_name().into_string().ok()?, entry.metadata().ok()?);
        let is_partial = name.starts_with(PARTIAL);
        let is_ours = is_partial || is_checksum(name.trim_end_matches(UNPACKED));
        is_ours.then_some((metadata.modified().ok()?, metadata.blocks() * 512, is_partial, entry))
    }));
    files.sort_by_key(|(used, ..)| Reverse(*used));
    let mut kept = 0;
    for (used, bytes, is_partial, entry) in files {
        let idle = used.elapsed().unwrap_or_default();
        if idle > IN_USE && (is_partial || idle > KEPT || kept + bytes > most_bytes) {
            fs::remove_file(entry.path()).ok();
        } else {
            kept += bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_files_go_and_then_the_least_recently_used_but_none_in_use_and_no_strangers() {
        let cache = tempfile::tempdir().unwrap();
        let sum = |digit: &str| digit.repeat(64);
        let files = [
            (sum("0"), 0, true),
            ("partial-new".to_owned(), 0, true),
            (sum("1") + UNPACKED, 2, true),
            ("partial-old".to_owned(), 2, false),
            (sum("2"), 3, false),
            (sum("3"), 31, false),
            ("notes".to_owned(), 400, true),
        ];
        for (name, days, _) in &files {
            let path = cache.path().join(name);
            fs::write(&path, vec![1; 1 << 20]).unwrap();
            File::open(path).unwrap().set_modified(SystemTime::now() - IN_USE * *days).unwrap();
        }
        prune(cache.path());
        assert!(cache.path().join(sum("2")).exists() && !cache.path().join(sum("3")).exists());
        prune_to(cache.path(), 7 << 19);
        for (name, _, stays) in files {
            assert_eq!(cache.path().join(&name).exists(), stays, "{name}");
        }
    }
}
