//! A job that is a program. It gets its files on standard input, and never through a shell.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin, Command};

use super::Trigger;
use super::runs::{Ending, MAX_OUTPUT_BYTES, out_of_time};
use super::stored::StoredRun;
use crate::config::{CommandJob, Job};
use crate::model::wire::json_lines;

/// Ends the job and everything that it started, however the attempt ends.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

pub fn ending_of(status: std::process::ExitStatus) -> String {
    status.code().map_or_else(
        || format!("the command was ended by {status}"),
        |code| format!("the command exited with status {code}"),
    )
}

/// A program that outlived its killed parent would overlap with its own next attempt.
pub fn end_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

impl Trigger {
    pub(super) async fn run_command(&self, job: &Job, command: &CommandJob, stored: &StoredRun) -> Ending {
        let (mut child, mut printed) = match self.spawn(command, stored) {
            Ok(spawned) => spawned,
            Err(error) => {
                return Ending::failed(format!(
                    "{} could not be started in {}: {error}",
                    command.command[0],
                    command.cwd.display()
                ));
            }
        };
        let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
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

    fn spawn(&self, job: &CommandJob, stored: &StoredRun) -> io::Result<(Child, pipe::Receiver)> {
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
        end_with_parent(&mut command);
        Ok((command.spawn()?, pipe::Receiver::from_owned_fd(OwnedFd::from(printed))?))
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
