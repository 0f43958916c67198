//! WASI is there for standard libraries, and leads nowhere. A plugin that finds its way barred traps;
//! one that got through would return an empty list of findings, and the run would go ahead.

use poolwright_model::plugin::World::Guard;
use serde_json::json;

use crate::forge::{Forge, SCRATCH};
use crate::trial::{FILE, Trial};

const IO: &str = "package wasi:io@0.2.0;
    interface poll { resource pollable { block: func(); } }
    interface error { resource error; }
    interface streams {
        use error.{error};
        variant stream-error { last-operation-failed(error), closed }
        resource output-stream {
            blocking-write-and-flush: func(contents: list<u8>) -> result<_, stream-error>;
        }
    }";
const CLI: &str = "package wasi:cli@0.2.0;
    interface environment { get-environment: func() -> list<tuple<string, string>>; }
    interface exit { exit: func(status: result); }
    interface stdout {
        use wasi:io/streams@0.2.0.{output-stream};
        get-stdout: func() -> output-stream;
    }";
const CLOCKS: &str = "package wasi:clocks@0.2.0;
    interface wall-clock {
        record datetime { seconds: u64, nanoseconds: u32 }
        now: func() -> datetime;
    }
    interface monotonic-clock {
        use wasi:io/poll@0.2.0.{pollable};
        subscribe-duration: func(when: u64) -> pollable;
    }";
const RANDOM: &str =
    "package wasi:random@0.2.0; interface random { get-random-u64: func() -> u64; }";
const FILESYSTEM: &str = "package wasi:filesystem@0.2.0;
    interface types { resource descriptor; }
    interface preopens {
        use types.{descriptor};
        get-directories: func() -> list<tuple<descriptor, string>>;
    }";
const SOCKETS: &str = "package wasi:sockets@0.2.0;
    interface network {
        enum ip-address-family { ipv4, ipv6 }
        enum error-code {
            unknown, access-denied, not-supported, invalid-argument, out-of-memory, timeout,
            concurrency-conflict, not-in-progress, would-block, invalid-state, new-socket-limit,
            address-not-bindable, address-in-use, remote-unreachable, connection-refused,
            connection-reset, connection-aborted, datagram-too-large, name-unresolvable,
            temporary-resolver-failure, permanent-resolver-failure,
        }
    }
    interface tcp { resource tcp-socket; }
    interface tcp-create-socket {
        use network.{error-code, ip-address-family};
        use tcp.{tcp-socket};
        create-tcp-socket: func(address-family: ip-address-family) -> result<tcp-socket, error-code>;
    }";

fn guard() -> Forge {
    let packages = [IO, CLI, CLOCKS, RANDOM, FILESYSTEM, SOCKETS];
    packages.into_iter().fold(Forge::new(Guard), Forge::knows).answers("check", json!([]))
}

fn trial(plugin: Forge, instructions: &str) -> Trial {
    let instructions = instructions.replace("OUT", &format!("(i32.const {SCRATCH})"));
    Trial::new(Guard, plugin.first("check", &instructions).build())
}

fn sleeper() -> Forge {
    guard()
        .imports(
            "wasi:clocks/monotonic-clock@0.2.0",
            "subscribe-duration",
            "(param i64) (result i32)",
        )
        .imports("wasi:io/poll@0.2.0", "[method]pollable.block", "(param i32)")
}

fn printer() -> Forge {
    let write = "[method]output-stream.blocking-write-and-flush";
    guard().imports("wasi:cli/stdout@0.2.0", "get-stdout", "(result i32)").imports(
        "wasi:io/streams@0.2.0",
        write,
        "(param i32 i32 i32 i32)",
    )
}

