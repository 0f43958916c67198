use poolwright_sdk::call;
use poolwright_sdk::serde_json::json;
use poolwright_sdk::testing::review;

use super::*;

fn check(review: &Review) -> Vec<Finding> {
    call::check::<Guardrails>(review).unwrap()
}

fn changed(mut review: Review, changes: &[Change]) -> Review {
    review.machines.iter_mut().zip(changes).for_each(|(machine, change)| machine.change = *change);
    review
}

#[test]
fn an_even_number_of_control_planes_is_denied_unless_allowed() {
    let denial = deny("demo", "has 2 control planes; the number must be odd");
    assert_eq!(check(&review(json!({}), 2, 0)), [denial]);
    assert_eq!(check(&review(json!({}), 3, 0)), []);
    assert_eq!(check(&review(json!({ "odd-control-planes": false }), 2, 0)), []);
}

#[test]
fn a_quota_may_be_met_but_not_passed() {
    let quota = json!({ "quota": { "machines": 3, "cores": 6, "memory": "12GiB", "disk": "60G" } });
    assert_eq!(check(&review(quota.clone(), 1, 2)), []);
    let expected = [
        "has 4 machines, over its quota of 3",
        "has 8 cores, over its quota of 6",
        "has 16 GiB of memory, over its quota of 12 GiB",
        "has 80 GiB of disk, over its quota of 60 GiB",
    ];
    assert_eq!(check(&review(quota, 1, 3)), expected.map(|message| deny("demo", message)));
}

#[test]
fn a_cluster_over_its_quota_may_shrink() {
    let review = review(json!({ "quota": { "machines": 1 } }), 1, 2);
    let findings = check(&changed(review, &[Change::None, Change::None, Change::Delete]));
    assert_eq!(findings, [warn("demo", "has 2 machines, over its quota of 1")]);
}

#[test]
fn another_image_is_denied_for_new_machines_and_noted_for_old_ones() {
    let review = changed(review(json!({ "images": ["debian-*"] }), 1, 1), &[Change::None]);
    let message = "the image `ubuntu-24.04` is not among those allowed: [debian-*]";
    assert_eq!(check(&review), [warn("control", message), deny("workers", message)]);
}

#[test]
fn versions_match_whole_or_by_their_start() {
    assert_eq!(check(&review(json!({ "versions": ["v1.34.*"] }), 1, 0)), []);
    let denial = deny("demo", "the version `v1.34.3` is not among those allowed: [v1.34]");
    assert_eq!(check(&review(json!({ "versions": ["v1.34"] }), 1, 0)), [denial]);
}

#[test]
fn a_missing_label_is_denied_once_for_each_pool() {
    let mut review = review(json!({ "required-labels": ["team"] }), 1, 2);
    review.machines[0].labels.push(("team".into(), "core".into()));
    assert_eq!(check(&review), [deny("workers", "lacks the required label `team`")]);
}

#[test]
fn deletions_and_replacements_are_capped_separately() {
    let settings = json!({ "max-deletions": 1, "max-replacements": 1 });
    let review =
        changed(review(settings, 1, 2), &[Change::Replace, Change::Delete, Change::Delete]);
    assert_eq!(
        check(&review),
        [deny("demo", "this run deletes 2 of its machines, and the most is 1")]
    );
}

#[test]
fn one_rack_may_not_hold_a_whole_pool_or_the_quorum() {
    let mut review = review(json!({ "failure-domains": { "by": "rack", "minimum": 2 } }), 3, 2);
    for (host, rack) in review.inventory.hosts.iter_mut().zip(["a", "a", "b"]) {
        host.labels.push(("rack".into(), rack.into()));
    }
    let expected = [
        deny("workers", "is in 1 of the 2 failure domains (rack) required"),
        deny("demo", "losing rack a would lose 2 of 3 control planes"),
    ];
    assert_eq!(check(&review), expected);
}

#[test]
fn deletions_are_capped_as_a_share_of_each_pool() {
    let deleting = |n| {
        let changes = [vec![Change::None], vec![Change::Delete; n], vec![Change::None; 8]].concat();
        let review = changed(review(json!({ "max-deletions-percent": 25 }), 1, 8), &changes);
        call::check_in_detail::<Guardrails>(&review).unwrap()
    };
    assert_eq!(deleting(2), []);
    let denial = deny("workers", "this run deletes 3 of its 8 machines, and the most is 25%");
    assert_eq!(
        deleting(3),
        [denial.at("/pools/workers/size").hint("delete at most 2 in this run")]
    );
}

/// A run that interrupts a machine this many minutes after 00:00 UTC on Saturday, 2 January 2027.
fn interrupting(window: &str, minutes: i64) -> Answer<Vec<Finding>> {
    let mut review = review(json!({ "windows": [window] }), 1, 1);
    let (unix, offsets) =
        (1_798_848_000 + minutes * 60, json!({ "UTC": 0, "Europe/Berlin": 3600 }));
    review.extra = json!({ "time": { "utc": "", "unix": unix, "offsets": offsets } }).to_string();
    review.machines[1].extra = json!({ "interrupted": true }).to_string();
    call::check::<Guardrails>(&review)
}

#[test]
fn a_window_has_its_start_but_not_its_end_and_may_pass_midnight() {
    const DAY: i64 = 24 * 60;
    for (window, open, closed) in [
        ("Sat-Sun 02:00-06:00 Europe/Berlin", [60, DAY + 299], [59, 300, 2 * DAY + 60]),
        ("sunday 22:00-02:00 UTC", [DAY + 1320, 2 * DAY + 119], [60, DAY + 60, 2 * DAY + 120]),
        ("Wed, Fri-Mon 00:00-24:00 UTC", [-DAY, 3 * DAY - 1], [-DAY - 1, 3 * DAY, 5 * DAY]),
    ] {
        for minutes in open {
            assert_eq!(interrupting(window, minutes), Ok(vec![]), "{window} {minutes}");
        }
        let message = "this run interrupts demo-workers-1, and no change window is open";
        for minutes in closed {
            let held = Ok(vec![needs_approval("demo", message)]);
            assert_eq!(interrupting(window, minutes), held, "{window} {minutes}");
        }
    }
}

#[test]
fn a_window_that_cannot_be_read_is_refused() {
    for window in
        ["Sat 02:00-06:00", "Sa 02:00-06:00 UTC", "Sat 02:00-25:00 UTC", "Sat 02:00-02:00 UTC"]
    {
        assert!(
            interrupting(window, 0).unwrap_err()[0].message.contains("is not like"),
            "{window}"
        );
    }
    let unknown = interrupting("Sat 02:00-06:00 Europe/Berln", 0).unwrap_err();
    assert_eq!(unknown[0].message, "there is no time zone `Europe/Berln`");
}
