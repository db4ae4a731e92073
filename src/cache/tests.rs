use std::collections::BTreeMap;

use super::*;
use crate::model::change::Change;
use crate::model::codec::Codec;
use crate::model::cursor::Cursor;
use crate::model::entry::Entry;
use crate::model::members;
use crate::model::record::{Record, Trail};
use crate::model::{Code, Time};

fn open() -> (tempfile::TempDir, Cache) {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache::open(folder.path(), Clock::manual(Time(0))).unwrap();
    (folder, cache)
}

#[tokio::test]
async fn blocks_behave_as_a_sorted_map() {
    let ((_folder, cache), mut random, mut model) = (open(), fastrand::Rng::with_seed(7), BTreeMap::new());
    let key = |random: &mut fastrand::Rng| {
        format!(
            "{}/{}{}",
            random.choice(["", "a", "ab", "é"]).unwrap(),
            random.u16(..600),
            "x".repeat(random.usize(..500).saturating_sub(498) * 4090)
        )
    };
    for round in 0..120 {
        let removes = if round % 40 > 30 { 0.95 } else { 0.2 };
        let change = |random: &mut fastrand::Rng| {
            (key(random), (random.f64() > removes).then(|| "v".repeat(random.usize(..90))))
        };
        let changes: BTreeMap<_, _> = (0..random.usize(1..400)).map(|_| change(&mut random)).collect();
        changes.iter().for_each(|(key, value)| {
            _ = if let Some(value) = value { model.insert(key.clone(), value.clone()) } else { model.remove(key) }
        });
        let encoded: Vec<_> =
            changes.into_iter().map(|(key, value)| (key, value.map(|value| value.to_bytes()))).collect();
        cache.write(move |txn| txn.table("blocks")?.merge(&encoded)).await.unwrap();

        let view = cache.snapshot().unwrap();
        let (mut reader, after, mut scanned) =
            (BlockReader::new(view.table("blocks").unwrap()), key(&mut random), Vec::new());
        for key in (0..50).map(|_| key(&mut random)) {
            assert_eq!(reader.get::<String>(&key).unwrap().as_ref(), model.get(&key));
        }
        let prefix = random.choice(["", "a", "a/", "é/"]).unwrap();
        let visit = |key: &str, _: &[u8]| {
            scanned.push(key.to_owned());
            Ok(true)
        };
        assert!(reader.scan(prefix, Some(&after), visit).unwrap());
        assert!(scanned.iter().eq(model.keys().filter(|key| key.starts_with(prefix) && **key > after)));
    }
}

#[tokio::test]
async fn a_refusal_does_not_undo_the_other_writes_of_its_commit() {
    let (_folder, cache) = open();
    let (refused, written) =
        tokio::join!(cache.write(|_| Err::<(), _>(Error::conflict("no"))), cache.write(|txn| txn.next_number("n")));
    assert_eq!((refused.unwrap_err().code, written.unwrap()), (Code::Conflict, 1));
    assert_eq!(cache.write(|txn| txn.next_number("n")).await.unwrap(), 2);
}

/// `FILETIDE_FUZZ_ROUNDS` makes it a longer fuzzing run.
#[test]
fn decoders_refuse_or_faithfully_read_any_bytes() {
    fn read<T: Codec + PartialEq + std::fmt::Debug>(mut bytes: &[u8]) -> usize {
        T::take(&mut bytes).map_or(0, |value| {
            assert_eq!(T::from_bytes(&value.to_bytes()).unwrap(), value);
            1
        })
    }
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(8), [0; 7]);
    for _ in 0..std::env::var("FILETIDE_FUZZ_ROUNDS").map_or(100_000, |rounds| rounds.parse().unwrap()) {
        let widest = *random.choice(&[1, 2, 8, 255]).unwrap();
        let bytes: Vec<u8> = (0..random.usize(..48)).map(|_| random.u8(..=widest)).collect();
        let logged = log::read_block(&bytes, |event| event.change().map(|_: Change| true)).is_ok();
        let results = [
            read::<Entry>(&bytes),
            read::<Record>(&bytes),
            read::<Trail>(&bytes),
            read::<Cursor>(&bytes),
            read::<LocationState>(&bytes),
            logged.into(),
            members::decode(&bytes, "").is_ok().into(),
        ];
        accepted.iter_mut().zip(results).for_each(|(count, result)| *count += result);
    }
    assert!(accepted.iter().all(|count| *count > 100), "{accepted:?}");
}
