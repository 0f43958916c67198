use poolwright_document::Document;
use poolwright_model::Problem;

use crate::{FILE, check, edited, problems};

#[test]
fn every_problem_comes_at_once_with_its_place() {
    let text =
        FILE.replace("memory: 4GiB", "memory: 4").replace("size: 5", "size: 50\n    lables: {}");
    assert_eq!(
        check(&text).unwrap_err().to_string(),
        "\
cluster.yaml:7:3: defaults.memory: `4` has no unit; write `4MiB` or `4GiB`
  |   memory: 4
  |   ^

cluster.yaml:14:5: pools.workers.lables: unknown key `lables`
  |     lables: {}
  |     ^
  help: did you mean `labels`?

cluster.yaml:15:5: pools.workers.addresses: 50 addresses are needed, and 16 are usable
  |     addresses: 192.168.0.208/28
  |     ^
  help: widen `addresses`; the network's own address, its broadcast, its gateway and the endpoint \
do not count, and `max-surge` needs spare ones"
    );
}

#[test]
fn a_problem_falls_back_to_the_defaults_and_then_to_a_parent() {
    let document = Document::parse("f", FILE).unwrap();
    let place = |path| {
        let item = document.explain(vec![Problem::new(path, "")]).items.remove(0);
        (item.line, item.key)
    };
    assert_eq!(place("/pools/workers/image/template"), (Some(9), "defaults.image.template".into()));
    assert_eq!(place("/pools/workers/cores"), (Some(12), "pools.workers.cores".into()));
    assert_eq!(place(""), (None, String::new()));
}

#[test]
fn files_as_people_save_them_give_the_same_cluster() {
    let anchored = FILE
        .replace("control: {", "control: &like {")
        .replace("    size: 5", "    <<: *like\n    role: worker\n    size: 5");
    for text in [
        FILE.replace('\n', "\r\n"),
        format!("\u{feff}{FILE}"),
        format!("# A comment\n---\n{FILE}...\n"),
        format!("---\n---\n{FILE}---\n# The end\n"),
        format!("x-memory: &memory 4GiB\n{}---", FILE.replace("4GiB", "*memory")),
        FILE.replace("v1.34.1", "1.34.1"),
        FILE.replace("4GiB", "4G"),
        FILE.replace("4GiB", "4 Gi"),
        FILE.replace("size: 5", "size: 5\t# five\n    labels:"),
        edited("").replace("  ", "\t"),
        anchored,
    ] {
        assert_eq!(check(&text), check(FILE), "{text}");
    }
}

#[test]
fn unquoted_values_keep_their_spelling_or_are_refused_with_the_cure() {
    let with = |line: &str| check(&format!("{FILE}    {line}\n"));
    let workers = |line| with(line).unwrap().pools["workers"].clone();
    assert_eq!(
        workers("labels: { country: no, rack: 007 }").labels.into_values().collect::<Vec<_>>(),
        ["no", "007"]
    );
    assert_eq!(workers("files: [{ path: /a, content: a, mode: 0640 }]").files[0].mode, 0o640);
    assert_eq!(
        workers("first-mac: 12:34:56:00:00:01").hardware.nics[0].first_mac.unwrap().0[..3],
        [0x12, 0x34, 0x56]
    );
    for (line, cure) in [
        ("labels: { version: 1.30 }", "put it in quotes"),
        ("protect: yes", "write `true` or `false`"),
        ("cores: 010", "no leading zero"),
        ("files: [{ path: /a, content: a, mode: 0o644 }]", "put it in quotes"),
        ("size: 6", "duplicate mapping key `size`"),
        ("cores: !custom 2", "unsupported tag"),
    ] {
        let message = with(line).unwrap_err().to_string();
        assert!(message.starts_with("cluster.yaml:15:") && message.contains(cure), "{message}");
    }
    let tabs = check(&FILE.replace("  memory", "\tmemory")).unwrap_err().to_string();
    assert!(tabs.starts_with("cluster.yaml:7:") && tabs.contains("indent with spaces"), "{tabs}");
    let pasted = check(&FILE.replace("  memory: ", "  memory:\u{a0}")).unwrap_err().to_string();
    assert!(pasted.contains("line 7 has a no-break space"), "{pasted}");
}

#[test]
fn only_a_built_in_flavours_version_is_given_a_v() {
    let own = check(&edited("flavour: { use: ./own.wasm, version: 2.1.0 }"));
    assert_eq!(own.unwrap().version, "2.1.0");
}

#[test]
fn what_is_no_cluster_file_is_named_as_such() {
    for text in ["", "[]", "text"] {
        assert_eq!(problems(check(text)), [": this is not a cluster file"]);
    }
    assert_eq!(problems(check("{}")).len(), 4);
    assert!(problems(check(&format!("{FILE}---\n{FILE}")))[0].contains("single YAML document"));
}

#[test]
fn alias_bombs_deep_nesting_and_huge_files_are_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>());
    for text in [bomb, "[".repeat(100_000), " ".repeat(17 << 20)] {
        let message = problems(Document::parse("f", &text)).remove(0);
        assert!(["limit", "too large"].iter().any(|word| message.contains(word)), "{message}");
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let shown =
        check(&format!("{FILE}\"\\e[2J\\nerror\": \"\u{202e}\"\n")).unwrap_err().to_string();
    assert!(shown.contains("unknown key `\\u{1b}[2J\\nerror`"), "{shown}");
    assert!(!shown.contains(['\u{1b}', '\u{202e}']));
}
