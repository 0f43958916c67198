//! Guests, and the promises that they watch over.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use poolwright_model::fleet::{
    DetachedCommand, Ending, Purpose, Reply, ShellCall, SshKey, SshLogin, Target,
};
use poolwright_model::snapshot::{SnapshotSink, SnapshotSource};
use poolwright_model::wit::bootstrap::Datastore;
use poolwright_model::wit::steps::{KubernetesObject, Moment};
use poolwright_model::{FailureKind, Result, Secret};
use poolwright_sim::{Age, Faults, Limits, Violation};
use secrecy::ExposeSecret;
use uuid::Uuid;

use crate::Site;

const VERSION: &str = "v1.34.3";

#[derive(Debug, Default)]
struct Pieces(Mutex<VecDeque<Vec<u8>>>);

#[async_trait]
impl SnapshotSink for Pieces {
    async fn write(&self, piece: &[u8]) -> Result<()> {
        self.0.lock().unwrap().push_back(piece.to_vec());
        Ok(())
    }
}

#[async_trait]
impl SnapshotSource for Pieces {
    async fn read(&self) -> Result<Option<Secret>> {
        Ok(self.0.lock().unwrap().pop_front().map(Secret::from))
    }
}

fn instance(vmid: u32) -> Uuid {
    Uuid::from_u128(vmid.into())
}

impl Site {
    fn boot(&self, vmid: u32) {
        self.sim.add_vm(vmid, "pve1", &[("description", &format!("instance: {}", instance(vmid)))]);
        self.sim.start_vm(vmid);
    }

    /// Runs a command on the control plane `mVMID`.
    async fn run(&self, vmid: u32, moment: Moment) -> Result<Reply> {
        self.run_for(vmid, moment, VERSION).await
    }

    async fn run_for(&self, vmid: u32, moment: Moment, version: &str) -> Result<Reply> {
        let run = DetachedCommand {
            receipt: "receipt".into(),
            argv: vec!["true".into()],
            stdin: Some(b"planted".to_vec().into()),
            deadline: Duration::from_secs(1),
            capture: true,
        };
        self.call(vmid, moment, version, ShellCall::Run(run)).await
    }

    async fn succeeds(&self, vmid: u32, moment: Moment) -> bool {
        self.run(vmid, moment).await.unwrap().ending == Ending::Exited(0)
    }

    async fn save_snapshot(&self, vmid: u32) -> Arc<Pieces> {
        let (pieces, deadline) = (Arc::<Pieces>::default(), Duration::from_secs(1));
        let into = pieces.clone();
        let save = ShellCall::SaveSnapshot { argv: Vec::new(), stdin: None, deadline, into };
        self.call(vmid, Moment::Snapshot, VERSION, save).await.unwrap();
        pieces
    }

    async fn send_snapshot(&self, vmid: u32, from: Arc<Pieces>) -> Result<Ending> {
        let send = ShellCall::SendSnapshot { from, path: "/snapshot".into(), mode: 0o600 };
        Ok(self.call(vmid, Moment::Restore, VERSION, send).await?.ending)
    }

    async fn call(
        &self,
        vmid: u32,
        moment: Moment,
        version: &str,
        call: ShellCall,
    ) -> Result<Reply> {
        let (fleet, machine) = (self.sim.fleet(), format!("m{vmid}"));
        let address = [192, 0, 2, 1].into();
        let target = Target { machine: machine.clone(), instance: instance(vmid), address };
        let key = SshKey::Private(Arc::new(fleet.generate_ssh_key()?));
        let mut login = SshLogin { user: "me".into(), port: 22, key, host_key: None };
        login.host_key = Some(fleet.host_key(&target, &login).await?);
        let purpose = Purpose {
            ends_unit: true,
            cluster: Uuid::nil(),
            subject: machine,
            control_plane: true,
            moment,
            datastore: Datastore::Voting,
            kubernetes_version: version.into(),
            title: "a step".into(),
        };
        fleet.shell(&target, &login, &purpose, call).await
    }

    async fn with_three_members() -> Self {
        let site = Self::new().await;
        for (vmid, moment) in [(100, Moment::Initialise), (101, Moment::Join), (102, Moment::Join)]
        {
            site.boot(vmid);
            site.run(vmid, moment).await.unwrap();
            site.run(vmid, Moment::Observe).await.unwrap();
        }
        assert_eq!(site.sim.violations(), []);
        site
    }
}

