use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use poolwright_model::addon::{Chart, ChartSource};
use poolwright_model::grants::Grants;
use poolwright_model::text::sha256;
use poolwright_remote::{Fetcher, Login, local_chart};
use serde_json::json;

const ARCHIVE: &str = "the chart";
/// For `u` and `p`.
const BASIC: &str = "Basic dTpw";

type Asked = Arc<Mutex<Vec<String>>>;

/// Returns its host. `answer` gets that, the path and the authorisation.
async fn serve(
    asked: &Asked,
    answer: impl Fn(&str, &str, &str) -> Response + Clone + Send + Sync + 'static,
) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, asked) = (listener.local_addr().unwrap().to_string(), asked.clone());
    let own = host.clone();
    let app = axum::Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
        let login = headers.get(header::AUTHORIZATION).map_or("", |it| it.to_str().unwrap());
        asked.lock().unwrap().push(format!("{uri} {login}").trim().to_owned());
        answer(&own, uri.path(), login)
    });
    tokio::spawn(async { axum::serve(listener, app).await });
    host
}

async fn fetch(source: ChartSource, urls: Option<Vec<String>>) -> Result<String, String> {
    let cache = tempfile::tempdir().unwrap();
    let fetcher =
        Fetcher::new(cache.path().into(), None, &Grants { urls, ..Grants::default() }).unwrap();
    let login = Login { username: "u".into(), password: b"p".to_vec().into() };
    let chart = Chart { source, sha256: None, login: None, values: json!({}) };
    let package = fetcher.chart(&chart, Some(&login)).await;
    package
        .map(|it| it.sha256)
        .map_err(|it| format!("{}; {}", it.message, it.help.unwrap_or_default()))
}

#[tokio::test]
async fn a_repositorys_login_goes_to_no_other_server_and_its_digest_is_checked() {
    let asked = Asked::default();
    let other = serve(&asked, |_, _, _| ARCHIVE.into_response()).await;
    let index = format!(
        "entries:\n  shop:\n  - {{ version: v2.0.0, digest: {}, urls: ['http://{other}/two.tgz'] }}\n  \
         - {{ version: 1.0.0, digest: {}, urls: [one.tgz] }}\n  - {{ version: 0.1, urls: [] }}\n",
        sha256(ARCHIVE),
        sha256("another"),
    );
    let host = serve(&asked, move |_, path, _| match path {
        "/charts/index.yaml" => index.clone().into_response(),
        _ => ARCHIVE.into_response(),
    });
    let repo = format!("http://{}/charts", host.await);
    let listed = |name: &str, version: &str| ChartSource::Repository {
        repo: repo.clone(),
        name: name.into(),
        version: version.into(),
    };
    assert_eq!(fetch(listed("shop", "2.0.0"), None).await, Ok(sha256(ARCHIVE)));
    assert_eq!(*asked.lock().unwrap(), [&format!("/charts/index.yaml {BASIC}"), "/two.tgz"]);
    for (source, urls, words) in [
        (listed("shop", "2.0.0"), Some(Vec::new()), "the site does not grant"),
        (listed("shop", "1.0.0"), Some(Vec::new()), "its checksum is not the declared one"),
        (listed("shop", "3.0.0"), None, "it lists first: v2.0.0, 1.0.0, 0.1"),
        (listed("shopp", "1.0.0"), None, "`shop`"),
    ] {
        let refusal = fetch(source, urls).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn a_registry_gives_a_token_and_its_blob_is_checked_wherever_it_comes_from() {
    for (blob, expected) in [(ARCHIVE, Ok(sha256(ARCHIVE))), ("changed", Err(true))] {
        let asked = Asked::default();
        let store = serve(&asked, move |_, _, _| blob.into_response()).await;
        let host = serve(&asked, move |host, path, login| match (path, login) {
            ("/token", BASIC) => json!({ "token": "t" }).to_string().into_response(),
            ("/v2/ours/shop/manifests/1.0.0_a", "Bearer t") => {
                let kind = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
                let layer =
                    json!({ "mediaType": kind, "digest": format!("sha256:{}", sha256(ARCHIVE)) });
                json!({ "layers": [{ "mediaType": "other" }, layer] }).to_string().into_response()
            }
            (_, "Bearer t") => Redirect::temporary(&format!("http://{store}/blob")).into_response(),
            _ => {
                let challenge =
                    format!(r#"Bearer realm="http://{host}/token",service="s",scope="r:pull""#);
                (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)]).into_response()
            }
        });
        let (host, path, version) = (host.await, "ours/shop".into(), "1.0.0+a".into());
        let fetched =
            fetch(ChartSource::Registry { host, path, version, plain_http: true }, None).await;
        assert_eq!(fetched.map_err(|why| why.contains("checksum")), expected);
        let asked = asked.lock().unwrap();
        assert_eq!(
            [&asked[1], &asked[4]],
            [&format!("/token?service=s&scope=r%3Apull {BASIC}"), "/blob"]
        );
    }
}

#[test]
fn a_folders_digest_follows_its_files_and_no_link_leaves_it() {
    let base = tempfile::tempdir().unwrap();
    let chart = base.path().join("chart");
    std::fs::create_dir_all(chart.join(".git")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "a").unwrap();
    let first = local_chart(&chart, None).unwrap().sha256;
    std::fs::write(chart.join(".git/HEAD"), "b").unwrap();
    assert!(local_chart(&chart, Some(&first)).is_ok());
    std::fs::write(chart.join("values.yaml"), "").unwrap();
    assert!(local_chart(&chart, Some(&first)).is_err());
    std::os::unix::fs::symlink(base.path(), chart.join("out")).unwrap();
    assert_eq!(local_chart(&chart, None).err().unwrap().message, "the link out leaves the folder");
}