#[test]
fn there_are_no_files_and_no_variables() {
    let lists = [
        ("wasi:filesystem/preopens@0.2.0", "get-directories"),
        ("wasi:cli/environment@0.2.0", "get-environment"),
    ];
    for (interface, function) in lists {
        let instructions = format!(
            "(call ${function} OUT) (if (i32.eqz (i32.load offset=4 OUT)) (then unreachable))"
        );
        trial(guard().imports(interface, function, "(param i32)"), &instructions)
            .is_refused(&[FILE, "unreachable"]);
    }
}

#[test]
fn a_socket_cannot_be_made() {
    let plugin = guard().imports(
        "wasi:sockets/tcp-create-socket@0.2.0",
        "create-tcp-socket",
        "(param i32 i32)",
    );
    let instructions =
        "(call $create-tcp-socket (i32.const 0) OUT) (if (i32.load8_u OUT) (then unreachable))";
    trial(plugin, instructions).is_refused(&[FILE, "unreachable"]);
}

#[test]
fn exit_ends_the_call_and_not_the_engine() {
    let plugin = guard().imports("wasi:cli/exit@0.2.0", "exit", "(param i32)");
    trial(plugin, "(call $exit (i32.const 0))").is_refused(&[FILE, "failed in `check`"]);
}

#[test]
fn a_sleep_of_a_day_ends_at_once() {
    let sleep = "(call $block (call $subscribe-duration (i64.const 86400000000000)))";
    trial(sleeper(), sleep).engine("plan").success();
}

#[test]
fn handles_cannot_pile_up() {
    let hoard = "(loop (drop (call $subscribe-duration (i64.const 1))) (br 0))";
    trial(sleeper(), hoard).is_refused(&[FILE, "failed in `check`"]);
}

#[test]
fn a_flood_on_standard_output_is_cut_off_and_never_reaches_the_terminal() {
    let flood = "(local $out i32) (local.set $out (call $get-stdout))
        (memory.fill OUT (i32.const 0x40) (i32.const 4096))
        (loop (call $blocking-write-and-flush (local.get $out) OUT (i32.const 4096) (i32.const 0)) (br 0))";
    let ran = trial(printer(), flood).is_refused(&[FILE, "logged more than 1MiB"]);
    assert!(!ran.to_string().contains("@@@@"), "{ran}");
}

#[test]
fn the_clock_and_random_numbers_are_the_same_in_every_run() {
    let plugin = guard().imports("wasi:clocks/wall-clock@0.2.0", "now", "(param i32)").imports(
        "wasi:random/random@0.2.0",
        "get-random-u64",
        "(result i64)",
    );
    // Logs the time and a random number, with the top bit of each byte cleared to make it text.
    let instructions = "(call $now OUT)
        (i64.store offset=8 OUT (i64.and (call $get-random-u64) (i64.const 0x7f7f7f7f7f7f7f7f)))
        (call $log (i32.const 2) OUT (i32.const 16))";
    let trial = trial(plugin, instructions);
    let logged = || {
        let ran = trial.engine("plan").success();
        assert_eq!(
            ran.stderr.matches("read the clock, which always says 1970").count(),
            1,
            "{ran}"
        );
        ran.stderr.split_once(&format!("{FILE}: ")).unwrap().1.lines().next().unwrap().to_owned()
    };
    let first = logged();
    assert!(first.starts_with(&"\\u{0}".repeat(8)), "{first}");
    assert_eq!(logged(), first);
}

#[test]
fn a_plugin_may_print_under_every_command_that_calls_it() {
    let print = format!(
        "(call $blocking-write-and-flush (call $get-stdout) (i32.const 0) (i32.const 1) (i32.const {SCRATCH}))"
    );
    let plugin = printer().first("describe", &print).first("check", &print);
    let project = Trial::new(Guard, plugin.build()).project;
    project.write("fixtures/usual.yaml", "hosts: 3");
    let test = format!("plugin test --update --plugin {FILE}");
    for command in ["validate", "plan --simulate", &format!("plugin inspect {FILE}"), &test] {
        project.engine(command).success();
    }
}
