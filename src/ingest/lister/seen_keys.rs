//! The keys that a listing without an order has met, exactly, in bounded memory: sorted runs in scratch files, merged
//! as they are read back.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

/// About 40 MiB of keys of the usual length.
const KEYS_PER_RUN: usize = 400_000;

type Run = Box<dyn Iterator<Item = io::Result<String>> + Send>;

pub struct SeenKeys {
    scratch_folder: PathBuf,
    keys_per_run: usize,
    unsorted: Vec<String>,
    runs: Vec<Run>,
}

impl SeenKeys {
    pub fn new(scratch_folder: PathBuf) -> SeenKeys {
        SeenKeys { scratch_folder, keys_per_run: KEYS_PER_RUN, unsorted: Vec::new(), runs: Vec::new() }
    }

    pub fn insert(&mut self, key: String) -> io::Result<()> {
        self.unsorted.push(key);
        if self.unsorted.len() < self.keys_per_run {
            return Ok(());
        }
        self.unsorted.sort_unstable();
        let mut writer = BufWriter::new(tempfile::tempfile_in(&self.scratch_folder)?);
        for key in self.unsorted.drain(..) {
            writer.write_all(&(key.len() as u32).to_le_bytes())?;
            writer.write_all(key.as_bytes())?;
        }
        let mut file = writer.into_inner()?;
        file.rewind()?;
        let mut reader = BufReader::new(file);
        self.runs.push(Box::new(std::iter::from_fn(move || read_key(&mut reader).transpose())));
        Ok(())
    }

    /// Leaves none behind.
    pub fn take_sorted(&mut self) -> io::Result<SortedKeys> {
        self.unsorted.sort_unstable();
        let mut runs = std::mem::take(&mut self.runs);
        runs.push(Box::new(std::mem::take(&mut self.unsorted).into_iter().map(Ok)));
        let mut sorted = SortedKeys { runs, heads: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run| sorted.refill(run))?;
        Ok(sorted)
    }
}

fn read_key(reader: &mut impl BufRead) -> io::Result<Option<String>> {
    if reader.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    io::read_to_string(reader.take(u32::from_le_bytes(length).into())).map(Some)
}

pub struct SortedKeys {
    runs: Vec<Run>,
    /// The next key of each run that has one.
    heads: BinaryHeap<Reverse<(String, usize)>>,
}

impl SortedKeys {
    /// Keys must be asked for in byte order.
    pub fn contains(&mut self, key: &str) -> io::Result<bool> {
        while let Some(Reverse((lowest, run))) = self.heads.peek() {
            if lowest.as_str() >= key {
                return Ok(lowest == key);
            }
            let run = *run;
            self.heads.pop();
            self.refill(run)?;
        }
        Ok(false)
    }

    fn refill(&mut self, run: usize) -> io::Result<()> {
        if let Some(key) = self.runs[run].next().transpose()? {
            self.heads.push(Reverse((key, run)));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_absent_key_is_found_however_many_runs_there_are() {
        let mut seen = SeenKeys { keys_per_run: 1000, ..SeenKeys::new(std::env::temp_dir()) };
        let key = |number: u32| format!("in/\n{number:06}é");
        let mut numbers: Vec<u32> = (0..200_000).filter(|number| number % 7 != 0).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut numbers);
        numbers.into_iter().for_each(|number| seen.insert(key(number)).unwrap());
        assert!(seen.unsorted.len() < 1000);
        let mut sorted = seen.take_sorted().unwrap();
        assert!((0..200_000).all(|number| sorted.contains(&key(number)).unwrap() == (number % 7 != 0)));
    }
}
