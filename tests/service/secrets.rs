//! Jobs, logs and senders of notifications get no secret or right but their own.

use filetide::wire::*;

use crate::cloud::{Cloud, Kind, Notice};
use crate::harness::*;

/// What the job `j` printed when it was run once.
async fn output_of_job(service: &Service) -> String {
    let options = TriggerOptions { path: service.inbox(), job: "j".into(), ..Default::default() };
    service.client.put_trigger("t", &options).await.unwrap();
    service.move_in("a");
    let ended = async || service.client.runs("t").await.unwrap().runs.into_iter().find(|run| run.finished_at.is_some());
    let path = format!("/v1/triggers/t/runs/{}", eventually(ended).await.id);
    let token = service.read(".local/state/filetide/token");
    let token = if token.is_empty() { TOKEN } else { token.trim() };
    service.http("GET", &path).bearer_auth(token).send().await.unwrap().text().await.unwrap()
}

#[tokio::test]
async fn a_job_sees_no_secret_of_another_job_in_its_own_environment_or_the_services() {
    let mut service = Service::new(
        r#"
        [locations.lake]
        url = 'in'
        [jobs.j]
        command = ['sh', '-c', 'cat /proc/$PPID/environ /proc/*/environ 2>&1 | grep -ao "hush-[a-z]*"; env | grep hush-']
        env = { OWN = '${FOR_J}' }
        [jobs.hook]
        webhook = '${HOOK_URL}'
        headers = { Authorization = 'Bearer ${HOOK_TOKEN}' }
        "#,
    );
    let secrets = [("FOR_J", "hush-own"), ("HOOK_URL", "http://127.0.0.1:1/hush-url"), ("HOOK_TOKEN", "hush-header")];
    service.environment.extend(secrets.map(|(name, value)| (name.into(), value.into())));
    let output = output_of_job(&service.with_its_own_user().started().await).await;
    assert!(output.contains("OWN=hush-own"), "{output}");
    assert!(!output.contains("hush-url") && !output.contains("hush-header"), "{output}");
}

#[tokio::test]
async fn a_job_that_runs_as_another_user_cannot_read_the_admin_tokens_file() {
    let mut service = Service::new(
        "[locations.lake]\nurl = 'in'\n[jobs.j]\nuser = 'nobody'\ncwd = '/'\n\
         command = ['sh', '-c', 'echo I am $(id -un); cat ${TOKEN_FILE}']",
    );
    let file = service.path(".local/state/filetide/token");
    service.environment.retain(|(name, _)| name != "FILETIDE_TOKEN");
    service.environment.push(("TOKEN_FILE".into(), file.display().to_string()));
    service.start().await;
    let token = std::fs::read_to_string(file).unwrap();
    service.client = filetide::Client::new(Some(&service.url), Some(token.trim())).unwrap();
    let output = output_of_job(&service).await;
    let may_change_user = rustix::process::geteuid().is_root();
    assert!(output.contains("I am nobody") == may_change_user && !output.contains(token.trim()), "{output}");
}

#[tokio::test]
async fn a_log_gets_no_link_that_signs_in() {
    let mut service = Service::binary("").await;
    service.stop().await;
    assert!(!service.read("log").contains("code="), "{}", service.read("log"));
}

#[tokio::test]
async fn the_role_notify_posts_notifications_and_does_nothing_else() {
    let cloud = Cloud::start(Kind::Aws).await;
    let sender = "queue = 'webhook'\n[tokens.sender]\nrole = 'notify'\nsecret_env = 'SENDER'";
    let mut service = Service::new(&(cloud.listed_location("in/") + sender));
    service.environment.push(("SENDER".into(), "dummy-sender".into()));
    let service = service.started().await;
    let notice = Notice::Written("in/a".into(), cloud.plant("in/a", "data")).for_aws();
    let posted = service.http("POST", "/v1/locations/lake/notifications").bearer_auth("dummy-sender").body(notice);
    assert!(posted.send().await.unwrap().status().is_success());
    service.until_files(1).await;

    for (method, route) in service.routes().await {
        let path = route.replace("{name}", "lake").replace("{id}", "1");
        let status = service.http(&method, &path).bearer_auth("dummy-sender").send().await.unwrap().status();
        assert!(status == 403 || route.ends_with("/notifications"), "{method} {route}: {status}");
    }
}

#[tokio::test]
async fn an_empty_path_of_a_token_is_refused() {
    let config =
        "[locations.lake]\nurl = 'in'\n[tokens.t]\nrole = 'read'\nsecret_env = 'AWS_ACCESS_KEY_ID'\npaths = ['']";
    let mut service = Service::new(config);
    assert!(!service.starts().await && service.read("log").contains("empty entry"), "{}", service.read("log"));
}
