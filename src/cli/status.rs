//! `filetide status` and `filetide quarantine`

use anyhow::Result;
use filetide::model::clip;
use filetide::wire::{LocationStatus, Quarantined, label};

use super::Context;
use super::output::{printable, table, time};

pub async fn run(context: &Context) -> Result<()> {
    context.output.show(&context.client()?.locations().await?, |all| {
        let header =
            ["LOCATION", "URL", "HEALTH", "FILES", "SETTLING", "MESSAGES", "MISSED", "QUARANTINED", "NEXT LISTING"];
        let mut text = table(Some(header), all.locations.iter().map(row), "No location is configured.");
        for location in &all.locations {
            text.extend(
                location.health.cause.as_ref().map(|cause| format!("\n{}: {}", location.name, printable(cause))),
            );
        }
        text.extend(
            all.retired
                .iter()
                .map(|root| format!("\n{root} has left the configuration; `filetide purge` deletes its data.")),
        );
        text
    })
}

fn row(location: &LocationStatus) -> [String; 9] {
    let LocationStatus { name, url, files, settling, health, counters, listing, .. } = location;
    let next = match listing.next_at {
        _ if listing.running => format!("running, {} files", listing.listed),
        Some(at) => time(at),
        None => "once it has a consumer".into(),
    };
    let [files, settling, messages, missed, quarantined] =
        [*files, *settling, counters.messages, counters.missed, counters.quarantined].map(|count| count.to_string());
    [name.clone(), url.clone(), label(health.status), files, settling, messages, missed, quarantined, next]
}

pub async fn quarantine(location: &str, context: &Context) -> Result<()> {
    let row = |message: &Quarantined| {
        [time(message.received_at), message.reason.clone(), clip(&message.body, 200).to_owned()]
    };
    context.output.show(&context.client()?.quarantine(location).await?, |quarantine| {
        table(
            Some(["RECEIVED", "REASON", "START OF THE MESSAGE"]),
            quarantine.messages.iter().map(row),
            "The quarantine is empty.",
        )
    })
}
