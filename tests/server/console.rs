//! The console's routes, without a browser. `tests/console` has the tests with one.

use poolwright_model::text::sha256;
use reqwest::header::HeaderMap;
use serde_json::json;

use crate::platform::{Platform, User, cluster_file};
use crate::support::eventually;

on_both!(every_page_checks_the_login_its_role_and_its_tenant);

struct Browser<'a> {
    platform: &'a Platform,
    url: String,
    cookie: String,
    proof: String,
}

impl<'a> Browser<'a> {
    fn of(platform: &'a Platform, user: &User<'_>) -> Self {
        let mut browser =
            Self { platform, url: user.url.clone(), cookie: String::new(), proof: String::new() };
        let (_, headers, _) = browser.send("POST /login", &[("token", &user.token)], &[]);
        let cookie = headers["set-cookie"].to_str().unwrap();
        assert!(
            cookie.contains("; HttpOnly; SameSite=Lax") && !cookie.contains(&user.token),
            "{cookie}"
        );
        browser.cookie = cookie.split(';').next().unwrap().to_owned();
        let page = browser.send("GET /account", &[], &[]).2;
        browser.proof = page.split_once(r#"name="proof" value=""#).unwrap().1[..64].to_owned();
        browser
    }

    /// A refusal for haste is waited out.
    fn send(
        &self,
        route: &str,
        form: &[(&str, &str)],
        headers: &[(&str, &str)],
    ) -> (u16, HeaderMap, String) {
        let ((method, path), mut answer) = (route.split_once(' ').unwrap(), None);
        eventually("a request to be let in", 30, || {
            let request =
                self.platform.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
            let request =
                headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
            let request = request.header("cookie", &self.cookie).form(form);
            let got = self.platform.site.runtime.block_on(async {
                let response = request.send().await.unwrap();
                (
                    response.status().as_u16(),
                    response.headers().clone(),
                    response.text().await.unwrap(),
                )
            });
            answer.insert(got).0 != 429
        });
        answer.unwrap()
    }
}

fn every_page_checks_the_login_its_role_and_its_tenant(platform: Platform) {
    let server = platform.serve("");
    let owner = platform.tenant(&server, "red", 1, "");
    owner.build(&cluster_file(1, "stock", 10, 0));
    let hostile = "workers: { commands: [{ run: '</pre><script>planted()</script>' }], ";
    let run = owner.plan(&cluster_file(1, "stock", 10, 1).replace("workers: { ", hostile));
    let (id, digest) = (run["id"].as_str().unwrap(), run["plan"]["digest"].as_str().unwrap());
    let users = ["view", "apply --name <b>bold</b>", "apply --cluster another", "apply"];
    let users = users.map(|role| platform.user(&server, "red", role));
    let [viewer, applier, elsewhere, revoked] =
        users.each_ref().map(|user| Browser::of(&platform, user));
    let other = Browser::of(&platform, &platform.tenant(&server, "blue", 2, ""));
    platform
        .project
        .engine(&format!("tenant revoke {}", users[3].token.split('_').nth(1).unwrap()))
        .success();
    let nobody =
        Browser { cookie: String::new(), proof: String::new(), url: server.url.clone(), ..viewer };

    let hash = "0".repeat(64);
    let general = ["/", "/runs", "/audit", "/quotas", "/account", &format!("/terminal/{hash}")]
        .map(|it| format!("GET {it}"));
    let of_theirs = ["GET /clusters/stock".to_owned(), format!("GET /runs/{id}")];
    let changes = ["approve", "reject", "cancel"].map(|verb| format!("POST /runs/{id}/{verb}"));
    let changes = [&changes[..], &["POST /clusters/stock/kubeconfig".to_owned()]].concat();
    let own_forms = ["POST /account".to_owned(), format!("POST /terminal/{hash}")];
    let ask = |browser: &Browser<'_>, route: &str| {
        browser.send(route, &[("proof", &browser.proof), ("digest", digest)], &[])
    };
    // Not even a person who confirms a terminal with no token lets strangers in.
    let empty = sha256("");
    let code = sha256(format!("terminal {empty}"));
    let form = [("proof", &*applier.proof), ("code", &format!("{}-{}", &code[..4], &code[4..8]))];
    assert_eq!(applier.send(&format!("POST /terminal/{empty}"), &form, &[]).0, 200);
    assert_eq!(nobody.send("GET /v1/me", &[], &[]).0, 401);
    for route in general.iter().chain(&of_theirs).chain(&changes).chain(&own_forms) {
        for browser in [&nobody, &revoked] {
            let (status, headers, _) = ask(browser, route);
            assert!(
                status == 303 && headers["location"].to_str().unwrap().starts_with("/login"),
                "{route}"
            );
        }
    }
    for route in general.iter().chain(&of_theirs) {
        let (status, headers, page) = ask(&applier, route);
        assert!(
            status == 200 && !page.contains("<script>") && !page.contains("<b>bold"),
            "{route}\n{page}"
        );
        assert!(
            headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
        );
    }
    for browser in [&other, &elsewhere] {
        assert!(general.iter().all(|route| !ask(browser, route).2.contains("stock")));
        of_theirs
            .iter()
            .chain(&changes)
            .for_each(|route| assert_eq!(ask(browser, route).0, 404, "{route}"));
    }
    changes.iter().for_each(|route| assert_eq!(ask(&viewer, route).0, 403, "{route}"));
    assert_eq!(
        [&applier, &viewer].map(|it| ask(it, &of_theirs[1]).2.contains("planted()")),
        [true, false]
    );

