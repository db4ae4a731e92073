//! What tells files on a disk apart where their versions cannot: an inode is soon reused, and a writer can set a time.

use super::codec::{codec_enum, codec_struct};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OnDisk {
    pub inode: u64,
    /// In nanoseconds, where the file system keeps it.
    pub born: Option<i64>,
    /// The ctime, in nanoseconds.
    pub changed: i64,
    /// Absent if the service cannot read the file.
    pub fingerprint: Option<Fingerprint>,
}

impl OnDisk {
    pub fn is_same_inode(&self, other: &OnDisk) -> bool {
        let births_differ = self.born.zip(other.born).is_some_and(|(own, others)| own != others);
        self.inode == other.inode && !births_differ
    }

    /// Nothing at all has been done to the file between the two looks.
    pub fn is_untouched_since(&self, earlier: &OnDisk) -> bool {
        self.is_same_inode(earlier) && self.changed == earlier.changed
    }
}

/// A file's version is its size, its time in nanoseconds and its inode.
pub fn version(size: u64, modified: i128, inode: u64) -> String {
    format!("{size}-{modified}-{inode}")
}

pub fn inode_in(version: &str) -> Option<u64> {
    version.rsplit_once('-')?.1.parse().ok()
}

/// A digest of a file's first `length` bytes, or of as many of them as `coverage` says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint {
    pub length: u64,
    pub coverage: Coverage,
    pub digest: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    Whole,
    /// 16 pieces of 64 KiB, evenly spread from the first byte to the last.
    Spread,
    /// The first and the last 4 KiB. For a first listing, which must not read a whole archive from a cold disk.
    Ends,
}

impl Coverage {
    fn count_and_size(self, length: u64) -> (u64, u64) {
        match self {
            Coverage::Whole => (1, length),
            Coverage::Spread => (16, 64 << 10),
            Coverage::Ends => (2, 4 << 10),
        }
    }

    /// A short file is read whole.
    pub fn fitted_to(self, length: u64) -> Coverage {
        let (count, size) = self.count_and_size(length);
        if length <= count * size { Coverage::Whole } else { self }
    }

    /// The offset and the size of each piece to read. They are part of the stored format.
    pub fn pieces(self, length: u64) -> impl Iterator<Item = (u64, u64)> {
        let (count, size) = self.fitted_to(length).count_and_size(length);
        let last_offset = u128::from(length - size);
        let gaps = u128::from(count - 1).max(1);
        (0..count).map(move |index| ((last_offset * u128::from(index) / gaps) as u64, size))
    }
}

/// What one look at a file on disk found, beyond its size and times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Look {
    pub file: OnDisk,
    /// It is a symbolic link, or has other names too.
    pub linked: bool,
    /// The kernel has confirmed that nobody has it open for writing.
    pub has_no_writer: bool,
    /// Earlier fingerprints that were tried on it, and whether it starts with their bytes.
    pub compared: Vec<(Fingerprint, bool)>,
}

/// Whether a file starts with the bytes that an earlier one held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EarlierBytes {
    Present,
    Absent,
    /// One of the two could not be read.
    Unknowable,
    /// Another look would tell.
    NotCompared,
}

impl Look {
    pub fn compare(&self, earlier: Option<Fingerprint>) -> EarlierBytes {
        let (Some(earlier), Some(own)) = (earlier, self.file.fingerprint) else { return EarlierBytes::Unknowable };
        let answer = |present| if present { EarlierBytes::Present } else { EarlierBytes::Absent };
        if own.length < earlier.length {
            return EarlierBytes::Absent;
        }
        if (own.length, own.coverage) == (earlier.length, earlier.coverage) {
            return answer(own.digest == earlier.digest);
        }
        let tried = self.compared.iter().find(|(fingerprint, _)| *fingerprint == earlier);
        tried.map_or(EarlierBytes::NotCompared, |&(_, present)| answer(present))
    }
}

codec_enum!(Coverage { Whole = 0, Spread = 1, Ends = 2 });
codec_struct!(Fingerprint { length, coverage, digest });
codec_struct!(OnDisk { inode, born, changed, fingerprint });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_reach_both_ends_and_never_overlap() {
        for coverage in [Coverage::Spread, Coverage::Ends] {
            for length in [0, 1, 8192, 8193, 1 << 20, (1 << 20) + 1, u64::MAX / 2] {
                let pieces: Vec<_> = coverage.pieces(length).collect();
                let (last_offset, last_size) = pieces[pieces.len() - 1];
                assert_eq!((pieces[0].0, last_offset + last_size), (0, length));
                assert!(pieces.is_sorted_by(|left, right| left.0 + left.1 <= right.0));
            }
        }
    }
}
