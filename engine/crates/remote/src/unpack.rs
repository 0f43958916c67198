//! Unpacks compressed images.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use lzma_rust2::XzReader;
use poolwright_model::packing::Packing;
use tempfile::NamedTempFile;

/// `xz -9` needs 65 MiB.
const XZ_MEMORY_KIB: u32 = 256 << 10;
const BLOCK: usize = 64 << 10;

pub(crate) fn packing_of(path: &Path) -> io::Result<Option<Packing>> {
    let mut header = Vec::new();
    File::open(path)?.take(Packing::HEADER).read_to_end(&mut header)?;
    Ok(Packing::of(&header))
}

/// Disk images are mostly zeros, which become holes. Parallel packers write several streams.
pub(crate) fn unpack(
    packed: &Path,
    packing: Packing,
    file: &mut NamedTempFile,
    largest: u64,
) -> io::Result<()> {
    let packed = BufReader::new(File::open(packed)?);
    let mut reader: Box<dyn Read> = match packing {
        Packing::Xz => Box::new(XzReader::new_mem_limit(packed, true, XZ_MEMORY_KIB)),
        Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        Packing::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
        Packing::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
    };
    let (mut block, zeros) = (Vec::with_capacity(BLOCK), vec![0; BLOCK]);
    let mut size = 0;
    while reader.by_ref().take(BLOCK as u64).read_to_end(&mut block)? > 0 {
        if !zeros.starts_with(&block) {
            file.seek(SeekFrom::Start(size))?;
            file.write_all(&block)?;
        }
        size += block.len() as u64;
        if size > largest {
            return Err(io::Error::other(format!("it is larger than {} GiB", largest >> 30)));
        }
        block.clear();
    }
    file.as_file().set_len(size)?;
    // It has no checksum of its own, so it must be whole before it has its name.
    file.as_file().sync_all()
}