    for route in changes.iter().chain(&own_forms) {
        let proven = [("proof", &*applier.proof), ("digest", digest)];
        let forgeries = [
            applier.send(route, &[("digest", digest)], &[]),
            applier.send(route, &[("proof", &viewer.proof), ("digest", digest)], &[]),
            applier.send(route, &proven, &[("sec-fetch-site", "same-site")]),
            applier.send(route, &proven, &[("origin", "http://127.0.0.1:1")]),
        ];
        assert_eq!(forgeries.map(|answer| answer.0), [403; 4], "{route}");
    }
    for route in ["POST /login", "POST /logout"] {
        assert_eq!(
            applier.send(route, &[("token", &owner.token)], &[("sec-fetch-site", "cross-site")]).0,
            403
        );
    }
    assert_eq!(applier.send("GET /v1/clusters", &[], &[]).0, 401);
    assert_eq!(
        applier.send("POST /account", &[("proof", &applier.proof), ("tenant", "blue")], &[]).0,
        404
    );
    for next in ["//127.0.0.1:1", "/\\127.0.0.1:1", "http://127.0.0.1:1"] {
        assert_eq!(
            nobody.send("POST /login", &[("token", &owner.token), ("next", next)], &[]).1["location"],
            "/"
        );
    }
    assert_eq!(owner.settled(&run)["phase"], "planned");
    assert_eq!(ask(&applier, &changes[0]).0, 303);
    assert_eq!(owner.settled(&run)["phase"], "succeeded");

    let destroy = owner.propose(json!({ "destroy": { "cluster": "stock" } }));
    let route = format!("POST /runs/{}/approve", destroy["id"].as_str().unwrap());
    let approve = |name| {
        let digest = destroy["plan"]["digest"].as_str().unwrap();
        applier
            .send(&route, &[("proof", &applier.proof), ("digest", digest), ("cluster", name)], &[])
            .0
    };
    assert_eq!(["", "stock"].map(approve), [422, 303]);
    assert_eq!([ask(&applier, "POST /logout").0, ask(&applier, "GET /").0], [303, 303]);
}

#[test]
fn behind_tls_the_cookie_is_for_tls_and_this_host_alone() {
    let platform = Platform::new(None);
    let server = platform.serve("--public-url https://localhost");
    let red = platform.tenant(&server, "red", 1, "");
    let (_, headers, _) =
        Browser::of(&platform, &red).send("POST /login", &[("token", &red.token)], &[]);
    let cookie = headers["set-cookie"].to_str().unwrap();
    assert!(cookie.starts_with("__Host-") && cookie.contains("; Secure"), "{cookie}");
}
