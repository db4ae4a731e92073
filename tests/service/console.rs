//! The console's guards. `tests/browser` drives its pages in a real browser.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use filetide::wire::{StreamOptions, TriggerOptions};
use rustix::pty;

use crate::access::with_tokens;
use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::land;

pub struct Browser<'a> {
    service: &'a Service,
    cookie: String,
}

impl Browser<'_> {
    pub async fn signed_in<'a>(service: &'a Service, token: &str) -> Browser<'a> {
        let response = service.http("POST", "/sign-in").body(format!("token={token}")).send().await.unwrap();
        Browser {
            service,
            cookie: response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into(),
        }
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let response = self.service.http("GET", path).header("cookie", &self.cookie).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn form_key(&self) -> String {
        self.get("/").await.1.split("name=\"form_key\" value=\"").nth(1).unwrap()[..32].to_owned()
    }

    async fn post(&self, path: &str, form: String, site: &str) -> u16 {
        self.service
            .http("POST", path)
            .header("cookie", &self.cookie)
            .header("sec-fetch-site", site)
            .body(form)
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    }
}

#[tokio::test]
async fn the_link_that_a_terminal_is_shown_signs_in_once() {
    let service = Service::new("");
    let terminal = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let device = pty::ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
    let output = std::fs::File::options().write(true).open(device).unwrap();
    let _serving = service.command(&["serve"]).stdout(output).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(std::fs::File::from(terminal)).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains("code=")).unwrap();
    let link =
        line.split_whitespace().find_map(|word| word.strip_prefix(&service.url)?.contains("code=").then_some(word));
    let link = link.unwrap().replace(&service.url, "");

    assert_eq!(service.http("GET", "/").send().await.unwrap().headers()["location"], "/sign-in");
    assert!(
        service.http("GET", &link).send().await.unwrap().headers()["set-cookie"].to_str().unwrap().contains("HttpOnly")
    );
    assert_eq!(service.http("GET", &link).send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn pages_keep_to_roles_and_paths_names_stay_text_and_foreign_forms_are_refused() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = with_tokens(&cloud).await;
    let worker = Worker::new(&service, "s", StreamOptions::new("s3://lake/in/mine")).await;
    service
        .client
        .put_trigger("t", &TriggerOptions { path: "s3://lake/in/mine".into(), job: "j".into(), ..Default::default() })
        .await
        .unwrap();
    land(&cloud, &["in/mine/<img src=x>", "in/other/private"]).await;
    worker.drain().await;
    until(async || service.client.trigger("t").await.unwrap().last_run.is_some()).await;

    let reader = Browser::signed_in(&service, "read_mine").await;
    for page in [
        "/locations/lake",
        "/streams/s",
        "/streams/s/batches/1",
        "/triggers/t/runs/1",
        "/find?url=s3://lake/in/mine/<img src=x>",
    ] {
        let (status, html) = reader.get(page).await;
        assert!(
            status == 200 && html.contains("img src=x") && !html.contains("<img src=x") && !html.contains("private"),
            "{page}: {html}"
        );
    }
    assert_eq!(reader.get("/locations/lake?folder=s3://lake/in/other/").await.0, 403);
    let pause = |key: &str| format!("action=pause&form_key={key}");
    assert_eq!(reader.post("/triggers/t", pause(&reader.form_key().await), "same-origin").await, 403);

    let admin = Browser::signed_in(&service, TOKEN).await;
    assert_eq!(admin.post("/triggers/t", pause(&reader.form_key().await), "same-origin").await, 403);
    assert_eq!(admin.post("/triggers/t", pause(&admin.form_key().await), "cross-site").await, 403);
    assert!(!service.client.trigger("t").await.unwrap().paused);
    assert_eq!(admin.post("/triggers/t", pause(&admin.form_key().await), "same-origin").await, 303);
    assert!(service.client.trigger("t").await.unwrap().paused);
    assert_eq!(
        service.http("GET", "/v1/locations").header("cookie", &admin.cookie).send().await.unwrap().status(),
        401
    );
}