#[tokio::test]
async fn a_guest_answers_only_while_a_running_vm_carries_its_instance() {
    let site = Site::new().await;
    assert!(site.run(100, Moment::Prepare).await.unwrap_err().transient);
    site.boot(100);
    assert_eq!(site.run(100, Moment::Prepare).await.unwrap().ending, Ending::Exited(0));
    assert!(!format!("{:?}", site.sim.steps()).contains("planted"));
    site.sim.edit_vm(100, "description", None);
    assert!(site.run(100, Moment::Prepare).await.unwrap_err().transient);
}

#[tokio::test]
async fn members_are_listed_while_there_is_a_quorum() {
    let site = Site::with_three_members().await;
    site.sim.stop_vm(101);
    let members = site.run(100, Moment::Observe).await.unwrap().stdout;
    assert_eq!(members.expose_secret(), b"m100\nm101\nm102\n");
    site.sim.stop_vm(102);
    assert_eq!(site.run(100, Moment::Observe).await.unwrap().ending, Ending::Exited(1));
    assert_eq!(site.sim.violations(), []);
}

#[tokio::test]
async fn a_second_initialisation_is_a_violation() {
    let site = Site::with_three_members().await;
    site.boot(103);
    site.run(103, Moment::Initialise).await.unwrap();
    assert_eq!(site.sim.violations(), [Violation::InitialisedAgain("m103".into())]);
}

#[tokio::test]
async fn stopping_a_member_that_the_quorum_needs_is_a_violation() {
    let site = Site::with_three_members().await;
    site.sim.stop_vm(100);
    site.power(101, "stop").await;
    assert_eq!(site.sim.violations(), [Violation::QuorumLost("m101".into())]);
}

#[tokio::test]
async fn changing_a_member_before_the_last_is_seen_healthy_is_a_violation() {
    let site = Site::with_three_members().await;
    site.run(100, Moment::Upgrade).await.unwrap();
    site.run(101, Moment::Upgrade).await.unwrap();
    assert_eq!(site.sim.violations(), [Violation::ChangedTogether("m100".into(), "m101".into())]);
}

#[tokio::test]
async fn deleting_a_working_node_undrained_is_a_violation() {
    let site = Site::with_three_members().await;
    let kubeconfig = site.run(100, Moment::Credentials).await.unwrap().stdout;
    let api = site.sim.fleet().kubernetes(&kubeconfig, &[]).await.unwrap();
    assert!(api.node("m102").await.unwrap().unwrap().ready);
    let (api_version, kind, name) = ("v1".into(), "Node".into(), "m102".into());
    api.delete(&KubernetesObject { api_version, kind, namespace: None, name }).await.unwrap();
    assert_eq!(site.sim.violations(), [Violation::DeletedUndrained("m102".into())]);
}

#[tokio::test]
async fn an_older_version_is_a_violation_in_an_upgrade_and_in_a_new_member() {
    let site = Site::with_three_members().await;
    site.boot(103);
    site.run_for(103, Moment::Join, "v1.34.2").await.unwrap();
    site.run(103, Moment::Observe).await.unwrap();
    site.run_for(100, Moment::Upgrade, "v1.33.9").await.unwrap();
    let downgraded = ["m103", "m100"].map(|name| Violation::Downgraded(name.into()));
    assert_eq!(site.sim.violations(), downgraded);
}

#[tokio::test]
async fn a_machine_that_is_down_already_counts_against_its_pool() {
    let site = Site::with_three_members().await;
    site.sim.set_limits(Limits { least_in_service: [("m".into(), 2)].into(), ..Limits::default() });
    let kubeconfig = site.run(100, Moment::Credentials).await.unwrap().stdout;
    let api = site.sim.fleet().kubernetes(&kubeconfig, &[]).await.unwrap();
    api.set_schedulable("m100", false).await.unwrap();
    api.set_schedulable("m100", true).await.unwrap();
    site.sim.hang_vm(101);
    api.set_schedulable("m101", false).await.unwrap();
    assert_eq!(site.sim.violations(), []);
    api.set_schedulable("m102", false).await.unwrap();
    assert_eq!(site.sim.violations(), [Violation::TooManyUnavailable("m102".into())]);
}

#[tokio::test]
async fn deleting_a_machine_that_holds_data_is_a_violation() {
    let site = Site::new().await;
    site.sim.add_vm(100, "pve1", &[("name", "database")]);
    site.sim.add_vm(101, "pve1", &[("name", "worker")]);
    let holding_data = [site.sim.vm(100).unwrap().serial].into();
    site.sim.set_limits(Limits { holding_data, ..Limits::default() });
    for vmid in [100, 101] {
        assert_eq!(site.ending(site.delete(&format!("/nodes/pve1/qemu/{vmid}")).await).await, "OK");
    }
    assert_eq!(site.sim.violations(), [Violation::DataLost("database".into())]);
}

