use std::time::{Duration, Instant};

use futures::future::join_all;
use poolwright_model::grants::Grants;
use poolwright_model::provider::Provider;
use serde_json::json;

use crate::mock::{Mock, PASSWORD};
use crate::rig::{Rig, provider};

const LOGIN: &str = "POST /v3/auth/tokens";

#[tokio::test]
async fn a_token_that_lapses_in_a_run_is_renewed_once_and_nothing_is_made_twice() {
    let rig = Rig::new(3).await;
    let mut lapsed = false;
    rig.mock.intercept(move |world, call, _| {
        if call == "POST /v2.0/ports" && !std::mem::replace(&mut lapsed, true) {
            world.token += 1;
        }
        None
    });
    rig.create(None).await.unwrap();
    assert_eq!(rig.mock.count(LOGIN), 2);
    assert_eq!((rig.mock.count("POST /v2.0/ports"), rig.mock.count("POST /v2.1/servers")), (3, 3));
}

#[tokio::test]
async fn a_wrong_password_is_tried_once_and_never_shown() {
    let mock = Mock::start(false).await;
    mock.intercept(|_, _, body| {
        Some((401, json!({ "error": { "message": format!("no: {body}") } })))
    });
    let provider = provider(&mock, "hunter2", "", &Grants::default());
    for outcome in join_all((0..5).map(|_| provider.inventory())).await {
        let failure = outcome.unwrap_err();
        assert!(failure.message.contains("cannot log in") && !failure.transient, "{failure}");
        assert!(!format!("{failure:?}").contains("hunter2"), "{failure}");
    }
    assert_eq!(mock.count(LOGIN), 1);
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_it_is_named() {
    let (mock, grants) = (Mock::start(true).await, Grants::default());
    let failure = provider(&mock, PASSWORD, "", &grants).inventory().await.unwrap_err();
    assert!(failure.help.unwrap().contains("cacert"));
    assert_eq!(mock.count(LOGIN), 0);

    for trust in ["cacert: FOLDER/ca.pem", "verify: false"] {
        let inventory = provider(&mock, PASSWORD, trust, &grants).inventory().await.unwrap();
        assert_eq!(inventory.hosts[0].name, "One/nova");
    }
}

#[tokio::test]
async fn the_site_is_the_same_with_other_credentials_and_on_another_port() {
    let (direct, proxy, grants) =
        (Mock::start(false).await, Mock::start(false).await, Grants::default());
    assert_eq!(
        provider(&direct, "a", "", &grants).site(),
        provider(&proxy, "b", "", &grants).site()
    );
}

#[tokio::test]
async fn credentials_for_another_project_are_refused() {
    let rig = Rig::built(1).await;
    rig.mock.world().project = "other".into();
    let provider = provider(&rig.mock, PASSWORD, "", &Grants::default());
    let failure = Rig { provider, ..rig }.survey().await.err().unwrap();
    assert_eq!(
        failure.message,
        "cluster `demo` is in project demo, but these credentials are for project other"
    );
}

#[tokio::test]
async fn a_compute_api_that_is_too_old_is_named() {
    let rig = Rig::new(1).await;
    rig.mock.intercept(|_, call, _| call.contains("/v2.1/servers").then(|| (406, json!({}))));
    let help = rig.survey().await.err().unwrap().help;
    assert_eq!(help.as_deref(), Some("the compute API must offer version 2.64"));
}

#[tokio::test]
async fn a_read_outlasts_a_restart_and_asks_again_only_when_it_was_told_to() {
    let rig = Rig::new(1).await;
    let (before, back) =
        (rig.mock.count("GET /v2.0/networks"), Instant::now() + Duration::from_millis(3500));
    rig.mock.intercept(move |_, call, _| {
        (call.starts_with("GET /v2.0/networks") && Instant::now() < back).then(|| (503, json!({})))
    });
    rig.survey().await.unwrap();
    assert_eq!(rig.mock.count("GET /v2.0/networks") - before, 2);
}
