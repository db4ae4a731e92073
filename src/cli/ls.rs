//! `filetide ls`

use anyhow::Result;
use filetide::wire::{File, FilesQuery, MAX_PAGE};

use super::output::{bytes, printable, time};
use super::{Context, absolute};

pub fn line(file: &File) -> String {
    format!("{}  {:>10}  {}", time(file.modified_at), bytes(file.size), printable(&file.url))
}

pub async fn run(path: &str, context: &Context) -> Result<()> {
    let (client, mut query) =
        (context.client()?, FilesQuery { path: absolute(path)?, cursor: None, limit: Some(MAX_PAGE) });
    loop {
        let page = client.files(&query).await?;
        context.output.lines(&page.files, line)?;
        if !page.more {
            return Ok(());
        }
        query.cursor = Some(page.cursor);
    }
}
