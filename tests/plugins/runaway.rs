//! Plugins that loop, grow, flood or crash.

use poolwright_model::plugin::World::{self, Flavour, Guard, Layout, Plan};

use crate::bad_answers::forged_flavour;
use crate::forge::{Forge, SCRATCH};
use crate::trial::{FILE, Trial};

const FOR_EVER: &str = "(loop (br 0))";
const LITTLE_FUEL: &str = "limits: { fuel: 100000000 }";

fn running(world: World, function: &str, instructions: &str) -> Trial {
    Trial::new(world, Forge::new(world).first(function, instructions).build())
}

fn declaring(fields: &str) -> Trial {
    Trial::new(Guard, Forge::new(Guard).declares(fields).build())
}

#[test]
fn a_loop_in_start_runs_out_of_fuel() {
    let trial = declaring(&format!("(func $start {FOR_EVER}) (start $start)")).site(LITTLE_FUEL);
    trial.is_refused(&[FILE, "used up its fuel of 100000000", "limits.fuel"]);
}

#[test]
fn a_loop_in_any_call_runs_out_of_fuel() {
    let calls = [
        (Plan, "describe"),
        (Plan, "plan"),
        (Layout, "place"),
        (Guard, "check"),
        (Flavour, "for-cluster"),
    ];
    for (world, function) in calls {
        let expected = format!("used up its fuel of 100000000 in `{function}`");
        running(world, function, FOR_EVER).site(LITTLE_FUEL).is_refused(&[FILE, &expected]);
    }
    let late = forged_flavour([]).first("for-machine", FOR_EVER).build();
    Trial::new(Flavour, late).site(LITTLE_FUEL).is_refused(&[FILE, "in `for-machine`"]);
}

#[test]
fn a_loop_with_fuel_to_spare_runs_out_of_time() {
    let limits = "limits: { fuel: 1000000000000000, call-seconds: 1 }";
    running(Plan, "plan", FOR_EVER)
        .site(limits)
        .is_refused(&[FILE, "ran for more than 1 s in `plan`"]);
}

#[test]
fn memory_cannot_grow_without_end() {
    let trial = running(Layout, "place", "(loop (drop (memory.grow (i32.const 100))) (br 0))");
    trial.is_refused(&[FILE, "asked for more than 512MiB of memory in `place`"]);
}

#[test]
fn memories_count_together() {
    declaring(&"(memory 3200)".repeat(3)).is_refused(&[FILE, "asked for more than 512MiB"]);
}

#[test]
fn many_memories_are_refused() {
    declaring(&"(memory 1)".repeat(50)).is_refused(&[FILE, "memory count too high"]);
}

#[test]
fn a_huge_table_is_refused() {
    declaring("(table 4000000000 funcref)").is_refused(&[FILE, "asked for more than 512MiB"]);
}

#[test]
fn a_table_cannot_grow_without_end() {
    let grow = "(loop (drop (table.grow $t (ref.null func) (i32.const 500000))) (br 0))";
    let plugin = Forge::new(Guard).declares("(table $t 1 funcref)").first("check", grow);
    let trial = Trial::new(Guard, plugin.build()).site("limits: { memory: 16MiB }");
    trial.is_refused(&[FILE, "asked for more than 16MiB"]);
}

#[test]
fn deep_recursion_ends_in_an_error() {
    let plugin =
        Forge::new(Guard).declares("(func $deep (call $deep))").first("check", "(call $deep)");
    Trial::new(Guard, plugin.build()).is_refused(&[FILE, "call stack exhausted"]);
}

#[test]
fn a_trap_is_reported_with_the_last_message() {
    let plugin = Forge::new(Layout)
        .declares(&format!(r#"(data (i32.const {SCRATCH}) "last words")"#))
        .first("place", &format!("(call $log (i32.const 0) (i32.const {SCRATCH}) (i32.const 10))"));
    Trial::new(Layout, plugin.build()).is_refused(&[
        FILE,
        "failed in `place`",
        "unreachable",
        "last words",
    ]);
}

#[test]
fn a_list_whose_entries_share_their_bytes_is_counted_in_full() {
    // 10,000 findings of one mebibyte each, in 440 KB of memory.
    let finding = [0, SCRATCH, 0, SCRATCH, 1 << 20, 0, 0, 0, 0, 0, 0];
    let words = |at| [vec![0, at + 12, 10_000], finding.repeat(10_000)].concat();
    let trial = Trial::new(Guard, Forge::new(Guard).returns_words("check", words).build());
    trial.is_refused(&[FILE, "handed over more than 64MiB in `check`"]);
}

#[test]
fn an_answer_that_points_outside_memory_is_refused() {
    let plugin = Forge::new(Plan).returns_words("plan", |_| vec![0, 0xffff_0000, 100]);
    Trial::new(Plan, plugin.build()).is_refused(&[FILE, "out of bounds"]);
}

#[test]
fn an_answer_that_is_not_utf_8_is_refused() {
    let plugin = Forge::new(Plan).returns_words("plan", |at| vec![0, at + 12, 4, u32::MAX]);
    Trial::new(Plan, plugin.build()).is_refused(&[FILE, "invalid utf-8"]);
}

#[test]
fn a_flood_of_long_or_empty_log_messages_is_cut_off() {
    for length in [10_000, 0] {
        let flood = format!(
            "(loop (call $log (i32.const 0) (i32.const {SCRATCH}) (i32.const {length})) (br 0))"
        );
        running(Guard, "check", &flood).is_refused(&[FILE, "logged more than 1MiB"]);
    }
}
