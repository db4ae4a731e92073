//! Prints each new file under a path once: `cargo run --example load -- STREAM PATH`

use filetide::Client;
use filetide::client::{Failure, Handler, LoadOptions, Report};
use filetide::wire::{Batch, File, StreamOptions};

struct Printer;

impl Handler for Printer {
    /// For exactly-once, store each file's url and version in the same transaction as its rows, and skip those stored.
    async fn load(&mut self, batch: &Batch, files: &[File]) -> Result<Report, Failure> {
        for file in files {
            println!("batch {}: {} ({} bytes)", batch.id, file.url, file.size);
        }
        Ok(Report::default())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, stream, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("give a stream's name and a full path or URL")
    };
    let options = LoadOptions { available_now: true, ..LoadOptions::default() };
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    let loaded = Client::from_env()?.load(stream, &StreamOptions::new(path), &options, &mut Printer, stop).await?;
    println!("{} files in {} batches", loaded.files, loaded.batches);
    Ok(())
}
