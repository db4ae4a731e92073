//! The overview, a location's page, and the search for one file.

use askama::Template;
use serde::Deserialize;

use super::session::Submission;
use super::show::{Count, Relative, Word};
use super::{Frame, Page, ROWS, Visit, go_to, page};
use crate::model::Result;
use crate::model::wire::{Check, Explanation, File, LocationStatus, Quarantined};
use crate::server::extract::{Path, Query};
use crate::service::{Access, Activity};

const CHART_MINUTES: usize = 60;
const CHART_HEIGHT: f64 = 60.0;

/// A location with its recent arrivals.
struct Card {
    status: LocationStatus,
    activity: Activity,
}

/// One minute of the chart, in the drawing's units.
struct Bar {
    x: usize,
    notified: f64,
    listed: f64,
    title: String,
}

impl Card {
    async fn of(access: &Access, status: LocationStatus) -> Result<Card> {
        Ok(Card { activity: access.activity(&status.name, CHART_MINUTES).await?, status })
    }

    fn totals(&self) -> (u64, u64) {
        self.activity.minutes.iter().fold((0, 0), |sums, minute| (sums.0 + minute.0, sums.1 + minute.1))
    }

    fn bars(&self) -> Vec<Bar> {
        let peak = self.activity.minutes.iter().map(|(notified, listed)| notified + listed).max().unwrap_or(0) as f64;
        let height = |count: u64| if count == 0 { 0.0 } else { (count as f64 / peak * (CHART_HEIGHT - 2.0)).max(1.5) };
        let minutes = self.activity.minutes.iter().enumerate().filter(|(_, minute)| **minute != (0, 0));
        let bars = minutes.map(|(index, &(notified, listed))| Bar {
            x: 10 * index,
            notified: height(notified),
            listed: height(listed),
            title: format!("{} min ago: {notified} by notice, {listed} by listing", CHART_MINUTES - 1 - index),
        });
        bars.collect()
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    cards: Vec<Card>,
}

pub async fn overview(Visit { access, frame }: Visit) -> Page {
    let mut locations = access.locations().await?.locations;
    locations.sort_by_key(|location| std::cmp::Reverse(location.health.status));
    let cards = locations.into_iter().map(|status| Card::of(&access, status));
    page(Overview { cards: futures::future::try_join_all(cards).await?, frame })
}

#[derive(Default, Deserialize)]
pub struct Browsing {
    folder: Option<String>,
    after: Option<String>,
}

#[derive(Template)]
#[template(path = "location.html")]
struct Location {
    frame: Frame,
    card: Card,
    checks: Vec<Check>,
    /// The folders that the token may read.
    roots: Vec<String>,
    folder: String,
    /// The name and URL of each folder from the root down to this one.
    trail: Vec<(String, String)>,
    folders: Vec<String>,
    files: Vec<File>,
    next: Option<String>,
    /// Absent if the token covers only part of the location.
    quarantine: Option<Vec<Quarantined>>,
}

pub async fn location(visit: Visit, Path(name): Path<String>, Query(browsing): Query<Browsing>) -> Page {
    location_page(visit, &name, browsing, Vec::new()).await
}

async fn location_page(Visit { access, frame }: Visit, name: &str, browsing: Browsing, checks: Vec<Check>) -> Page {
    let (card, roots) = (Card::of(&access, access.location(name).await?).await?, access.readable_in(name)?);
    let folder = browsing.folder.or(roots.first().cloned()).unwrap_or_default();
    let root = roots.iter().find(|root| folder.starts_with(*root)).unwrap_or(&folder);
    let mut trail = vec![(root.clone(), root.clone())];
    for part in folder[root.len()..].split_inclusive('/') {
        trail.push((part.to_owned(), format!("{}{part}", trail[trail.len() - 1].1)));
    }
    let (folders, files, next) = access.browse(&folder, browsing.after, ROWS).await?;
    let quarantine = access.quarantine(name).await.ok().map(|all| all.messages.into_iter().rev().take(ROWS).collect());
    page(Location { frame, card, checks, roots, folder, trail, folders, files, next, quarantine })
}

pub async fn act(Path(name): Path<String>, Submission(visit, fields): Submission) -> Page {
    if fields.get("action") == "reconcile" {
        visit.access.reconcile(&name, false).await?;
        return go_to(&format!("/locations/{name}"));
    }
    let checks = visit.access.check(&name, false).await?.checks;
    location_page(visit, &name, Browsing::default(), checks).await
}

#[derive(Deserialize)]
pub struct Search {
    #[serde(default)]
    url: String,
}

#[derive(Template)]
#[template(path = "find.html")]
struct Find {
    frame: Frame,
    url: String,
    found: Option<Result<Explanation>>,
}

pub async fn find(Visit { access, frame }: Visit, Query(Search { url }): Query<Search>) -> Page {
    let found = if url.trim().is_empty() { None } else { Some(access.explain(&url).await) };
    page(Find { frame, url, found })
}
