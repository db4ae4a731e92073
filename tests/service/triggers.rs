//! Triggers: their timers on a clock that the test moves, and their jobs and alerts through the real binary.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use filetide::Code;
use filetide::model::Time;
use filetide::wire::*;
use hmac::{KeyInit, Mac};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::land;

const FOLDER: &str = "[locations.lake]\nurl = 'in'\n";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Service {
    async fn trigger(&self) -> TriggerStatus {
        self.client.trigger("t").await.unwrap()
    }

    async fn ended_run(&self, id: u64) -> Run {
        eventually(async || {
            self.client.runs("t").await.unwrap().runs.into_iter().find(|run| run.id == id && run.finished_at.is_some())
        })
        .await
    }

    async fn run_keys(&self, id: u64) -> String {
        self.ended_run(id).await;
        keys(&self.client.run_files("t", id, &RunFilesQuery::default()).await.unwrap().files).join(" ")
    }

    async fn until_due_at(&self, time: Time) {
        until(async || self.trigger().await.next_run_at == Some(time)).await;
    }
}

async fn timed(options: &str) -> (Cloud, Service, Time) {
    let cloud = Cloud::start(Kind::Aws).await;
    cloud.plant_old("in/existing");
    let config = format!(
        "{}[jobs.j]\ncommand = ['true']\n[triggers.t]\npath = 's3://lake/in'\njob = 'j'\n{options}",
        cloud.location("in/")
    );
    let service = Service::on_manual_clock(&config).await;
    let start = service.clock.now();
    (cloud, service, start)
}

#[tokio::test]
async fn a_cooldown_counts_from_the_last_run_and_survives_a_restart() {
    let (cloud, mut service, start) = timed("min_time_between_triggers_seconds = 900").await;
    land(&cloud, &["in/a"]).await;
    assert_eq!(service.run_keys(1).await, "in/a");
    service.clock.advance(seconds(899));
    land(&cloud, &["in/a", "in/existing", "in/b", "in/c", "in/_hidden", "in/folder/"]).await;
    service.restart().await;
    service.until_due_at(start + seconds(900)).await;
    assert_eq!((service.trigger().await.state, service.trigger().await.pending.files), (TriggerState::CoolingDown, 2));
    service.clock.advance(seconds(1));
    assert_eq!(
        (service.run_keys(2).await, service.ended_run(2).await.started_at),
        ("in/b in/c".into(), start + seconds(900))
    );
}

#[tokio::test]
async fn the_wait_starts_again_with_each_arrival_up_to_the_longest_wait() {
    let (cloud, service, start) = timed("wait_after_last_change_seconds = 60\nmax_wait_seconds = 150").await;
    for (key, due) in [("in/a", 60), ("in/b", 110), ("in/c", 150)] {
        land(&cloud, &[key]).await;
        service.until_due_at(start + seconds(due)).await;
        assert_eq!(service.trigger().await.last_run, None);
        service.clock.advance(seconds(50));
    }
    assert_eq!(service.run_keys(1).await, "in/a in/b in/c");
}

#[tokio::test]
async fn with_both_timers_the_later_one_decides() {
    let (cloud, service, start) =
        timed("min_time_between_triggers_seconds = 900\nwait_after_last_change_seconds = 60").await;
    for (now, key, due) in [(0, "in/a", 60), (60, "in/b", 960), (930, "in/c", 990)] {
        service.clock.set(start + seconds(now));
        if now == 60 {
            service.ended_run(1).await;
        }
        land(&cloud, &[key]).await;
        service.until_due_at(start + seconds(due)).await;
    }
    service.clock.set(start + seconds(990));
    assert_eq!(service.run_keys(2).await, "in/b in/c");
}

