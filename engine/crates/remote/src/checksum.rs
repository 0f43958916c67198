//! Checksums of files, and the lists in which publishers give them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use poolwright_model::failure::Doing;
use poolwright_model::text::suggest;
use poolwright_model::{Failure, Result};
use sha2::digest::DynDigest;
use sha2::{Sha256, Sha512};

const SHA256_DIGITS: usize = 64;
const SHA512_DIGITS: usize = 128;

pub(crate) type Hasher = Box<dyn DynDigest + Send>;

pub(crate) fn is_checksum(text: &str) -> bool {
    [SHA256_DIGITS, SHA512_DIGITS].contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// For the algorithm of `checksum`.
pub(crate) fn hasher_for(checksum: &str) -> Hasher {
    match checksum.len() {
        SHA512_DIGITS => Box::new(Sha512::default()),
        _ => Box::new(Sha256::default()),
    }
}

/// The SHA-256 of a file, in hex.
pub(crate) async fn of_file(path: &Path) -> Result<String> {
    of_file_by(path, Box::new(Sha256::default())).await
}

pub(crate) async fn of_file_by(path: &Path, mut hasher: Hasher) -> Result<String> {
    let doing = format!("reading {}", path.display());
    let path = path.to_owned();
    let hashing = tokio::task::spawn_blocking(move || {
        // A pipe or a device would never end.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
        while let bytes @ [_, ..] = file.fill_buf()? {
            hasher.update(bytes);
            let taken = bytes.len();
            file.consume(taken);
        }
        Ok(hex::encode(hasher.finalize()))
    });
    hashing.await.doing(&doing)?.doing(&doing)
}

/// Reads what `sha256sum` and `sha512sum` print, with or without `--tag`, or one bare checksum.
/// Other lines, such as those of a signature, are passed over.
pub(crate) fn listed(list: &str, file: &str) -> Result<String> {
    let list = list.trim_start_matches('\u{feff}').trim();
    if is_checksum(list) {
        return Ok(list.to_lowercase());
    }
    let entries = list.lines().map(str::trim).filter_map(|line| {
        let tagged = line.split_once(" (").and_then(|(_, rest)| rest.rsplit_once(") = "));
        let plain = || line.split_once(char::is_whitespace).map(|(sum, name)| (name, sum));
        let (path, checksum) = tagged.or_else(plain).filter(|(_, sum)| is_checksum(sum))?;
        Some((path.trim_start().trim_start_matches('*').rsplit('/').next()?, checksum))
    });
    let own = entries.clone().filter(|(name, _)| *name == file);
    let own: BTreeSet<_> = own.map(|(_, sum)| (sum.len(), sum.to_lowercase())).collect();
    match &Vec::from_iter(own)[..] {
        [] => Err(Failure::invalid(format!("it has no SHA-256 or SHA-512 for `{file}`"))
            .help(suggest(file, entries.map(|(name, _)| name)))),
        [(one, _), (other, _), ..] if one == other => {
            Err(Failure::invalid(format!("it has two different checksums for `{file}`"))
                .help("give the right one as `sha256`, in place of `checksums`"))
        }
        [(_, checksum), ..] => Ok(checksum.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_publishers_write_it() {
        let (right, other, long) = ("ab".repeat(32), "cd".repeat(32), "ef".repeat(64));
        for list in [
            format!("{other}  a.img.xz\n{right}  a.img\n"),
            format!("\u{feff}{} *a.img\r\n{other} *b.img\r\n", right.to_uppercase()),
            format!("{right}  ./_out/a.img"),
            format!(
                "-----BEGIN PGP SIGNED MESSAGE-----\n# a.img: 5 bytes\nSHA256 (a.img) = {right}"
            ),
            format!("SHA512 (a.img) = {long}\nSHA256 (a.img) = {right}"),
            format!("{right}\n"),
        ] {
            assert_eq!(listed(&list, "a.img").unwrap(), right, "{list}");
        }
        assert_eq!(listed(&format!("{long}  a.img"), "a.img").unwrap(), long);
        let refusal = |list: String| listed(&list, "a.img").unwrap_err().message;
        assert!(refusal(format!("{right}  x/a.img\n{other}  y/a.img")).contains("two different"));
        assert!(refusal(format!("{}  a.img", &right[..32])).contains("no SHA-256"));
    }
}
