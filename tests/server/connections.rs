//! What somebody without a token can take from the others.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::platform::Platform;

#[test]
fn silent_connections_are_closed_and_crowd_nobody_out() {
    let platform = Platform::new(None);
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "");
    red.get("/v1/clusters");
    // As systemd has it by default.
    let few = Rlimit { current: Some(1024), maximum: Some(1024) };
    prlimit(Some(Pid::from_child(&server.process.child)), Resource::Nofile, few).unwrap();

    let openings =
        ["", "GET /healthz HTTP/1.1\r\nHost: x\r\n", "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"];
    let endless = "POST /login HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 9\r\n\r\n";
    let held =
        Vec::from_iter(openings.into_iter().chain([endless]).cycle().take(1100).map(|opening| {
            let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
            stream.write_all(opening.as_bytes()).unwrap();
            stream
        }));
    red.engine("inventory").success();
    for mut stream in held {
        stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let ending = stream.read_to_end(&mut Vec::new());
        assert!(
            ending.is_ok() || ending.unwrap_err().kind() == std::io::ErrorKind::ConnectionReset
        );
    }
}

#[test]
fn requests_without_a_token_are_limited_and_a_known_token_is_not_held_up() {
    let platform = Platform::new(None);
    let server = platform.serve("");
    let red = platform.tenant(&server, "red", 1, "");
    red.get("/v1/clusters");
    for path in ["/v1/clusters", "/healthz", "/login", "/nothing"] {
        let ask = |n| platform.http.get(format!("{}{path}", server.url)).bearer_auth(n).send();
        let is_limited = || {
            let answers = platform
                .site
                .runtime
                .block_on(async { futures::future::join_all((0..120).map(ask)).await });
            answers.into_iter().any(|answer| answer.unwrap().status() == 429)
        };
        assert!((0..10).any(|_| is_limited()), "{path}");
        assert_eq!(red.send_once("GET", "/v1/clusters", Vec::new()).0, 200);
    }
}
