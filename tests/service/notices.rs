//! Every message in `fixtures/` gives its expected notices, and no message makes a parser panic.

use std::path::PathBuf;

use filetide::provider::notices::{MAX_MESSAGE_BYTES, parse_any};
use serde_json::Value;

use crate::harness::Service;

fn fixtures() -> Vec<PathBuf> {
    let folders = ["aws", "azure", "gcp"]
        .map(|cloud| std::fs::read_dir(format!("{}/fixtures/messages/{cloud}", env!("CARGO_MANIFEST_DIR"))).unwrap());
    let mut paths: Vec<_> = folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "msg"))
        .collect();
    paths.sort();
    assert!(paths.len() > 50);
    paths
}

#[tokio::test]
async fn each_fixture_gives_its_expected_notices() {
    let (commands, mut wrong) = (Service::new(""), Vec::new());
    for path in fixtures() {
        let expected: Value =
            serde_json::from_slice(&std::fs::read(path.with_extension("expected.json")).unwrap()).unwrap();
        let output = commands.run(&["parse", path.to_str().unwrap()]).await;
        let printed: Vec<Value> =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
        let matches = |(expected, notice): (&Value, &Value)| {
            expected.as_object().unwrap().iter().all(|(field, value)| notice[field] == *value)
        };
        let right = match expected.as_array() {
            Some(notices) => {
                output.status.success() && notices.len() == printed.len() && notices.iter().zip(&printed).all(matches)
            }
            None => output.status.code() == Some(1) && printed.is_empty() && !output.stderr.is_empty(),
        };
        wrong.extend((!right).then(|| format!("{}: expected {expected}, got {output:?}", path.display())));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// `FILETIDE_FUZZ_ROUNDS` makes it a longer fuzzing run.
#[test]
fn mutated_messages_are_read_or_refused_with_a_reason() {
    let rounds = std::env::var("FILETIDE_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap());
    let (seeds, mut random): (Vec<_>, _) =
        (fixtures().iter().map(|path| std::fs::read(path).unwrap()).collect(), fastrand::Rng::with_seed(3));
    let pieces: [&[u8]; 10] =
        [b"\"", b"%", b"%ff", b"\\ud800", b"null", b"-1e999", b"[", b"/", "😀".as_bytes(), b"99999999999999999999"];
    for _ in 0..rounds {
        let mut bytes = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            bytes.splice(
                start..bytes.len().min(start + random.usize(..12)),
                random.choice(pieces).unwrap().iter().copied(),
            );
        }
        match parse_any(&String::from_utf8_lossy(&bytes)) {
            Ok(notices) => assert!(notices.iter().all(|notice| notice.key.len() <= 4096)),
            Err(unreadable) => assert!(!unreadable.reason.is_empty()),
        }
    }
}

#[test]
fn messages_past_the_limits_are_refused() {
    assert!(parse_any(&" ".repeat(MAX_MESSAGE_BYTES + 1)).unwrap_err().reason.contains("larger than"));
    for opening in ["[", "{\"message\":", "{\"Records\":["] {
        assert!(parse_any(&opening.repeat(100_000)).is_err());
    }
}
