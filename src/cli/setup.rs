//! `filetide setup` and `filetide teardown`

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use filetide::config::{Config, ConfigSource};
use filetide::provider::{Wiring, connect};
use filetide::service::require_auto;
use filetide::wire::Done;

use super::Context;

#[derive(clap::Args)]
pub struct Target {
    location: String,
    /// Work from this file with your own credentials, rather than through the service
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Target {
    async fn own_wiring(&self) -> Result<Option<Arc<dyn Wiring>>> {
        let Some(file) = self.config.clone() else { return Ok(None) };
        let (name, config) = (&self.location, Config::load(&ConfigSource { file: Some(file), ..Default::default() })?);
        let location =
            config.locations.get(name).with_context(|| format!("the file has no location named {name:?}"))?;
        require_auto(name, location)?;
        Ok(Some(connect(name, location, &config.data_dir).await?.wiring))
    }
}

pub async fn set_up(target: Target, dry_run: bool, context: &Context) -> Result<()> {
    let plan = match target.own_wiring().await? {
        Some(wiring) if dry_run => wiring.plan(),
        Some(wiring) => wiring.setup().await.map(|_| wiring.plan())?,
        None => context.client()?.setup(&target.location, dry_run).await?,
    };
    context.output.show(&plan, |plan| match dry_run {
        true => format!("Set-up would:\n  {}\nIt needs:\n  {}", plan.steps.join("\n  "), plan.permissions.join("\n  ")),
        false => format!("These steps are done:\n  {}", plan.steps.join("\n  ")),
    })
}

pub async fn tear_down(target: Target, context: &Context) -> Result<()> {
    context.output.done(match target.own_wiring().await? {
        Some(wiring) => wiring.teardown().await.map(|()| Done::new("the queue and its route were removed"))?,
        None => context.client()?.teardown(&target.location).await?,
    })
}
