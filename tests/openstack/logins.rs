//! The files of `logins.txt` lead the engine to the project and region that they lead openstacksdk to.

use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::cloud::{Cloud, ONE, PLAN, TWO, client, output, small_cluster, text};
use crate::proxy::Proxy;
use crate::support::{Project, eventually, repository};

const TLS_PORT: u16 = 25090;

/// Keystone behind a self-signed certificate, as `openssl req` makes one.
struct Tls(Child);

impl Tls {
    fn start(home: &Project, keystone: &str) -> Self {
        let request = "req -x509 -newkey rsa:2048 -noenc -subj /CN=keystone -keyout key.pem \
                       -out keystone.pem -addext subjectAltName=IP:127.0.0.1";
        output(Command::new("openssl").current_dir(home.path("")).args(request.split(' ')), "");
        let listen = format!("OPENSSL-LISTEN:{TLS_PORT},bind=127.0.0.1,fork,reuseaddr,verify=0");
        let mut socat = Command::new("socat");
        socat
            .arg(listen + ",cert=keystone.pem,key=key.pem")
            .arg(format!("TCP:127.0.0.1:{keystone}"));
        let tls = Self(
            socat.current_dir(home.path("")).stderr(std::process::Stdio::null()).spawn().unwrap(),
        );
        eventually("socat", 10, || std::net::TcpStream::connect(("127.0.0.1", TLS_PORT)).is_ok());
        tls
    }
}

impl Drop for Tls {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// The cases, with the user and projects that they name made and filled in.
fn cases(port: &str) -> String {
    let admin = Cloud::admin();
    let make = |kind: &str, fields| {
        let made = admin.call(ONE, "POST", &format!("{kind}s"), json!({ kind: fields }));
        text(&made["id"]).to_owned()
    };
    let domain = make("domain", json!({ "name": "Staff" }));
    let user =
        make("user", json!({ "name": "operator", "password": "123456", "domain_id": domain }));
    let member = admin.named(ONE, "roles", "member");
    let [blue, _] = ["blue", "green"].map(|name| {
        let id = make("project", json!({ "name": name, "domain_id": domain }));
        let path = format!("projects/{id}/users/{user}/roles/{}", text(&member["id"]));
        admin.call(ONE, "PUT", &path, json!(null));
        id
    });
    let credential =
        client("lab", ONE, "application credential create logins --secret 'open sesame'");
    let who = "username: operator, password: 123456, user_domain_name: Staff";
    let values = [
        ("$BLUE_ID", blue),
        ("$BLUE", "project_name: blue, project_domain_name: Staff".into()),
        ("$USER_ID", user),
        ("$USER", format!("auth_url: $URL/v3, {who}")),
        ("$TLS_USER", format!("auth_url: https://127.0.0.1:{TLS_PORT}/v3, {who}")),
        ("$URL", "http://127.0.0.1:$PORT".into()),
        ("$PORT", port.into()),
        ("$DOMAIN_ID", domain),
        ("$TOKEN", Cloud::member().token),
        ("$CREDENTIAL", text(&credential[0]["id"]).into()),
        ("$SECOND_NEUTRON", admin.address(TWO, "network").into()),
    ];
    let text = include_str!("logins.txt").to_owned();
    values.iter().fold(text, |text, (name, value)| text.replace(name, value))
}

#[test]
#[ignore = "needs the OpenStack lab, openstacksdk and socat"]
fn login_files_agree_with_openstacksdk_or_are_refused_with_the_cause() {
    let mut home = Project::new();
    let keystone = Cloud::admin().address(ONE, "identity").to_owned();
    let port = keystone.rsplit(':').next().unwrap().trim_end_matches("/v3");
    let _tls = Tls::start(&home, port);
    let asked = Arc::new(Mutex::new(None));
    let seen = asked.clone();
    let proxy = Proxy::start(&mut home, move |call| {
        if call.url.contains("/quotas/") {
            *seen.lock().unwrap() = Some(call.url.clone());
        }
        true
    });
    home.env("HOME", home.path("").to_str().unwrap().to_owned());
    home.env("NO_PROXY", "");
    home.write("cluster.yaml", small_cluster("login", ""));

    let (cases, mut titles) = (cases(port), Vec::new());
    let mut judge = Command::new("/usr/bin/python3");
    judge.arg(repository("tests/openstack/logins.py")).current_dir(home.path(""));
    judge.env_clear().env("HOME", home.path("")).env("http_proxy", proxy.url());
    for (number, case) in cases.split("\n=== ").skip(1).enumerate() {
        let mut parts = case.split("\n--- ");
        titles.extend(parts.next());
        for (name, content) in parts.map(|part| part.split_once('\n').unwrap()) {
            home.write(&format!("{number}/{name}"), content);
        }
        let site = format!("openstack: {{ cloud: a, clouds-file: ./{number}/clouds.yaml }}");
        home.write(&format!("site-{number}.yaml"), site);
        judge.arg(number.to_string());
    }
    let verdicts = output(&mut judge, "");
    assert_eq!(verdicts.lines().count(), titles.len(), "{verdicts}");

    let mut wrong = Vec::new();
    for (number, (title, verdict)) in titles.iter().zip(verdicts.lines()).enumerate() {
        let ran = home.engine(&format!("plan {PLAN} --site site-{number}.yaml"));
        let ours = asked.lock().unwrap().take();
        let agrees = match title.split_once(" => ") {
            Some((_, words)) => verdict.starts_with("refused") && ran.stderr.contains(words),
            None => ran.code == Some(0) && ours.as_deref() == Some(verdict),
        };
        wrong
            .extend((!agrees).then(|| format!("{title}: {ours:?}, not {verdict}\n{}", ran.stderr)));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
