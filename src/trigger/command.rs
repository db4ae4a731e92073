//! A job that is a program. It gets its files on standard input, and never through a shell.

use std::io;
use std::os::fd::OwnedFd;

use futures::StreamExt;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::runs::{Ending, MAX_OUTPUT_BYTES, out_of_time};
use super::stored::StoredRun;
use super::{Trigger, confine};
use crate::config::{CommandJob, Job};
use crate::process::Running;

impl Trigger {
    pub(super) async fn run_command(&self, job: &Job, command: &CommandJob, stored: &StoredRun) -> Ending {
        let (running, mut printed) = match self.spawn(command, stored).await {
            Ok(spawned) => spawned,
            Err(error) => {
                let (program, folder) = (&command.command[0], command.cwd.display());
                let user = command.user.as_ref().map(|user| format!(" as {}", user.name)).unwrap_or_default();
                return Ending::failed(format!("{program} could not be started{user} in {folder}: {error}"));
            }
        };
        let (mut output, mut chunk) = (Vec::new(), vec![0; 8192]);
        let batches = futures::stream::iter(stored.batches.clone()).then(|batch| self.batch_files(batch));
        let collecting = async {
            while printed.read(&mut chunk).await.is_ok_and(|length| keep_end(&mut output, &chunk[..length])) {}
            std::future::pending().await
        };
        let error = tokio::select! {
            error = running.finish(batches) => error,
            () = self.cache.clock().sleep(job.timeout) => Some(out_of_time(job)),
            never = collecting => never,
        };
        // A descendant outside the group may keep the pipe open, so only what is already in it is read.
        for _ in 0..64 {
            if !rustix::io::read(&printed, &mut chunk[..]).is_ok_and(|length| keep_end(&mut output, &chunk[..length])) {
                break;
            }
        }
        Ending::new(error, &output)
    }

    async fn spawn(&self, job: &CommandJob, stored: &StoredRun) -> io::Result<(Running, pipe::Receiver)> {
        let (sites, (printed, printer)) = (self.sites(), io::pipe()?);
        let mut command = Command::new(&job.command[0]);
        command.args(&job.command[1..]).current_dir(&job.cwd);
        command.stdout(printer.try_clone()?).stderr(printer).env_remove("FILETIDE_TOKEN");
        for variable in &sites.config.secret_variables {
            command.env_remove(variable);
        }
        if let Some(user) = &job.user {
            command.uid(user.id).gid(user.group);
            command.env("HOME", &user.home).env("USER", &user.name).env("LOGNAME", &user.name);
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
        Ok((confine::start(command).await?, pipe::Receiver::from_owned_fd(OwnedFd::from(printed))?))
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
