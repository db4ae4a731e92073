//! `filetide check`

use anyhow::{Result, ensure};
use filetide::wire::{CheckStatus, label};

use super::Context;
use super::output::table;

#[derive(clap::Args)]
pub struct Arguments {
    location: Option<String>,
    /// Also write and remove a marker file, and time its notice
    #[arg(long)]
    probe: bool,
}

pub async fn run(Arguments { location, probe }: Arguments, context: &Context) -> Result<()> {
    let (client, mut failed) = (context.client()?, Vec::new());
    let names = match location {
        Some(name) => vec![name],
        None => client.locations().await?.locations.into_iter().map(|location| location.name).collect(),
    };
    for name in names {
        let checks = client.check(&name, probe).await?.checks;
        context.output.show(&serde_json::json!({"location": name, "checks": checks}), |_| {
            table(
                Some([&name, "", ""]),
                checks.iter().map(|check| [label(check.status), check.name.clone(), check.detail.clone()]),
                "",
            )
        })?;
        failed.extend(checks.iter().any(|check| check.status == CheckStatus::Failed).then_some(name));
    }
    ensure!(failed.is_empty(), "a check failed for {}", failed.join(", "));
    Ok(())
}
