//! The ways in which an image may be compressed.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Xz,
    Gzip,
    Zstd,
    Bzip2,
}

impl Packing {
    /// How many bytes [`Self::of`] looks at.
    pub const HEADER: u64 = 6;

    /// By a file's first bytes, since a download's name may say nothing.
    pub fn of(header: &[u8]) -> Option<Self> {
        match header {
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x1F, 0x8B, 8, ..] => Some(Self::Gzip),
            // pzstd starts with a frame that is to be skipped.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            _ => None,
        }
    }

    /// The name of the file that a packed one of this name holds.
    pub fn inner_name(name: &str) -> &str {
        let endings = [".xz", ".gz", ".zst", ".zstd", ".bz2"];
        endings.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
    }
}