#[tokio::test]
async fn a_marker_releases_its_folder_and_a_pause_keeps_arrivals() {
    let (cloud, service, _) = timed("wait_for = '_SUCCESS'").await;
    land(&cloud, &["in/a/1", "in/a/part=2/2", "in/b/3"]).await;
    until(async || service.trigger().await.waiting_for.contains("holds back 3")).await;
    land(&cloud, &["in/a/_SUCCESS"]).await;
    assert_eq!(service.run_keys(1).await, "in/a/1 in/a/part=2/2");

    service.printed(&["trigger", "pause", "t"]).await;
    land(&cloud, &["in/b/_SUCCESS", "in/c/4"]).await;
    assert_eq!((service.trigger().await.state, service.trigger().await.pending.files), (TriggerState::Paused, 1));
    service.printed(&["trigger", "resume", "t"]).await;
    assert_eq!(service.run_keys(2).await, "in/b/3");
    service.printed(&["trigger", "run", "t"]).await;
    assert_eq!(service.run_keys(3).await, "in/c/4");
    assert_eq!(service.client.delete_trigger("t").await.unwrap_err().code, Code::Conflict);
}

#[tokio::test]
async fn a_run_takes_every_pending_file_of_a_listed_location_and_need_not_read_them() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::binary(&format!(
        "{}[jobs.deaf]\ncommand = ['true']\n[jobs.count]\ncommand = ['wc', '-l']",
        cloud.listed_location("in/")
    ))
    .await;
    for (name, job) in [("t", "count"), ("deaf", "deaf")] {
        service.printed(&["trigger", "set", name, "--path", "s3://lake/in/not-yet", "--job", job]).await;
        service.printed(&["trigger", "pause", name]).await;
    }
    (0..25_000).for_each(|index| _ = cloud.plant(&format!("in/not-yet/{index}"), "data"));
    service.client.reconcile("lake").await.unwrap();
    for name in ["t", "deaf"] {
        service.printed(&["trigger", "resume", name]).await;
    }
    assert_eq!(service.ended_run(1).await.output.trim(), "25000");
    until(async || {
        service.client.trigger("deaf").await.unwrap().last_run.is_some_and(|run| run.status == RunStatus::Succeeded)
    })
    .await;
    assert!(service.refusal(&["trigger", "set", "t", "--path", "s3://lake/in/*"]).await.contains("glob"));
}

#[tokio::test]
async fn a_command_that_was_cut_off_by_a_kill_runs_again_with_the_same_files_and_only_its_own_token() {
    let script = "cat >> files; env > env; echo $FILETIDE_RUN_ID >> runs; test -e go || exec sleep 600; echo printed";
    let tokens =
        "[tokens.etl]\nsecret_env = 'ETL'\nrole = 'read'\n[tokens.other]\nsecret_env = 'OTHER'\nrole = 'admin'";
    let mut service = Service::new(&format!(
        "{FOLDER}{tokens}\n[jobs.j]\ncommand = ['sh', '-c', '{script}']\ntoken = 'etl'\nenv.MINE = 'yes'\n[triggers.t]\npath = 'in'\njob = 'j'"
    ));
    service.environment.extend([("ETL".into(), "etl-secret".into()), ("OTHER".into(), "other-secret".into())]);
    let mut service = service.started().await;
    service.write("a; touch x", "data");
    until(async || service.read("runs") == "1\n").await;
    std::fs::write(service.path("go"), "").unwrap();
    service.kill_and_restart().await;

    let run = service.ended_run(1).await;
    assert_eq!(
        (run.status, run.attempts, &run.output[..], service.read("files").matches("\"key\":\"a; touch x\"").count()),
        (RunStatus::Succeeded, 2, "printed\n", 2)
    );
    let environment = service.read("env");
    assert!(
        environment.contains("FILETIDE_TOKEN=etl-secret")
            && environment.contains("FILETIDE_TRIGGER=t")
            && environment.contains("MINE=yes")
    );
    assert!(!environment.contains(TOKEN) && !environment.contains("other-secret"));
    service.kill_and_restart().await;
    service.write("b", "data");
    assert_eq!((service.run_keys(2).await, service.read("runs")), ("b".into(), "1\n1\n2\n".into()));
}

