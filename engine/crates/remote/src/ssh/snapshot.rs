//! Streams a datastore's snapshot from a machine, or to one.

use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use poolwright_model::fleet::Reply;
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource};
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;

use super::Shell;
use super::helper::{self, Input};

impl Shell<'_> {
    pub(super) async fn save_snapshot(
        &self,
        argv: &[String],
        stdin: Option<&Secret>,
        deadline: Duration,
        into: &dyn SnapshotSink,
    ) -> Result<Reply> {
        if argv.is_empty() {
            return Err(Failure::step("a command has no program to run"));
        }
        // Part of the request, which arrives whole or is not carried out.
        let input = BASE64_STANDARD.encode(stdin.map_or(&[][..], |stdin| stdin.expose_secret()));
        let seconds = deadline.as_millis().div_ceil(1000).max(1).to_string();
        let mut arguments = vec!["save_snapshot", &seconds, &input];
        arguments.extend(argv.iter().map(String::as_str));
        let channel = self.connections.channel(self.target, self.login).await?;
        let call = helper::call(channel, self.root(), &arguments, Input::Bytes(&[]), Some(into));
        Ok(call.await?.into_reply())
    }

    pub(super) async fn send_snapshot(
        &self,
        from: &dyn SnapshotSource,
        path: &str,
        mode: &str,
    ) -> Result<Reply> {
        let arguments = ["receive_snapshot", path, mode];
        let channel = self.connections.channel(self.target, self.login).await?;
        let call = helper::call(channel, self.root(), &arguments, Input::Snapshot(from), None);
        Ok(call.await?.into_reply())
    }
}
