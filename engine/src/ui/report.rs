//! A plan, and the run of it, as one HTML page that needs nothing else.

use std::path::Path;

use maud::{DOCTYPE, PreEscaped, html};
use poolwright_model::Result;
use poolwright_model::event::Event;
use poolwright_model::failure::Doing;
use poolwright_model::plan::Summary;
use poolwright_view::html::{STYLE, changes, findings, hosts};
use poolwright_view::timeline::{self, Needs};
use poolwright_view::words::headline;

const TITLE_END: &str = " · Poolwright";

pub fn is_report(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains(&format!("{TITLE_END}</title>"))
}

pub fn write(
    path: &Path,
    summary: &Summary,
    run: Option<(&Needs, &[Event])>,
    simulated: bool,
) -> Result<()> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (summary.cluster) (TITLE_END) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                main {
                    h1 { (summary.cluster) @if simulated { " " small.chip.attention { "simulated" } } }
                    p { (headline(summary).replace('`', "")) }
                    (findings(summary))
                    (hosts(summary))
                    @if let Some((needs, events)) = run { (timeline::render(needs, events, false)) }
                    (changes(summary))
                }
            }
        }
    };
    std::fs::write(path, page.into_string()).doing(format!("writing {}", path.display()))
}
