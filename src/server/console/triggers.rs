//! The pages of triggers and their runs, and the form that adds and edits one.

use askama::Template;
use serde::Deserialize;
use serde_json::Value;

use super::session::{Fields, Submission};
use super::show::{Count, Relative, Word};
use super::{Frame, Page, ROWS, Visit, go_to, page, render};
use crate::model::wire::*;
use crate::model::{Error, Result, Time};
use crate::server::extract::{Path, Query};

#[derive(Template)]
#[template(path = "triggers.html")]
struct List {
    frame: Frame,
    triggers: Vec<TriggerStatus>,
}

pub async fn list(Visit { access, frame }: Visit) -> Page {
    page(List { triggers: access.triggers().await?.triggers, frame })
}

#[derive(Template)]
#[template(path = "trigger.html")]
struct Trigger {
    frame: Frame,
    trigger: TriggerStatus,
    runs: Vec<Run>,
    /// The first that are parked.
    files: Vec<File>,
}

pub async fn trigger(Visit { access, frame }: Visit, Path(name): Path<String>) -> Page {
    let runs = access.runs(&name).await?.runs.into_iter().take(ROWS).collect();
    let (trigger, parked) = (
        access.trigger(&name).await?,
        StreamFilesQuery { state: Some(FileState::Parked), cursor: None, limit: Some(ROWS) },
    );
    let files = access.trigger_files(&name, parked).await?.files.into_iter().map(|parked| parked.file).collect();
    page(Trigger { trigger, frame, runs, files })
}

pub async fn act(Path(name): Path<String>, Submission(Visit { access, .. }, fields): Submission) -> Page {
    match fields.get("action") {
        action @ ("pause" | "resume") => drop(access.set_paused(&name, action == "pause").await?),
        "run" => drop(access.run_trigger(&name).await?),
        "retry" => drop(access.retry_trigger(&name).await?),
        "delete" => return access.delete_trigger(&name).await.map_err(Into::into).and(go_to("/triggers")),
        _ => return Err(Error::bad_request("there is no such action").into()),
    }
    go_to(&format!("/triggers/{name}"))
}

#[derive(Template)]
#[template(path = "run.html")]
struct OneRun {
    frame: Frame,
    name: String,
    run: Run,
    /// Its files are kept for the retention, and the run itself may be kept longer.
    files: Vec<File>,
}

pub async fn run(Visit { access, frame }: Visit, Path((name, id)): Path<(String, u64)>) -> Page {
    let files = access.run_files(&name, id, RunFilesQuery::default()).await.map(|page| page.files).unwrap_or_default();
    page(OneRun { run: access.run(&name, id)?, frame, name, files })
}

#[derive(Template)]
#[template(path = "trigger_form.html")]
struct Form {
    frame: Frame,
    fields: Fields,
    jobs: Vec<String>,
    destinations: Vec<String>,
    checks: Vec<Check>,
    problem: Option<Error>,
}

impl Form {
    fn new(Visit { access, frame }: &Visit, fields: Fields) -> Form {
        let (jobs, destinations) = access.trigger_choices();
        Form { frame: frame.clone(), fields, jobs, destinations, checks: Vec::new(), problem: None }
    }

    fn is_edit(&self) -> bool {
        self.fields.has("existing", "true")
    }
}

#[derive(Deserialize)]
pub struct Editing {
    name: Option<String>,
}

pub async fn edit(visit: Visit, Query(Editing { name }): Query<Editing>) -> Page {
    let mut fields = Vec::new();
    if let Some(name) = name {
        let options = serde_json::json!(visit.access.trigger(&name).await?.options);
        for (key, value) in options.as_object().into_iter().flatten() {
            let values = value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
                .iter()
                .filter(|value| !value.is_null());
            let text = |value: &Value| {
                value
                    .as_str()
                    .map(Into::into)
                    .or(value.as_f64().map(|number| number.to_string()))
                    .unwrap_or(value.to_string())
            };
            fields.extend(values.map(|value| (key.clone(), text(value))));
        }
        fields.extend([("name".into(), name), ("existing".into(), "true".into())]);
    }
    page(Form::new(&visit, Fields(fields)))
}

fn options(fields: &Fields) -> Result<TriggerOptions> {
    let text = |name: &str| Some(fields.get(name).to_owned()).filter(|text| !text.is_empty());
    let seconds = |name: &str| {
        text(name)
            .map(|text| text.parse().map_err(|_| Error::bad_request(format!("{text:?} is not a number of seconds"))))
            .transpose()
    };
    let time = |name: &str| text(name).map(|text| text.parse::<Time>().map_err(Error::bad_request)).transpose();
    Ok(TriggerOptions {
        path: fields.get("path").into(),
        job: fields.get("job").into(),
        min_time_between_triggers_seconds: seconds("min_time_between_triggers_seconds")?.unwrap_or_default(),
        wait_after_last_change_seconds: seconds("wait_after_last_change_seconds")?.unwrap_or_default(),
        max_wait_seconds: seconds("max_wait_seconds")?,
        wait_for: text("wait_for"),
        allow_overwrites: fields.get("allow_overwrites").parse().map_err(Error::bad_request)?,
        glob: text("glob"),
        include_hidden: fields.has("include_hidden", "true"),
        modified_after: time("modified_after")?,
        modified_before: time("modified_before")?,
        on_failure: fields.all("on_failure").into_iter().map(Into::into).collect(),
    })
}

pub async fn save(Submission(visit, fields): Submission) -> Page {
    let (access, mut form) = (&visit.access, Form::new(&visit, fields.clone()));
    let (name, tests) = (fields.get("name"), fields.get("action") == "check");
    let acting = async {
        if tests {
            return Ok(access.check(&access.location_of(fields.get("path"))?, false).await?.checks);
        }
        if !form.is_edit() && access.trigger(name).await.is_ok() {
            return Err(Error::conflict(format!("there is already a trigger named {name}"))
                .hint("Choose another name, or edit that one."));
        }
        access.put_trigger(name, options(&fields)?).await.map(|_| Vec::new())
    };
    match acting.await {
        Ok(_) if !tests => go_to(&format!("/triggers/{name}")),
        Ok(checks) => page(Form { checks, ..form }),
        Err(error) => {
            let status = error.status();
            form.problem = Some(error);
            Ok(render(status, &form))
        }
    }
}
