//! Schemathesis, a tester that we did not write.

use std::process::Command;

use crate::platform::{Platform, cluster_file};

#[test]
#[ignore = "needs Schemathesis and PostgreSQL"]
fn schemathesis_finds_no_server_error() {
    let platform = Platform::on_postgres();
    // Nothing that it submits is planned, so it can ask for nothing to be fetched or built.
    let builder = platform.serve("");
    let red = platform.tenant(&builder, "red", 1, "");
    red.build(&cluster_file(1, "shop", 10, 0));
    drop(builder);
    let server = platform.serve("--planners 0 --appliers 0");
    let output = Command::new("schemathesis")
        .args(["run", &format!("{}/openapi.json", server.url), "--seed=1", "--max-examples=20"])
        .args([
            "--checks=not_a_server_error,response_schema_conformance",
            "--phases=coverage,fuzzing",
        ])
        .args(["--rate-limit=80/s", "--suppress-health-check=all", "--no-color"])
        .args(["--header", &format!("Authorization: Bearer {}", red.token)])
        .current_dir(platform.project.path(""))
        .env("NO_PROXY", "127.0.0.1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    println!("{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success() && report.contains("Tested: 32"),
        "{}",
        server.process.stderr()
    );
}
