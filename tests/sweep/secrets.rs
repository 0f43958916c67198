//! No plugin is ever told a secret, even once the cluster has them all.

use std::sync::{Arc, Mutex};

use poolwright_document::Document;
use poolwright_model::mark::LOCAL_TENANT;
use poolwright_model::plugin::{Answer, Flavour, Guard, Layout, Plugin};
use poolwright_model::state::SecretKey;
use poolwright_model::wit::bootstrap::{Blueprint, Cluster, Machine, Peer, Recipe};
use poolwright_model::wit::common::Description;
use poolwright_model::wit::guarding::{Finding, Review};
use poolwright_model::wit::placing::{LayoutRequest, Placement};
use poolwright_runner::{Policy, Source};
use poolwright_sim::{Faults, Pve};
use secrecy::ExposeSecret;
use serde_json::json;

use crate::bench::{Bench, Snapshot};
use crate::design::{Design, FLAVOURS, NAME};
use crate::plugins::BuiltIns;
use crate::tripwire::Tripwire;

const PLANTED: &str = "planted-5c1d8e7a42";

/// Passes each call on, and keeps its input.
struct Spy {
    layout: Arc<dyn Layout>,
    flavour: Arc<dyn Flavour>,
    heard: Mutex<String>,
}

impl Spy {
    fn hear(&self, input: impl std::fmt::Debug) {
        self.heard.lock().unwrap().push_str(&format!("{input:?}"));
    }
}

impl Plugin for Spy {
    fn description(&self) -> &Description {
        self.flavour.description()
    }

    fn digest(&self) -> &str {
        "spy"
    }
}

impl Layout for Spy {
    fn place(&self, request: &LayoutRequest) -> Answer<Vec<Placement>> {
        self.hear(request);
        self.layout.place(request)
    }
}

impl Guard for Spy {
    fn check(&self, review: &Review) -> Answer<Vec<Finding>> {
        self.hear(review);
        Ok(Vec::new())
    }
}

impl Flavour for Spy {
    fn for_cluster(&self, cluster: &Cluster, peers: &[Peer]) -> Answer<Blueprint> {
        self.hear((cluster, peers));
        self.flavour.for_cluster(cluster, peers)
    }

    fn for_machine(&self, cluster: &Cluster, machine: &Machine, peers: &[Peer]) -> Answer<Recipe> {
        self.hear((cluster, machine, peers));
        self.flavour.for_machine(cluster, machine, peers)
    }
}

#[tokio::test]
async fn no_secret_is_in_the_input_of_a_layout_a_guard_or_a_flavour() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), PLANTED).unwrap();
    for flavour in FLAVOURS {
        let (bench, design) =
            (Bench::from(&Snapshot::default(), Pve::Nine).await, Design::new(flavour));
        bench.finish(&design.into(), &Faults::default()).await.unwrap();

        let mut document = Design { workers: 2, ..design }.document();
        document["secrets"] = json!({ "key": { "file": "key" } });
        let document = Document::parse("cluster.yaml", &document.to_string()).unwrap();
        let source = Source::Document { document, base: folder.path().into(), trusted: true };
        let mut loaded =
            poolwright_runner::load(source, None, &BuiltIns, &Policy::default()).unwrap();
        let plugins = &mut loaded.plugins;
        let (layout, flavour) = (plugins.layout.0.clone(), plugins.chain.flavour.clone());
        let spy = Arc::new(Spy { layout, flavour, heard: Mutex::default() });
        (plugins.layout.0, plugins.chain.flavour) = (spy.clone(), spy.clone());
        plugins.guards.push((spy.clone(), json!({})));
        let runner = bench.runner(Tripwire::at(None));
        runner.plan(&loaded, &Default::default()).await.unwrap();

        let mut secrets = vec![PLANTED.to_owned()];
        for name in bench.state().await.unwrap().cluster.secrets {
            let key = SecretKey::cluster(name);
            let value = runner.store.secret(LOCAL_TENANT, NAME, &key).await.unwrap().unwrap();
            let text = String::from_utf8_lossy(value.expose_secret());
            secrets.extend(
                text.lines()
                    .filter(|line| line.len() > 15 && !line.starts_with('-'))
                    .map(str::to_owned),
            );
        }
        let heard = spy.heard.lock().unwrap();
        assert!(
            secrets.len() > 1
                && ["LayoutRequest", "Review", "Machine"].iter().all(|kind| heard.contains(kind))
        );
        assert_eq!(secrets.iter().find(|secret| heard.contains(*secret)), None);
    }
}
