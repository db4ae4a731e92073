//! `filetide reconcile`

use std::time::Duration;

use anyhow::Result;
use filetide::wire::Reconciled;
use indicatif::ProgressStyle;

use super::Context;

pub async fn run(location: &str, context: &Context) -> Result<()> {
    let (client, bar) = (context.client()?, context.output.spinner());
    bar.set_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_bar} {human_pos} files")?);
    let showing = async {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            if let Ok(status) = client.location(location).await {
                // The inventory is the best guess at how many there are.
                bar.set_length(status.files.max(status.listing.listed));
                bar.set_position(status.listing.listed);
            }
        }
    };
    let outcome = tokio::select! {
        outcome = client.reconcile(location) => outcome,
        never = showing, if !bar.is_hidden() => never,
    };
    bar.finish_and_clear();
    context.output.show(&outcome?, |Reconciled { listed, found, vanished, settling }| {
        format!("Listed {listed} files: {found} new or changed, {vanished} vanished, {settling} still settling.")
    })
}
