//! All that the user sees. Data goes to stdout, everything else to stderr.

pub mod doctor;
pub mod plan;
pub mod progress;
pub mod report;
pub mod status;

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use console::{Style, measure_text_width};
use poolwright_model::failure::Doing;
use poolwright_model::plan::Summary;
use poolwright_model::text::printable;
use poolwright_model::{Failure, Result};
use poolwright_provider_kit::init::is_yes;
pub use poolwright_view::words::{inline, list};
use serde::Serialize;
use serde_json::json;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Where text is bound, since either stream may be a terminal while the other is not.
#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    pub fn style(self) -> Style {
        match self {
            Self::Out => Style::new().for_stdout(),
            Self::Err => Style::new().for_stderr(),
        }
    }
}

pub fn start_logging(verbose: bool) {
    let level = if verbose { Level::DEBUG } else { Level::WARN };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // Libraries' logs are left out: they may show what is sent.
    let ours = Targets::new().with_target("poolwright", level).with_target("engine", level);
    tracing_subscriber::registry().with(lines.without_time()).with(ours).init();
}

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

/// A reader that has gone, such as `head`, has had all that it wants.
pub fn out(data: impl AsRef<[u8]>) -> Result<()> {
    HAS_PRINTED.store(true, Ordering::Relaxed);
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(data.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.doing("writing the output"),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    out(serde_json::to_string_pretty(value).doing("writing JSON")? + "\n")
}

/// A run goes on when nobody is listening.
pub fn err(text: impl AsRef<str>) {
    std::io::stderr().write_all(text.as_ref().as_bytes()).ok();
}

pub fn note(line: &str) {
    err(format!("{}\n", printable(line)));
}

pub fn failure(failure: &Failure) {
    let label = |word, style: Style| style.bold().apply_to(word);
    let style = Stream::Err.style();
    let mut text =
        format!("{} {}\n", label("error:", style.clone().red()), printable(&failure.message));
    for line in failure.detail.iter().flat_map(|detail| detail.lines()) {
        text.push_str(format!("  {}", printable(line)).trim_end());
        text.push('\n');
    }
    if let Some(help) = &failure.help {
        text.push_str(&format!("{} {}\n", label("help:", style.cyan()), printable(help)));
    }
    err(text);
}

/// In the shape of a failed run's result. Stdout holds one document, so a command that has printed
/// its own gets no second.
pub fn failure_as_json(failure: &Failure) {
    if !HAS_PRINTED.load(Ordering::Relaxed) {
        let version = Summary::FORMAT_VERSION;
        json(&json!({ "format_version": version, "succeeded": false, "failures": [failure] })).ok();
    }
}

pub async fn confirm(deed: &str) -> Result<()> {
    ask(&format!("Type yes to {deed} [y/N]"), is_yes).await
}

/// For what a slip of a finger must not do.
pub async fn confirm_by_name(deed: &str, cluster: &str) -> Result<()> {
    ask(&format!("Type the cluster's name to {deed}"), |answer| answer == cluster).await
}

/// With nobody there to ask, it refuses instead of waiting.
pub async fn ask(question: &str, confirms: impl Fn(&str) -> bool) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::unconfirmed(
            "there is no terminal to confirm on; nothing was changed",
        )
        .help("pass --yes"));
    }
    err(format!("{question}: "));
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose());
    match line.await.doing("reading the answer")?.doing("reading the answer")? {
        Some(line) if confirms(line.trim()) => Ok(()),
        _ => Err(Failure::unconfirmed("not confirmed; nothing was changed")),
    }
}

/// Columns that line up. With no `header`, there is no header line.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let header = (!header.is_empty()).then(|| header.iter().map(ToString::to_string).collect());
    let cleaned = rows.into_iter().map(|row| row.iter().map(|cell| inline(cell)).collect());
    let rows: Vec<Vec<String>> = header.into_iter().chain(cleaned).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        Vec::from_iter(cells).join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
