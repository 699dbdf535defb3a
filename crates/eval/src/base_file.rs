//! llama.cpp's file of base logits: a header, the text's tokens, and a stored row for each scored position.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;

use crate::chunks::scored;
use crate::row::stored_bytes;
use crate::{Chunks, Error, Result};

const MAGIC: [u8; 8] = *b"_logits_";
/// The magic, and then a chunk's length, the vocabulary's size and the number of chunks.
const HEADER_BYTES: usize = MAGIC.len() + 3 * size_of::<u32>();

/// An open file of base logits.
#[derive(Debug)]
pub struct BaseFile {
    file: File,
    chunks: Chunks,
    vocab_size: usize,
}

fn file_bytes(chunk_len: usize, vocab_size: usize, count: usize) -> u128 {
    let rows_bytes = scored(chunk_len).len() as u128 * stored_bytes(vocab_size) as u128;
    HEADER_BYTES as u128 + count as u128 * (rows_bytes + (chunk_len * size_of::<u32>()) as u128)
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

impl BaseFile {
    /// Whether `file` starts as one of these does.
    pub fn is_one(file: &File) -> bool {
        let mut start = [0; MAGIC.len()];
        file.read_exact_at(&mut start, 0).is_ok() && start == MAGIC
    }

    /// Reads the tokens, and checks that the file has exactly their rows.
    pub fn open(file: File) -> Result<Self> {
        if !Self::is_one(&file) {
            return Err(Error::Foreign);
        }
        let (actual, mut header) = (file.metadata().map_err(Error::Read)?.len(), [0; HEADER_BYTES]);
        if actual < HEADER_BYTES as u64 {
            return Err(Error::Truncated { actual, expected: HEADER_BYTES as u128 });
        }
        file.read_exact_at(&mut header, 0).map_err(Error::Read)?;
        let sizes: Vec<usize> = words(&header[MAGIC.len()..]).map(|size| size as usize).collect();
        let (chunk_len, vocab_size, count) = (sizes[0], sizes[1], sizes[2]);
        let claim =
            format!("they claim {count} chunks of {chunk_len} tokens from a vocabulary of {vocab_size}");
        if chunk_len < Chunks::MIN_LEN || vocab_size == 0 || count == 0 {
            return Err(Error::Corrupt(claim));
        }
        match file_bytes(chunk_len, vocab_size, count) {
            expected if expected > actual.into() => return Err(Error::Truncated { actual, expected }),
            expected if expected < actual.into() => {
                return Err(Error::Corrupt(format!("{claim}, which take {expected} bytes, not {actual}")));
            }
            _ => {}
        }

        let mut bytes = vec![0; count * chunk_len * size_of::<u32>()];
        file.read_exact_at(&mut bytes, HEADER_BYTES as u64).map_err(Error::Read)?;
        if let Some(token) = words(&bytes).find(|&token| token as usize >= vocab_size) {
            return Err(Error::Corrupt(format!("token {token} is outside their vocabulary of {vocab_size}")));
        }
        Ok(Self { file, chunks: Chunks::new(words(&bytes).collect(), chunk_len)?, vocab_size })
    }

    /// Starts an empty `file`, for a [`Pass`](crate::Pass) to fill. It fails now if the disk has no room for that.
    pub fn create(file: File, chunks: Chunks, vocab_size: usize) -> Result<Self> {
        let base = Self { file, chunks, vocab_size };
        let disk = rustix::fs::fstatvfs(&base.file).map_err(|errno| Error::Write(errno.into()))?;
        let (needed, free) = (base.bytes(), disk.f_bavail.saturating_mul(disk.f_frsize));
        // Some network file systems report no size at all.
        if disk.f_blocks > 0 && needed > free.into() {
            return Err(Error::NoRoom { needed, free });
        }
        base.write_start().map_err(Error::Write)?;
        Ok(base)
    }

    fn write_start(&self) -> std::io::Result<()> {
        let sizes = [self.chunks.chunk_len(), self.vocab_size, self.chunks.count()].map(|size| size as u32);
        let mut out = BufWriter::new(&self.file);
        out.write_all(&MAGIC)?;
        sizes.iter().chain(self.chunks.tokens()).try_for_each(|word| out.write_all(&word.to_le_bytes()))?;
        out.flush()
    }

    /// The text that the base was run on.
    pub fn chunks(&self) -> &Chunks {
        &self.chunks
    }

    /// The size of the base's vocabulary.
    pub fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    /// The size of the whole file.
    pub fn bytes(&self) -> u128 {
        file_bytes(self.chunks.chunk_len(), self.vocab_size, self.chunks.count())
    }

    /// Waits until the disk has all that was written.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_all().map_err(Error::Write)
    }

    fn offset(&self, position: usize) -> u64 {
        (HEADER_BYTES + size_of_val(self.chunks.tokens()) + position * stored_bytes(self.vocab_size)) as u64
    }

    /// Reads the row of a scored position, counted through all chunks.
    pub(crate) fn read_row(&self, position: usize, row: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(row, self.offset(position)).map_err(Error::Read)
    }

    pub(crate) fn write_row(&self, position: usize, row: &[u8]) -> Result<()> {
        self.file.write_all_at(row, self.offset(position)).map_err(Error::Write)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(bytes: &[u8]) -> Result<BaseFile> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        BaseFile::open(file)
    }

    /// A file of random shape in which row `n` is filled with `n`, and its bytes.
    fn random(rng: &mut fastrand::Rng) -> (BaseFile, Vec<u8>) {
        let (chunk_len, vocab_size) = (rng.usize(8..20), rng.usize(1..40));
        let tokens = (0..rng.usize(20..80)).map(|_| rng.u32(..vocab_size as u32)).collect();
        let chunks = Chunks::new(tokens, chunk_len).unwrap();
        let base = BaseFile::create(tempfile::tempfile().unwrap(), chunks, vocab_size).unwrap();
        for position in 0..base.chunks.positions() {
            base.write_row(position, &vec![position as u8; stored_bytes(vocab_size)]).unwrap();
        }
        let mut bytes = vec![0; base.file.metadata().unwrap().len() as usize];
        base.file.read_exact_at(&mut bytes, 0).unwrap();
        (base, bytes)
    }

    #[test]
    fn a_file_reads_back_only_at_its_whole_length() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..100 {
            let (written, bytes) = random(&mut rng);
            let read = open(&bytes).unwrap();
            assert_eq!((&read.chunks, read.vocab_size), (&written.chunks, written.vocab_size));
            let (position, mut row) =
                (rng.usize(..read.chunks.positions()), vec![0; stored_bytes(read.vocab_size)]);
            read.read_row(position, &mut row).unwrap();
            assert!(row.iter().all(|&byte| usize::from(byte) == position));

            for len in [rng.usize(8..HEADER_BYTES), rng.usize(HEADER_BYTES..bytes.len()), bytes.len() - 1] {
                assert!(matches!(open(&bytes[..len]), Err(Error::Truncated { .. })), "{len}");
            }
            assert!(matches!(open(&bytes[..rng.usize(..8)]), Err(Error::Foreign)));
            assert!(matches!(open(&[&bytes[..], &[0]].concat()), Err(Error::Corrupt(_))));
        }
    }

    #[test]
    fn a_damaged_start_is_refused_or_stays_consistent() {
        let (mut rng, mut refused) = (fastrand::Rng::with_seed(4), 0);
        for _ in 0..1000 {
            let (_, mut bytes) = random(&mut rng);
            for _ in 0..rng.usize(1..4) {
                let word = [0, 1, u32::MAX, 1 << 31, rng.u32(..40), rng.u32(..)][rng.usize(..6)];
                bytes[4 * rng.usize(..13)..][..4].copy_from_slice(&word.to_le_bytes());
            }
            let Ok(read) = open(&bytes) else {
                refused += 1;
                continue;
            };
            assert!(read.chunks.tokens().iter().all(|&token| (token as usize) < read.vocab_size));
            assert_eq!(read.offset(read.chunks.positions()), bytes.len() as u64);
        }
        assert!((500..1000).contains(&refused), "{refused}");
    }

    #[test]
    fn a_file_that_the_disk_cannot_hold_is_refused_before_it_is_written() {
        let chunks = Chunks::new(vec![0; 1 << 22], 512).unwrap();
        let result = BaseFile::create(tempfile::tempfile().unwrap(), chunks, u32::MAX as usize);
        assert!(matches!(result, Err(Error::NoRoom { .. })));
    }
}
