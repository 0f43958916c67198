//! Metrics, in Prometheus's text format.

use std::fmt::{Display, Write};

use jiff::Timestamp;

use super::{By, On};
use crate::api::FindingKind;
use crate::error::Answer;
use crate::people::Role;
use crate::records::Figures;

/// The name of each gauge that is a time, and where a cluster has it.
type Time = (&'static str, fn(&Figures) -> Option<Timestamp>);
const TIMES: [Time; 3] = [
    ("checked", |it| Some(it.checked)),
    ("certificate_expiry", |it| it.expires),
    ("backup", |it| it.backed_up),
];

/// Each sample is its labels and its value. No label's value needs escaping.
fn family(
    name: &str,
    kind: &str,
    samples: impl IntoIterator<Item = (String, impl Display)>,
) -> String {
    let mut text = format!("# TYPE poolwright_{name} {kind}\n");
    for (labels, value) in samples {
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        writeln!(text, "poolwright_{name}{labels} {value}").ok();
    }
    text
}

fn count(figures: &Figures, kind: FindingKind) -> usize {
    figures.findings.iter().filter(|found| **found == kind).count()
}

/// No tenant or cluster is named, since anyone may ask.
pub async fn of_server(server: On) -> Answer<String> {
    let phases = server.records.phases().await?.into_iter();
    let mut text = family("runs", "gauge", phases.map(|(it, n)| (format!("phase=\"{it}\""), n)));
    let responses = server.traffic.responses().into_iter();
    text += &family(
        "responses_total",
        "counter",
        responses.map(|(it, n)| (format!("status=\"{it}\""), n)),
    );

    let checked = server.records.figures(None).await?;
    let all = || checked.iter().map(|(_, figures)| figures);
    text += &family("checked_clusters", "gauge", [(String::new(), checked.len())]);
    let findings = FindingKind::ALL.map(|kind| {
        (format!("kind=\"{}\"", kind.name()), all().map(|it| count(it, kind)).sum::<usize>())
    });
    text += &family("findings", "gauge", findings);
    for (name, time) in TIMES {
        let earliest = all().filter_map(time).min().map(|time| (String::new(), time.as_second()));
        text += &family(&format!("earliest_{name}_timestamp_seconds"), "gauge", earliest);
    }
    Ok(text)
}

pub async fn of_tenant(server: On, caller: By) -> Answer<String> {
    let mut checked = server.records.figures(Some(&caller.actor.tenant)).await?;
    checked.retain(|(cluster, _)| caller.has(Role::View, cluster));
    let all = || checked.iter().map(|(cluster, it)| (format!("cluster=\"{cluster}\""), it));
    let findings = all().flat_map(|(labels, it)| {
        FindingKind::ALL.map(|kind| (format!("{labels},kind=\"{}\"", kind.name()), count(it, kind)))
    });
    let mut text = family("cluster_findings", "gauge", findings);
    for (name, time) in TIMES {
        let times = all().filter_map(|(labels, it)| Some((labels, time(it)?.as_second())));
        text += &family(&format!("cluster_{name}_timestamp_seconds"), "gauge", times);
    }
    Ok(text)
}
