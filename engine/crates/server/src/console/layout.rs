//! The frame around every page, and the small parts that pages share.

use axum::http::StatusCode;
use axum::response::Html;
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use poolwright_model::Failure;
use poolwright_model::text::{count, printable};
use poolwright_view::words::inline;

use super::session::Visitor;

pub type Page = Html<String>;

/// Each with its name and the path of its icon.
const SECTIONS: [(&str, &str, &str); 4] = [
    ("/", "Clusters", "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01"),
    ("/runs", "Runs", "M7 4l13 8-13 8z"),
    ("/audit", "Audit log", "M6 3h12v18H6zM10 8h4M10 12h4M10 16h4"),
    ("/quotas", "Quotas", "M5 20v-7M12 20V4M19 20V9"),
];

fn document(title: &str, class: &str, body: Markup) -> Page {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Poolwright" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script defer src="/console.js" {}
            }
            body class=(class) { (body) }
        }
    };
    Html(page.into_string())
}

fn brand() -> Markup {
    html! { a.brand href="/" { img src="/icon.svg" alt="" width="28" height="28"; "Poolwright" } }
}

/// `section` is the path of the menu's entry that it belongs under.
pub fn page(visitor: &Visitor, section: &str, title: &str, content: Markup) -> Page {
    let actor = &visitor.caller.actor;
    let body = html! {
        header {
            a.skip href="#content" { "Skip to the content" }
            (brand())
            nav aria-label="Sections" {
                @for (path, name, icon) in SECTIONS {
                    a href=(path) aria-current=[(path == section).then_some("page")] {
                        svg viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                        (name)
                    }
                }
            }
            a.account href="/account" { b { (actor.person) } span { (actor.tenant) } }
        }
        main #content { (content) }
    };
    document(title, "console", body)
}

/// For somebody who is not logged in.
pub fn bare_page(title: &str, content: Markup) -> Page {
    document(title, "bare", html! { main { (brand()) div.card { h1 { (title) } (content) } } })
}

pub fn refusal(visitor: Option<&Visitor>, status: StatusCode, why: &Failure) -> Page {
    let title = status.canonical_reason().unwrap_or("Refused");
    match visitor {
        Some(visitor) => page(visitor, "", title, html! { h1 { (title) } (failure(why)) }),
        None => bare_page(title, html! { (failure(why)) p { a href="/login" { "Log in" } } }),
    }
}

pub fn failure(Failure { message, detail, help, .. }: &Failure) -> Markup {
    html! {
        div.deny {
            b { (words(message)) }
            @if let Some(detail) = detail { pre { (printable(detail)) } }
            @if let Some(help) = help { div { (words(help)) } }
        }
    }
}

/// A message, with what is between its backticks as code.
pub fn words(text: &str) -> Markup {
    html! {
        @for (index, part) in inline(text).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// The script fetches this part of the page again every so often, for as long as it has an interval.
pub fn live(seconds: Option<u32>, stage: &str, content: Markup) -> Markup {
    html! { div #live data-seconds=[seconds] data-stage=(stage) { (content) } }
}

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Busy,
    Attention,
    Bad,
}

pub fn chip(tone: Tone, text: &str) -> Markup {
    let class = match tone {
        Tone::Plain => "chip",
        Tone::Good => "chip good",
        Tone::Busy => "chip busy",
        Tone::Attention => "chip attention",
        Tone::Bad => "chip bad",
    };
    html! { span class=(class) { (text) } }
}

/// Such as "3 hours ago" or "in 20 days".
pub fn when(time: Timestamp) -> Markup {
    let seconds = time.as_second() - Timestamp::now().as_second();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let length = units.into_iter().find(|(unit, _)| seconds.abs() >= *unit);
    let length = length.map(|(unit, name)| count((seconds.abs() / unit) as usize, name));
    let text = match length {
        None => "just now".to_owned(),
        Some(length) if seconds > 0 => format!("in {length}"),
        Some(length) => format!("{length} ago"),
    };
    html! { time datetime=(format!("{time:.0}")) title=(format!("{time:.0}")) { (text) } }
}

pub fn table(titles: &[&str], rows: Markup) -> Markup {
    html! { table { thead { tr { @for title in titles { th { (title) } } } } tbody { (rows) } } }
}

/// Names and values, side by side.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { div { dt { (name) } dd { (value) } } } } }
}