#[tokio::test]
async fn the_time_limit_ends_the_whole_process_group() {
    let job =
        "[jobs.j]\ncommand = ['sh', '-c', 'sleep 600 & echo $! > child; wait']\ntimeout = '1 minute'\nretries = 0";
    let service = Service::on_manual_clock(&format!("{FOLDER}{job}\n[triggers.t]\npath = 'in'\njob = 'j'")).await;
    service.write("a", "data");
    let child: u32 = eventually(async || service.read("child").trim().parse().ok()).await;
    service.clock.advance(seconds(60));
    assert!(service.ended_run(1).await.error.unwrap().contains("within 1 minute"));
    until_ended(child).await;
}

#[tokio::test]
async fn a_kill_of_the_service_ends_the_whole_process_group() {
    let job = "[jobs.j]\ncommand = ['sh', '-c', 'read file; sleep 600 & echo $! > child; wait']";
    let mut service = Service::binary(&format!("{FOLDER}{job}\n[triggers.t]\npath = 'in'\njob = 'j'")).await;
    service.write("a", "data");
    let child = eventually(async || service.read("child").trim().parse().ok()).await;
    service.kill().await;
    until_ended(child).await;
}

pub async fn until_ended(process: u32) {
    until(async || std::fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |stat| stat.contains(") Z")))
        .await;
}

/// Takes HTTP calls and mail.
#[derive(Clone, Default)]
struct Receiver {
    calls: Arc<Mutex<Vec<(String, HeaderMap, String)>>>,
    mails: Arc<Mutex<Vec<String>>>,
}

impl Receiver {
    /// Answers its URL and its SMTP port. The first call to `/slow` is never answered.
    async fn start(&self) -> (String, u16) {
        let bind = async || tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (http, smtp, own) = (bind().await, bind().await, self.clone());
        let addresses = (format!("http://{}", http.local_addr().unwrap()), smtp.local_addr().unwrap().port());
        let router =
            axum::Router::new().fallback(async move |uri: axum::http::Uri, headers: HeaderMap, body: String| {
                own.calls.lock().push((uri.path().into(), headers, body));
                if uri.path() == "/slow" && own.bodies("/slow").len() == 1 {
                    std::future::pending::<()>().await;
                }
                StatusCode::ACCEPTED
            });
        tokio::spawn(axum::serve(http, router).into_future());
        let mails = self.mails.clone();
        tokio::spawn(async move {
            loop {
                let _ = take_mail(BufReader::new(smtp.accept().await.unwrap().0), &mails).await;
            }
        });
        addresses
    }

    fn bodies(&self, path: &str) -> Vec<Value> {
        self.calls
            .lock()
            .iter()
            .filter(|call| call.0 == path)
            .map(|call| serde_json::from_str(&call.2).unwrap())
            .collect()
    }
}

