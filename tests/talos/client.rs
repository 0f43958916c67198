//! The host's Talos client on its own.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::fleet::{TalosCall, TalosLogin, Target};
use poolwright_model::grants::Grants;
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource};
use poolwright_model::wit::bootstrap::{ClientCertificate, KeyAlgorithm, SecretSource, Subject};
use poolwright_model::{Result, Secret};
use poolwright_remote::{Dialer, talos};
use poolwright_sim::Vm;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::simulator::{DISK, Event, Pause, Simulator, pki};

const MAC: &str = "02:00:00:00:00:0a";

/// One machine in maintenance mode.
struct Bench {
    simulator: Simulator,
    address: Ipv4Addr,
    target: Target,
    bundle: Value,
    login: TalosLogin,
}

#[derive(Debug, Default)]
struct File(Mutex<VecDeque<Vec<u8>>>);

#[async_trait]
impl SnapshotSink for File {
    async fn write(&self, piece: &[u8]) -> Result<()> {
        self.0.lock().unwrap().push_back(piece.to_vec());
        Ok(())
    }
}

#[async_trait]
impl SnapshotSource for File {
    async fn read(&self) -> Result<Option<Secret>> {
        Ok(self.0.lock().unwrap().pop_front().map(Secret::from))
    }
}

fn login(bundle: &Value, role: &str) -> TalosLogin {
    let half = |half: &str| -> Secret {
        pem::encode(&pki::unpack(&bundle["certs"]["os"][half])).into_bytes().into()
    };
    let source = SecretSource::ClientCertificate(ClientCertificate {
        issuer: "os".into(),
        algorithm: KeyAlgorithm::Ed25519,
        subject: Subject { common_name: None, organisation: Some(role.into()) },
    });
    let made = poolwright_secrets::generate("client", &source, &|name| Some(half(&name[3..])));
    let [(_, certificate), (_, key)] = made.unwrap().try_into().unwrap();
    TalosLogin { ca: half("crt"), certificate, key }
}

impl Bench {
    async fn new() -> Self {
        let vms = Arc::new(Mutex::new(Vec::new()));
        let listed = vms.clone();
        let simulator = Simulator::start("v1.11.5", move || listed.lock().unwrap().clone()).await;
        let address: Ipv4Addr = format!("{}.11", simulator.network).parse().unwrap();
        let mut vm = Vm::default();
        (vm.running, vm.boots) = (true, 1);
        vm.config.insert("net0".into(), format!("virtio={MAC}"));
        vm.config.insert("ipconfig0".into(), format!("ip={address}/24"));
        vms.lock().unwrap().push(vm);

        let target =
            Target { machine: "one".into(), instance: Default::default(), address: address.into() };
        let bundle = pki::secrets_bundle();
        let bench = Self { simulator, address, target, login: login(&bundle, "os:admin"), bundle };
        bench.await_boot().await;
        bench
    }

    async fn bootstrapped() -> Self {
        let bench = Self::new().await;
        bench.apply(json!({}), true).await.unwrap();
        bench.await_boot().await;
        bench.call(TalosCall::Bootstrap).await.unwrap();
        bench
    }

