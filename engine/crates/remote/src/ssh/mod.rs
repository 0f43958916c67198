//! Work on machines over SSH.

mod connection;
mod helper;
pub(crate) mod keys;
mod snapshot;
mod terminal;
mod upload;

use poolwright_model::fleet::{
    DetachedCommand, Purpose, Reply, ShellCall, SshKey, SshLogin, Target,
};
use poolwright_model::text::sha256;
use poolwright_model::{Failure, Result};
use secrecy::ExposeSecret;

pub(crate) use connection::Connections;
use helper::{Input, Output, Privilege};

/// One login on one machine.
pub(crate) struct Shell<'a> {
    pub(crate) connections: &'a Connections,
    pub(crate) target: &'a Target,
    pub(crate) login: &'a SshLogin,
}

impl Shell<'_> {
    pub(crate) async fn call(&self, purpose: &Purpose, call: ShellCall) -> Result<Reply> {
        match call {
            ShellCall::AwaitBoot => self.await_boot().await,
            ShellCall::AuthorizeKeys { add, remove } => {
                self.authorize(&add, &remove, self.own_key()?.as_deref()).await
            }
            ShellCall::RevokeOwnKey => self.authorize(&[], self.own_key()?.as_slice(), None).await,
            ShellCall::WriteFile { path, mode, content } => {
                let content = content.expose_secret();
                let arguments = ["write_file", absolute(&path)?, &octal(mode), &sha256(content)];
                Ok(self.as_root(&arguments, content).await?.into_reply())
            }
            ShellCall::Upload { from, path, mode } => {
                self.upload(&from, absolute(&path)?, &octal(mode)).await
            }
            ShellCall::ReadFile { path } => {
                Ok(self.as_root(&["read_file", absolute(&path)?], &[]).await?.into_reply())
            }
            ShellCall::Run(run) => self.run(purpose, &run).await,
            ShellCall::Ask { argv, stdin, deadline } => {
                let input = stdin.as_ref().map_or(&[][..], |stdin| stdin.expose_secret());
                let seconds = deadline.as_secs().max(1).to_string();
                let mut arguments = vec!["ask", &seconds];
                arguments.extend(argv.iter().map(String::as_str));
                Ok(self.as_root(&arguments, input).await?.into_reply())
            }
            ShellCall::SaveSnapshot { argv, stdin, deadline, into } => {
                self.save_snapshot(&argv, stdin.as_ref(), deadline, &*into).await
            }
            ShellCall::SendSnapshot { from, path, mode } => {
                self.send_snapshot(&*from, absolute(&path)?, &octal(mode)).await
            }
            ShellCall::Recall { receipt } => {
                let output = self.as_root(&["recall", receipt_name(&receipt)?], &[]).await?;
                output.into_report()?.ok_or_else(|| Failure::transient("the command still runs"))
            }
        }
    }

    async fn await_boot(&self) -> Result<Reply> {
        let output = self.as_root(&["await_boot"], &[]).await?;
        let said = String::from_utf8_lossy(&output.stdout).lines().nth(1).map(str::to_owned);
        output.into_report()?.ok_or_else(|| {
            let said = said.unwrap_or_default();
            Failure::transient(format!("cloud-init has not finished: {}", said.trim())).help(format!(
                "it may be waiting for DNS or a package mirror: check the network's `gateway` and \
                 `nameservers`, and `engine ssh {} -- sudo tail /var/log/cloud-init-output.log`",
                self.target.machine
            ))
        })
    }

    async fn run(&self, purpose: &Purpose, run: &DetachedCommand) -> Result<Reply> {
        if run.argv.is_empty() {
            return Err(Failure::step("a command has no program to run"));
        }
        let input = run.stdin.as_ref().map_or(&[][..], |stdin| stdin.expose_secret());
        // To `timeout`, zero means never.
        let seconds = run.deadline.as_millis().div_ceil(1000).max(1).to_string();
        let why = format!("{:?} for {}: {}", purpose.moment, purpose.subject, purpose.title);
        let output = if run.capture { "capture" } else { "keep" };
        let digest = sha256(input);
        let mut arguments =
            vec!["run", receipt_name(&run.receipt)?, &seconds, output, &why, &digest];
        arguments.extend(run.argv.iter().map(String::as_str));
        self.as_root(&arguments, input).await?.into_report()?.ok_or_else(|| {
            let machine = &self.target.machine;
            Failure::transient(format!("another command kept {machine} busy for {seconds} s"))
        })
    }

    fn own_key(&self) -> Result<Option<String>> {
        match &self.login.key {
            SshKey::Private(key) => keys::public(key).map(Some),
            SshKey::Agent => Ok(None),
        }
    }

    async fn authorize(
        &self,
        add: &[String],
        remove: &[String],
        keep: Option<&str>,
    ) -> Result<Reply> {
        let read = self.helper(Privilege::Login, &["read_keys"], &[]).await?;
        if read.status != 0 {
            return Ok(read.into_reply());
        }
        let before = String::from_utf8_lossy(&read.stdout);
        let after = keys::edit(&before, add, remove, keep);
        if after == before {
            return Ok(Reply::success(""));
        }
        let arguments = ["write_keys", &sha256(&after)];
        Ok(self.helper(Privilege::Login, &arguments, after.as_bytes()).await?.into_reply())
    }

    async fn as_root(&self, arguments: &[&str], input: &[u8]) -> Result<Output> {
        self.helper(self.root(), arguments, input).await
    }

    fn root(&self) -> Privilege {
        if self.login.user == "root" { Privilege::Login } else { Privilege::Sudo }
    }

    async fn helper(
        &self,
        privilege: Privilege,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Output> {
        let channel = self.connections.channel(self.target, self.login).await?;
        helper::call(channel, privilege, arguments, Input::Bytes(input), None).await
    }
}

fn absolute(path: &str) -> Result<&str> {
    if path.starts_with('/') && !path.ends_with('/') {
        Ok(path)
    } else {
        Err(Failure::step(format!("{path:?} is not the absolute path of a file")))
    }
}

fn receipt_name(name: &str) -> Result<&str> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if plain && (1..=200).contains(&name.len()) {
        Ok(name)
    } else {
        Err(Failure::step(format!(
            "{name:?} is no receipt name: use 1 to 200 letters, digits and hyphens"
        )))
    }
}

fn octal(mode: u32) -> String {
    format!("{mode:04o}")
}