async fn take_mail(
    mut connection: BufReader<tokio::net::TcpStream>,
    mails: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    let mut text = String::new();
    connection.write_all(b"220 ready\r\n").await?;
    while connection.read_line(&mut text).await? > 0 {
        if std::mem::take(&mut text) == "DATA\r\n" {
            connection.write_all(b"354 go on\r\n").await?;
            while !text.ends_with("\r\n.\r\n") && connection.read_line(&mut text).await? > 0 {}
            mails.lock().push(std::mem::take(&mut text).replace("=\r\n", ""));
        }
        connection.write_all(b"250 fine\r\n").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_webhook_is_signed_sent_again_after_a_kill_and_lasts_until_its_callback() {
    let receiver = Receiver::default();
    let job = format!(
        "[jobs.j]\nwebhook = '{}/slow'\nsecret_env = 'KEY'\ncompletion = 'callback'\nheaders.X-Own = 'yes'",
        receiver.start().await.0
    );
    let mut service = Service::new(&format!("{FOLDER}{job}\n[triggers.t]\npath = 'in'\njob = 'j'"));
    service.environment.push(("KEY".into(), "whsec_c2VjcmV0".into()));
    let mut service = service.started().await;
    service.write("a", "data");
    until(async || receiver.bodies("/slow").len() == 1).await;
    service.kill_and_restart().await;
    until(async || receiver.bodies("/slow").len() == 2).await;

    let calls = receiver.calls.lock().clone();
    let ((_, headers, body), facts) = (&calls[1], &receiver.bodies("/slow")[1]);
    let header = |name: &str| headers[name].to_str().unwrap();
    let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let signature =
        hmac::Hmac::<sha2::Sha256>::new_from_slice(b"secret").unwrap().chain_update(signed).finalize().into_bytes();
    assert_eq!(
        header("webhook-signature"),
        format!("v1,{}", base64::engine::general_purpose::STANDARD.encode(signature))
    );
    assert_eq!(
        (&calls[0].1["idempotency-key"], header("x-own"), &facts["files"][0]["key"]),
        (&headers["idempotency-key"], "yes", &"a".into())
    );

    service.write("b", "data");
    until(async || service.trigger().await.pending.files == 1).await;
    assert_eq!(service.trigger().await.last_run.map(|run| (run.id, run.status)), Some((1, RunStatus::Running)));
    let callback = service.http("POST", facts["callback_url"].as_str().unwrap().trim_start_matches(&service.url));
    assert_eq!(callback.bearer_auth(TOKEN).body(r#"{"status": "succeeded"}"#).send().await.unwrap().status(), 200);
    assert_eq!(service.ended_run(1).await.status, RunStatus::Succeeded);
    until(async || receiver.bodies("/slow").len() == 3).await;
}

#[tokio::test]
async fn a_webhook_for_a_large_run_carries_the_first_files_and_a_link_to_the_rest() {
    let (receiver, cloud) = (Receiver::default(), Cloud::start(Kind::Aws).await);
    let job = format!("[jobs.j]\nwebhook = '{}/hook'", receiver.start().await.0);
    let service = Service::on(&cloud, &format!("{job}\n[triggers.t]\npath = 's3://lake/in'\njob = 'j'")).await;
    service.client.pause_trigger("t").await.unwrap();
    (0..1500).for_each(|index| _ = cloud.put(&format!("in/{index}"), "data"));
    cloud.drained().await;
    service.client.resume_trigger("t").await.unwrap();

    let body = eventually(async || receiver.bodies("/hook").pop()).await;
    assert_eq!((body["files"].as_array().unwrap().len(), &body["file_count"]), (1000, &1500.into()));
    let link = service.http("GET", body["files_url"].as_str().unwrap().trim_start_matches(&service.url));
    let all: FilePage = link.bearer_auth(TOKEN).send().await.unwrap().json().await.unwrap();
    assert_eq!(keys(&all.files), cloud.keys());
}

#[tokio::test]
async fn a_failed_runs_files_are_parked_with_one_alert_and_one_on_recovery() {
    let receiver = Receiver::default();
    let (url, port) = receiver.start().await;
    let config = format!(
        "{FOLDER}[smtp]\nhost = '127.0.0.1'\nport = {port}\nsecurity = 'none'\nfrom = 'filetide@example.com'\n\
         [destinations]\nmail.email = ['oncall@example.com']\nslack.slack = '{url}/slack'\nhook.webhook = '{url}/hook'\n\
         [jobs.j]\ncommand = ['test', '-e', 'fixed']\nretries = 2\nretry_delay = '10ms'\n\
         [triggers.t]\npath = 'in'\njob = 'j'\non_failure = ['mail', 'slack', 'hook']"
    );
    let mut service = Service::binary(&config).await;
    let kinds =
        || receiver.bodies("/hook").iter().map(|alert| alert["kind"].as_str().unwrap().to_owned()).collect::<Vec<_>>();
    service.write("<!channel>\nBcc: x", "data");
    assert_eq!(service.ended_run(1).await.attempts, 3);
    service.write("b", "data");
    assert_eq!((service.ended_run(2).await.status, service.trigger().await.parked), (RunStatus::Failed, 2));

    std::fs::write(service.path("fixed"), "").unwrap();
    service.printed(&["trigger", "retry", "t"]).await;
    assert_eq!((service.ended_run(3).await.file_count, service.trigger().await.parked), (2, 0));
    std::fs::rename(service.path("in"), service.path("away")).unwrap();
    until(async || kinds().len() == 3).await;
    std::fs::rename(service.path("away"), service.path("in")).unwrap();
    until(async || kinds().len() == 4 && receiver.mails.lock().len() == 4).await;
    service.stop().await;

    assert_eq!(kinds(), ["run_failed", "run_recovered", "location_failing", "location_recovered"]);
    let (mail, slack) = (receiver.mails.lock()[0].clone(), receiver.bodies("/slack")[0].to_string());
    assert!(
        mail.contains("Run 1 of the trigger t failed") && mail.contains("<!channel>") && !mail.contains("\nBcc"),
        "{mail}"
    );
    assert!(slack.contains("&lt;!channel&gt;") && !slack.contains('<'), "{slack}");
}

#[tokio::test]
async fn no_timing_breaks_a_timer_or_drops_a_file() {
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (cooldown, wait) = (*random.choice(&[0, 90, 900]).unwrap(), *random.choice(&[0, 60]).unwrap());
        let (cloud, mut service, _) =
            timed(&format!("min_time_between_triggers_seconds = {cooldown}\nwait_after_last_change_seconds = {wait}"))
                .await;
        let at_rest = async |service: &Service| {
            let trigger = service.trigger().await;
            trigger.last_run.is_none_or(|run| run.finished_at.is_some())
                && (trigger.pending.files == 0 || trigger.next_run_at > Some(service.clock.now()))
        };
        for index in 0..40 {
            match random.u8(..10) {
                0 => service.restart().await,
                1..5 => service.clock.advance(seconds(*random.choice(&[1, 30, 59, 60, 61, 899, 900]).unwrap())),
                _ => land(&cloud, &[&format!("in/{index:02}")]).await,
            }
            until(async || at_rest(&service).await).await;
        }
        service.clock.advance(seconds(900));
        until(async || at_rest(&service).await).await;

        let (mut delivered, mut finished_at) = (vec!["in/existing".to_owned()], Time(0));
        for run in service.client.runs("t").await.unwrap().runs.into_iter().rev() {
            let files = service.client.run_files("t", run.id, &RunFilesQuery::default()).await.unwrap().files;
            assert!(run.started_at >= finished_at + seconds(cooldown), "seed {seed}: {run:?}");
            assert!(
                files.iter().all(|file| run.started_at >= file.discovered_at + seconds(wait)),
                "seed {seed}: {run:?}"
            );
            delivered.extend(files.into_iter().map(|file| file.key));
            finished_at = run.finished_at.unwrap();
        }
        delivered.sort();
        assert_eq!(delivered, cloud.keys(), "seed {seed}");
    }
}

#[tokio::test]
async fn a_running_job_may_finish_when_the_service_is_told_to_stop() {
    let job = "[jobs.j]\ncommand = ['sh', '-c', 'echo ran >> runs; until test -e go; do sleep 0.05; done']";
    let mut service = Service::binary(&format!("{FOLDER}{job}\n[triggers.t]\npath = 'in'\njob = 'j'")).await;
    service.write("a", "data");
    until(async || service.read("runs") == "ran\n").await;
    service.signal(rustix::process::Signal::TERM);
    until(async || service.read("log").contains("stopping")).await;
    std::fs::write(service.path("go"), "").unwrap();
    service.process.take().unwrap().wait().await.unwrap();
    service.start().await;
    assert_eq!((service.ended_run(1).await.attempts, service.read("runs")), (1, "ran\n".into()));
}
