//! `filetide backup`, `restore` and `compact`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use filetide::config::{Config, ConfigSource};
use filetide::model::url::StorageUrl;
use filetide::service::store_at;
use filetide::wire::Done;

use super::Context;
use super::output::{Output, bytes};

#[derive(clap::Args)]
pub struct DataDir {
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A backup's path, or its URL in a bucket
    file: String,
    #[command(flatten)]
    target: DataDir,
    /// Reach the bucket as this file's locations are reached
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Verify {
    /// A backup, or a data folder
    path: Option<PathBuf>,
    /// The same, as the other commands spell it
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

pub fn verify(Verify { path, data_dir }: Verify, output: Output) -> Result<()> {
    let path = path.or(data_dir).unwrap_or_default();
    let format = filetide::cache::verify(&path)?;
    output.done(Done::new(format!("the data in {} is sound, and has format {format}", path.display())))
}

pub async fn save(path: &Path, context: &Context) -> Result<()> {
    anyhow::ensure!(
        !path.to_string_lossy().contains("://"),
        "give a file's path; for backups to a bucket, add a [backup] table to the configuration"
    );
    let (unfinished, failed) =
        (path.with_added_extension("unfinished"), || format!("{} cannot be written", path.display()));
    let mut file = tokio::fs::File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&unfinished)
        .await
        .with_context(failed)?;
    let saving = async {
        let size = context.client()?.backup(&mut file).await?;
        file.sync_all().await.and_then(|()| std::fs::rename(&unfinished, path)).with_context(failed).map(|()| size)
    };
    let size = saving.await.inspect_err(|_| _ = std::fs::remove_file(&unfinished))?;
    context.output.done(Done::new(format!("saved {} to {}", bytes(size), path.display())))
}

pub async fn restore(Restore { file, target: DataDir { data_dir }, config }: Restore, output: Output) -> Result<()> {
    if file.contains("://") {
        let config = Config::load(&ConfigSource { file: config, ..Default::default() })?;
        let (store, key) = store_at(&config, &StorageUrl::parse(&file)?).await?;
        filetide::cache::create_private_folder(&data_dir)?;
        let copy = data_dir.join(format!("{}download", filetide::provider::OWN_NAME));
        let restored = store.download(&key, &copy).await.and_then(|()| Ok(filetide::cache::restore(&copy, &data_dir)?));
        let _ = std::fs::remove_file(copy);
        restored?;
    } else {
        filetide::cache::restore(Path::new(&file), &data_dir)?;
    }
    output.done(Done::new(format!(
        "the backup is sound and was restored to {}; each location is listed when the service starts",
        data_dir.display()
    )))
}

pub fn compact(DataDir { data_dir }: DataDir, output: Output) -> Result<()> {
    let (before, after) = filetide::cache::compact(&data_dir)?;
    output.done(Done::new(format!("the cache went from {} to {}", bytes(before), bytes(after))))
}
