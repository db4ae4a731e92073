//! `filetide explain`

use anyhow::Result;
use filetide::wire::{Verdict, label};

use super::output::{printable, table};
use super::{Context, absolute, tail};

pub async fn run(url: &str, context: &Context) -> Result<()> {
    let row = |it: &Verdict| {
        [format!("{} {}", it.kind, it.name), if it.delivered { "yes" } else { "no" }.into(), it.reason.clone()]
    };
    context.output.show(&context.client()?.explain(&absolute(url)?).await?, |known| {
        let mut lines = vec![format!("{} is {}. {}", printable(&known.url), label(known.state), known.summary)];
        lines.extend(known.events.iter().map(tail::line));
        lines.push(String::new());
        lines.push(table(
            Some(["CONSUMER", "DELIVERED", "WHY"]),
            known.consumers.iter().map(row),
            "No stream or trigger covers it.",
        ));
        lines.join("\n")
    })
}