    async fn await_boot(&self) {
        for _ in 0..500 {
            if self.simulator.world().machine(self.address).is_up() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("the machine did not boot");
    }

    async fn call(&self, call: TalosCall) -> Result<String> {
        let dialer = Dialer::new(None, &Grants::default());
        let output = talos::call(&dialer, &self.target, &self.login, call).await?;
        Ok(String::from_utf8_lossy(output.expose_secret()).into_owned())
    }

    async fn apply(&self, machine: Value, allow_maintenance: bool) -> Result<String> {
        self.apply_with(machine, json!({}), allow_maintenance).await
    }

    async fn apply_with(
        &self,
        mut machine: Value,
        cluster: Value,
        allow_maintenance: bool,
    ) -> Result<String> {
        let nic = json!({ "deviceSelector": { "hardwareAddr": MAC }, "dhcp": true });
        machine["type"] = json!("controlplane");
        machine["ca"] = self.bundle["certs"]["os"].clone();
        machine["network"] = json!({ "hostname": "one", "interfaces": [nic] });
        machine["kubelet"] = json!({ "image": "kubelet:v1.34.3" });
        let content =
            json!({ "machine": machine, "cluster": cluster }).to_string().into_bytes().into();
        self.call(TalosCall::ApplyConfiguration { staged: false, content, allow_maintenance }).await
    }

    /// What is wrong with the control plane now and after each further beat, once its `cluster`
    /// section has changed.
    async fn troubles_after(&self, cluster: Value, beats: usize) -> Vec<String> {
        self.simulator.world().held = true;
        (0..5).for_each(|_| self.simulator.world().beat(self.address));
        self.apply_with(json!({}), cluster, false).await.unwrap();
        let mut troubles = Vec::new();
        for _ in 0..=beats {
            troubles.push(self.call(TalosCall::ControlPlaneHealth).await.unwrap_or_else(
                |failure| {
                    assert!(failure.transient);
                    format!("{} {}", failure.message, failure.detail.unwrap_or_default())
                        .trim()
                        .to_owned()
                },
            ));
            self.simulator.world().beat(self.address);
        }
        troubles
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        let file = Arc::new(File::default());
        self.call(TalosCall::EtcdSnapshot(file.clone())).await?;
        Ok(file.0.lock().unwrap().iter().flatten().copied().collect())
    }

    async fn recover(&self, snapshot: &[u8]) -> Result<String> {
        self.call(TalosCall::EtcdRecover(Arc::new(File(Mutex::new([snapshot.to_vec()].into())))))
            .await
    }

    fn events(&self) -> Vec<Event> {
        self.simulator.world().events.iter().map(|(_, event)| *event).collect()
    }
}

#[tokio::test]
async fn a_machine_in_maintenance_mode_is_configured_only_where_the_step_allows_it() {
    let bench = Bench::new().await;
    for refusal in [bench.call(TalosCall::Version).await, bench.apply(json!({}), false).await] {
        let refusal = refusal.unwrap_err();
        assert!(refusal.transient && refusal.message.contains("maintenance mode"), "{refusal}");
    }
    assert_eq!(bench.events(), []);
    bench.apply(json!({}), true).await.unwrap();
    bench.await_boot().await;
    assert_eq!(bench.call(TalosCall::Version).await.unwrap(), "v1.11.5");
}

#[tokio::test]
async fn another_clusters_node_is_not_taken_for_one_in_maintenance_mode() {
    let mut bench = Bench::bootstrapped().await;
    bench.bundle = pki::secrets_bundle();
    bench.login = login(&bench.bundle, "os:admin");
    let refusal = bench.apply(json!({}), true).await.unwrap_err();
    assert!(refusal.message.contains("neither in maintenance mode nor part of"), "{refusal}");
    assert_eq!(bench.events(), [Event::Configured, Event::Bootstrapped]);
}

#[tokio::test]
async fn a_call_never_reaches_another_node_that_has_the_address() {
    let mut bench = Bench::bootstrapped().await;
    bench.target.machine = "two".into();
    let refusal = bench.call(TalosCall::Reset).await.unwrap_err();
    assert!(refusal.message.contains("not valid for name \"two\""), "{refusal}");
    bench.target.machine = "one".into();
    bench.call(TalosCall::Reset).await.unwrap();
    assert_eq!(bench.events(), [Event::Configured, Event::Bootstrapped, Event::PoweredOff]);
    assert!(bench.call(TalosCall::Version).await.unwrap_err().transient);
}

#[tokio::test]
async fn a_refused_role_is_not_worth_another_try() {
    let mut bench = Bench::bootstrapped().await;
    bench.login = login(&bench.bundle, "os:reader");
    let refusal = bench.call(TalosCall::Bootstrap).await.unwrap_err();
    assert_eq!(refusal.message, "the Talos API answered: not authorized");
    assert!(!refusal.transient);
}

#[tokio::test]
async fn a_rejected_configuration_is_explained_without_its_values() {
    let bench = Bench::new().await;
    let refusal = bench.apply(json!({ "tokn": "planted.secret" }), true).await.unwrap_err();
    let detail = "unknown keys found during decoding:\nmachine:\n  tokn: \"«value»\"";
    assert_eq!((refusal.transient, refusal.detail.as_deref()), (false, Some(detail)));
}

#[tokio::test]
async fn a_configuration_that_needs_a_reboot_is_done_only_once_the_machine_is_back() {
    let bench = Bench::bootstrapped().await;
    bench.apply(json!({ "env": { "no_proxy": "example.com" } }), false).await.unwrap();
    assert_eq!(bench.events()[2..], [Event::Reconfigured, Event::Rebooted]);
    bench.call(TalosCall::ServiceHealth("etcd".into())).await.unwrap();
}

#[tokio::test]
async fn an_upgrade_happens_once_and_one_that_is_rolled_back_fails() {
    let bench = Bench::bootstrapped().await;
    let upgrade =
        || TalosCall::Upgrade { image: "installer:v1.12.6".into(), version: "v1.12.6".into() };
    bench.simulator.world().upgrades_fail = true;
    let refusal = bench.call(upgrade()).await.unwrap_err();
    assert_eq!(refusal.message, "the machine came back with Talos v1.11.5, not v1.12.6");
    assert!(!refusal.transient);

    bench.simulator.world().upgrades_fail = false;
    bench.call(upgrade()).await.unwrap();
    bench.call(upgrade()).await.unwrap();
    assert_eq!(bench.events()[2..], [Event::Rebooted, Event::Upgraded]);
}

#[tokio::test]
async fn an_image_that_talos_cannot_pull_is_not_waited_for() {
    let bench = Bench::bootstrapped().await;
    let upgrade = TalosCall::Upgrade { image: "missing:v1.12.6".into(), version: "v1.12.6".into() };
    let refusal = bench.call(upgrade).await.unwrap_err();
    assert!(!refusal.transient && refusal.message.contains("missing:v1.12.6"), "{refusal}");
}

#[tokio::test]
async fn leaving_etcd_twice_is_no_error() {
    let bench = Bench::bootstrapped().await;
    bench.call(TalosCall::EtcdLeave).await.unwrap();
    bench.call(TalosCall::EtcdLeave).await.unwrap();
    assert_eq!(bench.events()[2..], [Event::LeftEtcd]);
    let refusal = bench.call(TalosCall::ServiceHealth("etcd".into())).await.unwrap_err();
    assert_eq!(refusal.message, "the service etcd is not healthy (Finished: simulated)");
}

#[tokio::test]
async fn a_member_that_never_started_has_no_vote_and_goes_with_its_machine() {
    let bench = Bench::bootstrapped().await;
    bench.simulator.world().learner = Some(77);
    assert_eq!(bench.call(TalosCall::EtcdMembers).await.unwrap(), "one\n");
    bench.call(TalosCall::EtcdRemoveMember("two".into())).await.unwrap();
    let world = bench.simulator.world();
    assert_eq!((world.learner, world.members.len()), (None, 1));
}

#[tokio::test]
async fn a_control_plane_is_healthy_only_once_its_new_pods_have_stayed_up() {
    let bench = Bench::bootstrapped().await;
    let cluster = json!({ "apiServer": { "extraArgs": { "v": "2" } } });
    let expected = [
        "Talos is still taking up its new configuration",
        "kube-apiserver still runs with its earlier settings",
        "kube-apiserver has only just started",
        "kube-apiserver has only just started",
        "",
    ];
    assert_eq!(bench.troubles_after(cluster, 4).await, expected);
}

#[tokio::test]
async fn settings_that_talos_takes_but_that_do_not_work_are_named() {
    let bench = Bench::bootstrapped().await;
    let cases = [
        (
            json!({ "scheduler": { "extraArgs": { "no-such-flag": "planted.secret" } } }),
            "kube-scheduler is not running unknown flag: --no-such-flag=«value»",
        ),
        (
            json!({ "apiServer": { "extraArgs": { "etcd-servers": "mine" } } }),
            "Talos has made no pod from the settings of kube-apiserver",
        ),
        (
            json!({ "apiServer": { "auditPolicy": { "rulez": [] } } }),
            "Talos has not accepted the new audit-policy settings",
        ),
        (json!({}), ""),
    ];
    for (cluster, trouble) in cases {
        assert_eq!(bench.troubles_after(cluster, 5).await[5], trouble);
    }
}

#[tokio::test]
async fn a_snapshot_larger_than_any_message_travels_both_ways() {
    let bench = Bench::bootstrapped().await;
    bench.simulator.world().objects.insert("large".into(), json!("x".repeat(5 << 20)));
    let snapshot = bench.snapshot().await.unwrap();
    bench.simulator.world().objects.clear();
    let refusal = bench.recover(&snapshot).await.unwrap_err();
    assert!(!refusal.transient && refusal.message.contains("has data already"), "{refusal}");

    bench.call(TalosCall::WipeData).await.unwrap();
    bench.recover(&snapshot).await.unwrap();
    assert_eq!(bench.simulator.world().objects["large"].as_str().unwrap().len(), 5 << 20);
}

#[tokio::test]
async fn a_snapshot_that_is_cut_short_is_neither_saved_nor_loaded() {
    let bench = Bench::bootstrapped().await;
    bench.simulator.world().cuts_next_snapshot = true;
    assert_eq!(bench.snapshot().await.unwrap_err().message, "etcd's snapshot was cut short");
    let snapshot = bench.snapshot().await.unwrap();
    bench.call(TalosCall::WipeData).await.unwrap();
    let refusal = bench.recover(&snapshot[..100]).await.unwrap_err();
    assert_eq!(refusal.message, "Talos could not start etcd from the snapshot");
    assert!(!refusal.transient);
}

#[tokio::test]
async fn a_recovery_whose_answer_is_lost_is_not_made_twice() {
    let bench = Bench::bootstrapped().await;
    let snapshot = bench.snapshot().await.unwrap();
    bench.call(TalosCall::WipeData).await.unwrap();
    bench.simulator.pause("Bootstrap", Pause::After);
    let paused = async {
        while !bench.simulator.has_paused() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        answer = bench.recover(&snapshot) => panic!("{answer:?}"),
        waited = tokio::time::timeout(Duration::from_secs(60), paused) => waited.unwrap(),
    }
    bench.recover(&snapshot).await.unwrap();
    assert_eq!(bench.events()[3..], [Event::Wiped, Event::Rebooted, Event::Restored]);
}

#[tokio::test]
async fn a_machine_in_maintenance_mode_has_nothing_to_wipe_or_restart() {
    let bench = Bench::new().await;
    bench.call(TalosCall::RestartService("kubelet".into())).await.unwrap();
    bench.call(TalosCall::WipeData).await.unwrap();
    assert_eq!(bench.events(), []);
}

#[tokio::test]
async fn a_service_that_talos_will_not_restart_is_not_waited_for() {
    let bench = Bench::bootstrapped().await;
    assert!(!bench.call(TalosCall::RestartService("etcd".into())).await.unwrap_err().transient);
    bench.call(TalosCall::RestartService("kubelet".into())).await.unwrap();
    assert_eq!(bench.events()[2], Event::KubeletRestarted);
}

#[tokio::test]
async fn a_machine_tells_its_time_its_own_disks_and_the_end_of_a_log_without_secrets() {
    let bench = Bench::bootstrapped().await;
    let key = bench.bundle["certs"]["os"]["key"].as_str().unwrap();
    let log = format!("first\n{}a ` and {key}\n\x1b[2Jlast\n", "more\n".repeat(30));
    let now = {
        let mut world = bench.simulator.world();
        world.held = true;
        let runtime = &mut world.machine(bench.address).runtime;
        runtime.logs.insert("etcd".into(), log);
        runtime.booted + runtime.uptime()
    };
    assert_eq!(bench.call(TalosCall::Clock).await.unwrap(), format!("{now}\n"));
    assert_eq!(bench.call(TalosCall::Disks).await.unwrap(), format!("{DISK} {} /var\n", DISK / 2));
    let tail = bench.call(TalosCall::LogTail("etcd".into())).await.unwrap();
    assert!(tail.lines().count() == 20 && tail.contains("a ` and «value»\n"), "{tail}");
    assert!(tail.ends_with("last\n") && !tail.contains('\x1b'), "{tail}");
}
