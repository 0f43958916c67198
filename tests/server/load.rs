//! Many tenants at once, beside one whose plugins never end. It prints times and asserts none.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use poolwright_model::plugin::World;
use serde_json::json;

use crate::forge::Forge;
use crate::platform::{Platform, User, assert_failed, cluster_file};

const TENANTS: usize = 50;
const RUNS: usize = 200;
/// How many tenants wait for a plan at any moment.
const CLIENTS: usize = 4;
const MOST_MEMORY_MIB: u64 = 1024;

/// The median and the 95th percentile, from submitting a run to seeing its plan.
fn plan_times(users: &[User]) -> (Duration, Duration) {
    let next = AtomicUsize::new(0);
    let client = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::SeqCst));
        Vec::from_iter(turns.take_while(|turn| *turn < RUNS).map(|turn| {
            let (n, began) = (turn % TENANTS, Instant::now());
            let run = users[n].plan(&cluster_file(n as u32 + 1, "shop", 10, 2));
            assert_eq!(run["phase"], "planned", "{}", run["failures"]);
            began.elapsed()
        }))
    };
    let mut times = std::thread::scope(|scope| {
        [(); CLIENTS].map(|()| scope.spawn(client)).map(|client| client.join().unwrap()).concat()
    });
    times.sort();
    (times[RUNS / 2], times[RUNS * 95 / 100])
}

#[test]
#[ignore = "needs a minute and an idle machine"]
fn no_run_is_lost_under_load() {
    let platform = Platform::new(None);
    let server = platform.serve("");
    let users = Vec::from_iter(
        (1..=TENANTS).map(|n| platform.tenant(&server, &format!("t{n}"), n as u32, "")),
    );
    let hog = platform.tenant(&server, "hog", 99, "");
    let digest = hog.upload(&Forge::new(World::Plan).first("plan", "(loop (br 0))").build());
    assert_eq!(users[0].plan(&cluster_file(1, "shop", 10, 2))["phase"], "planned");

    let alone = plan_times(&users);
    let (done, loops) = (AtomicBool::new(false), AtomicUsize::new(0));
    let disturbed = std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !done.load(Ordering::SeqCst) && loops.fetch_add(1, Ordering::SeqCst) < 500 {
                    assert_failed(
                        &hog.propose(json!({ "program": { "digest": digest } })),
                        "the plugin",
                    );
                }
            });
        }
        let times = plan_times(&users);
        done.store(true, Ordering::SeqCst);
        times
    });

    let status =
        std::fs::read_to_string(format!("/proc/{}/status", server.process.child.id())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    let peak = peak.parse::<u64>().unwrap() / 1024;
    let ratio = disturbed.1.as_secs_f64() / alone.1.as_secs_f64();
    println!(
        "median and 95th percentile: alone {alone:.0?}, beside {loops:?} looping runs {disturbed:.0?}"
    );
    println!("ratio of the 95th percentiles {ratio:.2}; the server's peak memory {peak} MiB");
    assert!(peak < MOST_MEMORY_MIB);
    let kept: usize = users.iter().map(|user| user.get("/v1/runs").as_array().unwrap().len()).sum();
    assert_eq!(kept, 2 * RUNS + 1);
}

#[test]
fn fifty_tenants_with_no_vmids_plan_wait_and_apply_at_once() {
    let platform = Platform::new(None);
    let server = platform.serve("");
    let users = Vec::from_iter((1..=TENANTS as u32).map(|n| {
        let grants =
            format!("addresses: [127.88.{n}.0/24], images: [ubuntu-24.04], networks: [vmbr0]");
        platform.set_tenant(&format!("t{n}"), &format!("grants: {{ {grants} }}")).success();
        (n, platform.user(&server, &format!("t{n}"), "apply"))
    }));
    let submit = |(n, user): &(u32, User<'_>)| {
        let document = json!({ "name": "cluster.yaml", "text": cluster_file(*n, "shop", 10, 1) });
        user.post(
            "/v1/runs",
            json!({ "goal": { "document": document }, "options": { "skip_bootstrap": true } }),
        )
        .1
    };
    let runs = Vec::from_iter(users.iter().map(submit));
    let all = || users.iter().map(|(_, user)| user).zip(&runs);
    let plans = Vec::from_iter(all().map(|(user, run)| user.settled(run)));
    all().zip(&plans).for_each(|((user, _), plan)| assert_eq!(user.approve(plan).0, 200));
    for run in all().map(|(user, run)| user.settled(run)) {
        assert_eq!(run["phase"], "succeeded", "{}", run["failures"]);
    }
    assert_eq!(platform.site.vms().len(), 2 * TENANTS);
}
