//! `engine serve --demo`: gives the console something to show, through the server's own API.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use poolwright_model::failure::Doing;
use poolwright_model::{Failure, Result};
use poolwright_runner::Store;
use poolwright_server::api::{Approval, File, Goal, Right, Role, Run, Submission};
use poolwright_server::{Client, Records};
use poolwright_sim::{Faults, Sim};
use secrecy::ExposeSecret;
use serde_json::json;
use url::Url;

use crate::ui;

pub const WATCH_SECONDS: u32 = 10;
const TENANT: &str = "retail";
const POLL: Duration = Duration::from_millis(100);
const MOST_POLLS: u32 = 3000;

/// `subnet` tells the clusters' addresses apart.
fn cluster(name: &str, flavour: &str, subnet: u8, [control, workers]: [u8; 2]) -> String {
    let net = format!("10.20.{subnet}");
    format!(
        "name: {name}
flavour: {flavour}
endpoint: {{ vip: {net}.10 }}
networks: {{ lan: {{ cidr: 10.20.0.0/16, gateway: 10.20.0.1, bridge: vmbr0 }} }}
defaults: {{ cores: 4, memory: 8GiB, storage: ceph, image: {{ template: ubuntu-24.04 }} }}
guards: [{{ use: guardrails }}]
pools:
  control: {{ role: control-plane, size: {control}, addresses: {net}.11-{net}.19 }}
  workers: {{ size: {workers}, addresses: {net}.21-{net}.99 }}
"
    )
}

pub async fn fill(store: &Store, sim: &Sim, url: &Url) -> Result<()> {
    let records = Records::open(store).await?;
    let tenant = json!({
        "grants": { "addresses": ["10.20.0.0/16"], "images": ["ubuntu-24.04"], "networks": ["vmbr0"] },
        "quotas": { "machines": 20, "cores": 96, "memory": "160GiB", "disk": "1TiB" },
        "approval": { "separate": true },
    });
    records
        .put_tenant(TENANT, serde_json::from_value(tenant).doing("making the demo's tenant")?)
        .await?;
    let issue = async |name: &str| {
        let right = Right { role: Role::Apply, clusters: None };
        let expires = Timestamp::now() + SignedDuration::from_hours(24 * 7);
        let (_, token) = records.issue(TENANT, Some(name.to_owned()), right, expires).await?;
        Ok::<_, Failure>((Client::new(url.clone(), token.clone(), None)?, token))
    };
    let ((pipeline, pipelines), (reviewer, reviewers)) =
        (issue("pipeline").await?, issue("reviewer").await?);

    ui::note("Building three simulated clusters.");
    let kubeadm = "{ use: kubeadm, version: v1.34.3, settings: { cni: none } }";
    let k3s = "{ use: k3s, version: v1.33.4+k3s1 }";
    let shop = |workers| cluster("shop", kubeadm, 1, [3, workers]);
    for text in [shop(3), cluster("staging", k3s, 2, [1, 2]), cluster("search", k3s, 3, [3, 1])] {
        let run = plan(&pipeline, text).await?;
        let digest = run.plan.map(|plan| plan.digest).unwrap_or_default();
        reviewer
            .approve(&run.id, &Approval { digest, allow_removal: false, override_reason: None })
            .await?;
        settled(&reviewer, &run.id).await?;
    }
    let grown = shop(5).replace("workers: { ", "workers: { labels: { tier: web }, ");
    plan(&pipeline, grown).await?;
    sim.vms()
        .iter()
        .filter(|vm| vm.name() == "staging-workers-2")
        .for_each(|vm| sim.stop_vm(vm.vmid));
    // Slow enough for a run to be watched.
    sim.set_faults(Faults { clone_ms: 4000, ..Faults::default() });

    let [pipelines, reviewers] = [&pipelines, &reviewers].map(|token| token.expose_secret());
    ui::out(format!(
        "Open {url} and log in with a token:

  reviewer, who can approve the plan that waits: {reviewers}
  pipeline, which asked for it:                  {pipelines}
"
    ))
}

async fn plan(client: &Client, text: String) -> Result<Run> {
    let goal = Goal::Document(File { name: "cluster.yaml".to_owned(), text });
    let (options, attached) = Default::default();
    settled(client, &client.submit(&Submission { goal, options, attached }).await?.id).await
}

async fn settled(client: &Client, id: &str) -> Result<Run> {
    for _ in 0..MOST_POLLS {
        let run = client.run(id).await?;
        if !run.phase.is_busy() {
            return run.failures.first().cloned().map_or(Ok(run), Err);
        }
        tokio::time::sleep(POLL).await;
    }
    Err(Failure::new("a run of the demo has not ended in five minutes"))
}
