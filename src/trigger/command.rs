//! A job that is a program. It gets its files on standard input, and never through a shell.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin, Command};

use super::Trigger;
use super::group::Group;
use super::runs::{Ending, MAX_OUTPUT_BYTES, out_of_time};
use super::stored::StoredRun;
use crate::config::{CommandJob, Job};
use crate::model::wire::json_lines;

pub fn ending_of(status: std::process::ExitStatus) -> String {
    status.code().map_or_else(
        || format!("the command was ended by {status}"),
        |code| format!("the command exited with status {code}"),
    )
}

impl Trigger {
    pub(super) async fn run_command(&self, job: &Job, command: &CommandJob, stored: &StoredRun) -> Ending {
        let (mut child, group, mut printed) = match self.spawn(command, stored) {
            Ok(spawned) => spawned,
            Err(error) => {
                return Ending::failed(format!(
                    "{} could not be started in {}: {error}",
                    command.command[0],
                    command.cwd.display()
                ));
            }
        };
        let (mut output, mut chunk) = (Vec::new(), vec![0; 8192]);
        let mut feeding = std::pin::pin!(self.feed(child.stdin.take(), stored));
        let mut timeout = std::pin::pin!(self.cache.clock().sleep(job.timeout));
        let (mut fed, mut closed) = (false, false);
        let error = loop {
            tokio::select! {
                result = &mut feeding, if !fed => match result {
                    Ok(_) => fed = true,
                    Err(error) => break Some(format!("its files could not be read: {error}")),
                },
                read = printed.read(&mut chunk), if !closed => {
                    closed = !read.is_ok_and(|length| keep_end(&mut output, &chunk[..length]));
                }
                status = child.wait() => break match status {
                    Ok(status) => (!status.success()).then(|| ending_of(status)),
                    Err(error) => Some(error.to_string()),
                },
                () = &mut timeout => break Some(out_of_time(job)),
            }
        };
        drop(group);
        // A descendant outside the group may keep the pipe open, so only what is already in it is read.
        for _ in 0..64 {
            if !rustix::io::read(&printed, &mut chunk[..]).is_ok_and(|length| keep_end(&mut output, &chunk[..length])) {
                break;
            }
        }
        Ending::new(error, &output)
    }

    fn spawn(&self, job: &CommandJob, stored: &StoredRun) -> io::Result<(Child, Group, pipe::Receiver)> {
        let (sites, (printed, printer)) = (self.sites(), io::pipe()?);
        let mut command = Command::new(&job.command[0]);
        command.args(&job.command[1..]).current_dir(&job.cwd).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(printer.try_clone()?).stderr(printer).env_remove("FILETIDE_TOKEN");
        for variable in &sites.config.secret_variables {
            command.env_remove(variable);
        }
        let token = job.token.as_ref().and_then(|name| sites.config.tokens.get(name));
        command.env("FILETIDE_SERVER", self.service_url()).envs(token.map(|token| ("FILETIDE_TOKEN", &token.secret.0)));
        command.env("FILETIDE_TRIGGER", &self.name).env("FILETIDE_RUN_ID", stored.run.id.to_string());
        command
            .env("FILETIDE_ATTEMPT", stored.run.attempts.to_string())
            .env("FILETIDE_FILE_COUNT", stored.run.file_count.to_string());
        command
            .env("FILETIDE_IDEMPOTENCY_KEY", &stored.run.idempotency_key)
            .envs(job.env.iter().map(|(name, value)| (name, &value.0)));
        let child = command.spawn()?;
        let group = Group::of(child.id().unwrap_or_default())?;
        Ok((child, group, pipe::Receiver::from_owned_fd(OwnedFd::from(printed))?))
    }

    async fn feed(&self, input: Option<ChildStdin>, stored: &StoredRun) -> crate::model::Result<()> {
        let Some(mut input) = input else { return Ok(()) };
        for batch in stored.batches.clone() {
            // A job need not read its input.
            if input.write_all(&json_lines(&self.batch_files(batch).await?)).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}

/// Answers whether there was anything to add.
fn keep_end(output: &mut Vec<u8>, chunk: &[u8]) -> bool {
    output.extend_from_slice(chunk);
    if output.len() > 2 * MAX_OUTPUT_BYTES {
        output.drain(..output.len() - MAX_OUTPUT_BYTES);
    }
    !chunk.is_empty()
}
