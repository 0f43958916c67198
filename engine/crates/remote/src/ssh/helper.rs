//! Calls `helper.sh` on a machine. One call is one SSH channel.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use poolwright_model::fleet::{Ending, Reply};
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource};
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use super::connection::Channel;

const SCRIPT: &str = include_str!("helper.sh");
const MARKER: &[u8] = b"--poolwright--\n";
/// All that the login shell, sudo's log and `ps` ever see of a call.
const LOADER: &str =
    r#"setsid -w sh -c 'read -r s && eval "$(printf %s "$s" | base64 -d)"' poolwright"#;
const MOST_OUTPUT: usize = 64 << 20;
const MOST_ERRORS: usize = 1 << 20;
/// Of a snapshot's command, which may report its progress for a long time.
const KEPT_ERRORS: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Privilege {
    Login,
    Sudo,
}

pub(super) struct Output {
    pub(super) status: i32,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: Vec<u8>,
}

impl Output {
    pub(super) fn into_reply(self) -> Reply {
        let ending = Ending::Exited(self.status);
        Reply { ending, stdout: self.stdout.into(), stderr: self.stderr.into() }
    }

    /// For calls whose first line says how a command ended. None: it gave up waiting.
    pub(super) fn into_report(mut self) -> Result<Option<Reply>> {
        let end = self.stdout.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let line = String::from_utf8_lossy(&self.stdout[..end]);
        let code = line.trim_end().strip_prefix("exited ").and_then(|code| code.parse().ok());
        let ending = match (self.status, line.trim_end(), code) {
            (0, _, Some(code)) => Ending::Exited(code),
            (0, "lost", _) => Ending::Lost,
            (0, "never-started", _) => Ending::NeverStarted,
            (0, "waiting", _) => return Ok(None),
            _ => {
                return Err(Failure::step("the machine could not carry out the call")
                    .detail(last_words(&self.stderr)));
            }
        };
        self.stdout.drain(..end);
        Ok(Some(Reply { ending, stdout: self.stdout.into(), stderr: self.stderr.into() }))
    }
}

/// What the helper reads after its request.
pub(super) enum Input<'a> {
    Bytes(&'a [u8]),
    /// All of it, followed by its SHA-256 in hex.
    Snapshot(&'a dyn SnapshotSource),
}

/// With a `sink`, standard output goes there as it arrives, and the machine waits for the sink.
pub(super) async fn call(
    mut channel: Channel,
    privilege: Privilege,
    arguments: &[&str],
    input: Input<'_>,
    sink: Option<&dyn SnapshotSink>,
) -> Result<Output> {
    let command = match privilege {
        Privilege::Login => LOADER.to_owned(),
        Privilege::Sudo => format!("sudo -n -H {LOADER}"),
    };
    let request = request(arguments)?;
    let (reader, writer) = channel.halves();
    writer.exec(true, command).await.map_err(|_| lost())?;

    // The answer decides: a helper that fails early stops reading.
    let send = async {
        let _ = writer.data_bytes(request).await;
        match input {
            Input::Bytes(bytes) => drop(writer.data(bytes).await),
            Input::Snapshot(source) => send_snapshot(writer, source).await?,
        }
        let _ = writer.eof().await;
        std::future::pending().await
    };
    tokio::select! {
        output = receive(reader, sink) => output,
        failure = send => failure,
    }
}

/// Fails only if the source does.
async fn send_snapshot(writer: &ChannelWriteHalf<Msg>, source: &dyn SnapshotSource) -> Result<()> {
    let mut digest = Sha256::new();
    while let Some(piece) = source.read().await? {
        digest.update(piece.expose_secret());
        if writer.data(piece.expose_secret()).await.is_err() {
            return Ok(());
        }
    }
    let _ = writer.data_bytes(hex::encode(digest.finalize())).await;
    Ok(())
}

async fn receive(reader: &mut ChannelReadHalf, sink: Option<&dyn SnapshotSink>) -> Result<Output> {
    let (mut status, mut stdout, mut stderr) = (None, Received::default(), Received::default());
    // sshd may send the exit status ahead of the output's end, so both are awaited.
    let mut whole = false;
    while !whole || status.is_none() {
        match reader.wait().await.ok_or_else(lost)? {
            ChannelMsg::Eof => whole = true,
            ChannelMsg::Data { data } => stdout.push(&data),
            ChannelMsg::ExtendedData { data, .. } => stderr.push(&data),
            ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status.cast_signed()),
            ChannelMsg::Failure => return Err(Failure::step("sshd refused to run a command")),
            ChannelMsg::Close if sink.is_some() && !whole => return Err(lost()),
            ChannelMsg::Close => break,
            _ => {}
        }
        if let Some(sink) = sink {
            if stdout.begun && !stdout.bytes.is_empty() {
                sink.write(&stdout.bytes).await?;
                stdout.bytes.clear();
            }
            stderr.keep_last(KEPT_ERRORS);
        }
        if stdout.bytes.len() > MOST_OUTPUT || stderr.bytes.len() > MOST_ERRORS {
            return Err(Failure::step(
                "the machine sent more than 64 MiB of output, or 1 MiB of errors",
            ));
        }
    }
    let status = status.ok_or_else(lost)?;
    if !stdout.begun || !stderr.begun {
        return Err(Failure::unauthorized("the login cannot run commands as root")
            .detail(last_words(&[stdout.bytes, stderr.bytes].concat()))
            .help("`ssh.user` must be root or have sudo without a password, and the image needs coreutils and util-linux"));
    }
    Ok(Output { status, stdout: stdout.bytes, stderr: stderr.bytes })
}

/// One of the helper's two streams. What the login shell or sudo printed goes when the marker comes.
#[derive(Default)]
struct Received {
    bytes: Vec<u8>,
    begun: bool,
}

impl Received {
    fn push(&mut self, data: &[u8]) {
        let searched = self.bytes.len().saturating_sub(MARKER.len());
        self.bytes.extend_from_slice(data);
        if !self.begun
            && let Some(at) = self.bytes[searched..].windows(MARKER.len()).position(|w| w == MARKER)
        {
            self.bytes.drain(..searched + at + MARKER.len());
            self.begun = true;
        }
    }

    fn keep_last(&mut self, length: usize) {
        self.bytes.drain(..self.bytes.len().saturating_sub(length));
    }
}

fn lost() -> Failure {
    Failure::unreachable("the SSH connection was lost")
}

fn request(arguments: &[&str]) -> Result<String> {
    let arguments = shlex::try_join(arguments.iter().copied())
        .map_err(|_| Failure::step("an argument or a path holds a NUL character"))?;
    Ok(BASE64_STANDARD.encode(format!("set -- {arguments}\n{SCRIPT}")) + "\n")
}

fn last_words(bytes: &[u8]) -> String {
    let end = String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(2000)..]);
    printable(end.trim()).into_owned()
}
