//! The command line, as a new user meets it.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;

#[tokio::test]
async fn serving_a_folder_needs_no_set_up() {
    let mut service = Service::new("");
    service.environment.retain(|(name, _)| name != "FILETIDE_TOKEN");
    let listen = service.url.trim_start_matches("http://");
    let mut server = service
        .command(&["serve", "in", "--listen", listen])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut shown = BufReader::new(server.stdout.take().unwrap()).lines();
    assert_eq!(shown.next_line().await.unwrap().unwrap(), format!("filetide is listening on {}", service.url));
    assert_eq!(service.path(".local/state/filetide/token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    service.printed(&["reconcile", "in"]).await;

    let mut tail = service.command(&["tail", "./in/", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    service.write("a\u{1b}[31m.csv", "data");
    let event = BufReader::new(tail.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert!(event.contains(r#""kind":"created""#) && event.contains(r#""key":"a\u001b[31m.csv""#), "{event}");
    while !shown.next_line().await.unwrap().unwrap().contains("a\\u{1b}[31m.csv") {}
    for command in [&["ls", "in"][..], &["tail", "in", "--no-follow"], &["explain", "in/a\u{1b}[31m.csv"]] {
        let printed = service.printed(command).await;
        assert!(printed.contains("[31m.csv") && !printed.contains('\u{1b}'), "{printed}");
    }
    assert!(service.printed(&["status"]).await.contains(" ok "));
}

#[tokio::test]
async fn mistakes_get_an_error_that_names_them() {
    let service = Service::new("[locations.a]\nurl = 'in'\n[locations.b]\nurl = 'in/sub'");
    let cases: [(&[&str], &str); 6] = [
        (&["serve"], "overlap"),
        (&["serve", "s3:/lake"], "lacks the //"),
        (&["serve", "no-such-folder"], "does not exist"),
        (&["serve", "in", "--listen", "nonsense"], "cannot listen"),
        (&["serve", "--config", "missing.toml"], "missing.toml"),
        (&["status"], "no filetide answers"),
    ];
    for (arguments, cause) in cases {
        let error = service.refusal(arguments).await;
        assert!(error.contains(cause), "{error}");
    }
    for misuse in [&["tail"][..], &["load", "s", "in"], &["stream", "replay", "s", "--from", "yesterday"]] {
        assert_eq!(service.run(misuse).await.status.code(), Some(2));
    }
}