#[tokio::test]
async fn a_snapshot_is_not_loaded_beside_a_member_that_still_serves() {
    let site = Site::with_three_members().await;
    let snapshot = site.save_snapshot(100).await;
    assert!(site.succeeds(100, Moment::Reset).await && site.succeeds(101, Moment::Reset).await);
    assert_eq!(site.send_snapshot(100, snapshot).await.unwrap(), Ending::Exited(1));
    assert_eq!(site.sim.violations(), [Violation::RestoredBesideOld("m102".into())]);
}

#[tokio::test]
async fn a_member_that_missed_a_restore_joins_only_after_a_reset() {
    let site = Site::with_three_members().await;
    let snapshot = site.save_snapshot(100).await;
    site.sim.stop_vm(102);
    assert!(site.succeeds(100, Moment::Reset).await && site.succeeds(101, Moment::Reset).await);
    assert_eq!(site.send_snapshot(100, snapshot).await.unwrap(), Ending::Exited(0));
    assert!(site.succeeds(100, Moment::Initialise).await);
    site.sim.start_vm(102);
    assert!(site.succeeds(102, Moment::Reconnect).await);
    assert!(!site.succeeds(102, Moment::Join).await);
    assert!(site.succeeds(102, Moment::Reset).await && site.succeeds(102, Moment::Join).await);
    assert_eq!(
        (site.sim.members(), site.sim.violations()),
        (vec!["m100".into(), "m102".into()], vec![])
    );
}

#[tokio::test]
async fn initialising_after_a_reset_with_no_snapshot_is_a_violation() {
    let site = Site::with_three_members().await;
    for vmid in 100..103 {
        site.run(vmid, Moment::Reset).await.unwrap();
    }
    site.run(100, Moment::Initialise).await.unwrap();
    assert_eq!(site.sim.violations(), [Violation::Emptied("m100".into())]);
}

#[tokio::test]
async fn a_large_snapshot_comes_in_small_pieces_and_is_refused_without_its_last() {
    let site = Site::with_three_members().await;
    site.sim.set_faults(Faults { snapshot_size: 1_000_000, ..Faults::default() });
    let snapshot = site.save_snapshot(100).await;
    let sizes = Vec::from_iter(snapshot.0.lock().unwrap().iter().map(Vec::len));
    assert_eq!((sizes.iter().sum(), sizes.iter().max()), (1_000_000, Some(&65_536)));
    snapshot.0.lock().unwrap().pop_back();
    let refusal = site.send_snapshot(100, snapshot).await.unwrap_err();
    assert!(refusal.message.contains("not a whole snapshot"));
}

#[tokio::test]
async fn lapsed_certificates_take_the_api_down_until_a_quorum_is_renewed() {
    let site = Site::with_three_members().await;
    let old = site.run(100, Moment::Credentials).await.unwrap().stdout;
    site.sim.age_certificates(Age::Lapsed);
    site.run(100, Moment::Renew).await.unwrap();
    assert!(!site.succeeds(100, Moment::Observe).await);
    site.run(101, Moment::Renew).await.unwrap();
    assert!(
        site.succeeds(100, Moment::Observe).await && !site.succeeds(102, Moment::Observe).await
    );

    let new = site.run(100, Moment::Credentials).await.unwrap().stdout;
    for (kubeconfig, refusal) in [(old, Some(FailureKind::Unauthorized)), (new, None)] {
        let api = site.sim.fleet().kubernetes(&kubeconfig, &[]).await.unwrap();
        assert_eq!(api.nodes().await.err().map(|failure| failure.kind), refusal);
    }
    assert_eq!(site.sim.violations(), []);
}

#[tokio::test]
async fn a_bad_flag_on_a_second_member_costs_the_quorum() {
    let site = Site::with_three_members().await;
    site.sim.set_faults(Faults { bad_flags: vec!["planted".into()], ..Faults::default() });
    assert!(!site.succeeds(100, Moment::AfterJoin).await);
    assert!(
        !site.succeeds(100, Moment::Observe).await && site.succeeds(101, Moment::Observe).await
    );
    assert!(!site.succeeds(101, Moment::AfterJoin).await);
    assert_eq!(site.sim.violations()[0], Violation::QuorumLost("m101".into()));
}
