//! The Talos API, as guests answer it.

use poolwright_model::fleet::TalosCall;
use poolwright_model::wit::steps::{Moment, TalosEdit};
use poolwright_model::{Failure, Result};
use secrecy::ExposeSecret;

use super::cluster::Complaint;
use super::fleet::{Caller, GuestCall};
use super::snapshot::Snapshot;
use super::talos_rules::{missing_install_disk, unknown_key};
use crate::vm::Author;

/// Stands in for the manifests that Talos makes.
const COREDNS: &str =
    "{ apiVersion: v1, kind: ConfigMap, metadata: { name: coredns, namespace: kube-system } }";

impl Caller<'_> {
    pub async fn talos(&self, call: &TalosCall) -> Result<String> {
        let refused =
            |why| Failure { transient: true, ..Failure::step(why) }.during(&self.target.machine);
        let accept = |on: &mut GuestCall<'_>| on.accept(call).map_err(refused);
        match call {
            TalosCall::Kubeconfig => self.call(|on| accept(on).and_then(|()| on.kubeconfig())),
            TalosCall::EtcdSnapshot(into) => {
                let taken = self.call(|on| accept(on).map(|()| on.take_snapshot()))?;
                taken.map_err(refused)?.write(&**into).await.map(|()| String::new())
            }
            TalosCall::EtcdRecover(from) => {
                self.call(accept)?;
                let snapshot = Snapshot::read(&**from).await?;
                self.call(|on| {
                    // Until the next wipe, a second recovery finds its work done.
                    if !on.world.has_refounded(on.guest, on.purpose.cluster) {
                        on.world.load(on.guest, on.purpose, snapshot).map_err(Failure::step)?;
                        on.world.initialise(on.guest, on.purpose);
                    }
                    Ok(String::new())
                })
            }
            _ => self.call(|on| {
                accept(on)?;
                if let Some(why) = on.refusal(call) {
                    return Err(
                        Failure::step("Talos rejected the machine configuration").detail(why)
                    );
                }
                on.talos(call).map_err(refused)
            }),
        }
    }
}

impl GuestCall<'_> {
    fn accept(&mut self, call: &TalosCall) -> Result<(), Complaint> {
        let configured = self.world.guests.get(&self.guest).is_some_and(|guest| guest.configured);
        let maintenance = matches!(
            call,
            TalosCall::ApplyConfiguration { allow_maintenance: true, .. }
                | TalosCall::RestartService(_)
                | TalosCall::WipeData
        );
        if !configured && !maintenance {
            return Err("it is in maintenance mode, and cannot prove who it is".to_owned());
        }
        // Plans and the doctor ask too, and leave no trace.
        match self.purpose.moment {
            Moment::Observe | Moment::Certificates | Moment::Inspect => {}
            Moment::Diagnose if matches!(call, TalosCall::LogTail(_)) => {}
            Moment::Diagnose => self.check()?,
            _ => {
                let (action, argument) = describe(call);
                self.record(action, argument.into_iter().cloned().collect());
            }
        }
        self.check_faults(|faults| &faults.failing_steps)
    }

    fn refusal(&self, call: &TalosCall) -> Option<String> {
        let TalosCall::ApplyConfiguration { content, .. } = call else { return None };
        let guest = self.world.guests.get(&self.guest)?;
        let documents = serde_saphyr::from_slice_multiple(content.expose_secret()).ok()?;
        let installing = self.world.vm_of(self.guest).filter(|_| !guest.configured);
        (guest.talos_version.as_ref().and_then(|version| unknown_key(&documents, version)))
            .or_else(|| missing_install_disk(&documents, installing?))
    }

    fn talos(&mut self, call: &TalosCall) -> Result<String, Complaint> {
        let (guest, purpose, cluster) = (self.guest, self.purpose, self.purpose.cluster);
        let state = self.world.guests.get(&guest).cloned().unwrap_or_default();
        let world = &mut *self.world;
        match call {
            TalosCall::RestartService(_) | TalosCall::WipeData if !state.configured => {}
            TalosCall::ApplyConfiguration { content, .. } if state.configured => {
                if matches!(purpose.moment, Moment::Upgrade | Moment::Renew) {
                    world.disturb(cluster, &purpose.subject);
                }
                world.set_kubelet_version(guest, purpose);
                // Talos does not check a component's flags, so only the next probe tells.
                self.configure(content.expose_secret()).ok();
            }
            TalosCall::ApplyConfiguration { .. } => {
                world.guests.get_or_default(guest).configured = true;
                if matches!(purpose.moment, Moment::Reset | Moment::Restore) {
                    world.await_founder(guest, purpose);
                } else if let Err(why) = world.enlist(guest, purpose) {
                    world.guests.get_or_default(guest).configured = false;
                    return Err(why);
                }
            }
            // Talos itself turns a second bootstrap of the same machine down.
            TalosCall::Bootstrap => {
                let founder = world.clusters.get(&cluster).and_then(|cluster| cluster.founder);
                if state.left || founder != Some(guest) {
                    world.initialise(guest, purpose);
                }
            }
            TalosCall::ServiceHealth(_) | TalosCall::ControlPlaneHealth
                if purpose.moment == Moment::Observe =>
            {
                world.observe(guest, cluster)?;
            }
            TalosCall::ControlPlaneHealth => world.need_api(cluster)?,
            TalosCall::RestartService(_) if purpose.moment == Moment::Reconnect => {
                world.reconnect(guest, purpose)?;
            }
            TalosCall::EtcdMembers => return world.observe(guest, cluster),
            TalosCall::EtcdLeave => world.leave(guest, purpose)?,
            TalosCall::EtcdRemoveMember(name) => world.expel(cluster, name)?,
            TalosCall::Reset => {
                world.power_off(state.vmid, Author::Engine);
                let wiped = world.guests.get_or_default(guest);
                (wiped.configured, wiped.left) = (false, true);
            }
            // With its configuration still there, it joins whichever etcd comes next.
            TalosCall::WipeData => {
                world.reset(guest, purpose);
                world.await_founder(guest, purpose);
                world.vms.get_or_default(state.vmid).boots += 1;
            }
            TalosCall::Upgrade { version, image } => {
                let installer = image.strip_suffix(version).unwrap_or(image);
                // Its image is taken to hold what it is first asked for.
                if state.talos_version.is_some_and(|running| running != *version)
                    || state.talos_installer.is_some_and(|running| running != installer)
                {
                    let members = world.clusters.get(&cluster).map_or(0, |it| it.members.len());
                    if purpose.control_plane && members == 2 {
                        return Err(
                            "etcd member count(2) is insufficient to maintain quorum".into()
                        );
                    }
                    world.guest_goes_down(guest, Author::Engine);
                    world.vms.get_or_default(state.vmid).boots += 1;
                }
                let upgraded = world.guests.get_or_default(guest);
                upgraded.talos_version = Some(version.clone());
                upgraded.talos_installer = Some(installer.to_owned());
            }
            TalosCall::EditConfiguration(edit) => {
                world.disturb(cluster, &purpose.subject);
                if matches!(edit, TalosEdit::KubernetesVersion(_)) {
                    world.set_kubelet_version(guest, purpose);
                }
            }
            TalosCall::Identity => return Ok(world.identity(guest)),
            TalosCall::Manifests => return Ok(COREDNS.to_owned()),
            TalosCall::Clock => return Ok(self.clock()),
            TalosCall::Disks => {
                let (size, available) = self.disk();
                return Ok(format!("{size} {available} /var\n"));
            }
            TalosCall::LogTail(service) => return Ok(format!("a simulated log of {service}\n")),
            _ => {}
        }
        Ok(String::new())
    }
}

fn describe(call: &TalosCall) -> (&'static str, Option<&String>) {
    match call {
        TalosCall::Version => ("version", None),
        TalosCall::ApplyConfiguration { .. } => ("apply-configuration", None),
        TalosCall::Bootstrap => ("bootstrap", None),
        TalosCall::Kubeconfig => ("kubeconfig", None),
        TalosCall::ServiceHealth(service) => ("service-health", Some(service)),
        TalosCall::EtcdMembers => ("etcd-members", None),
        TalosCall::EtcdLeave => ("etcd-leave", None),
        TalosCall::EtcdRemoveMember(name) => ("etcd-remove-member", Some(name)),
        TalosCall::EtcdSnapshot(_) => ("etcd-snapshot", None),
        TalosCall::Reset => ("reset", None),
        TalosCall::Upgrade { image, .. } => ("upgrade", Some(image)),
        TalosCall::ControlPlaneHealth => ("control-plane-health", None),
        TalosCall::RestartService(service) => ("restart-service", Some(service)),
        TalosCall::WipeData => ("wipe-data", None),
        TalosCall::EtcdRecover(_) => ("etcd-recover", None),
        TalosCall::Manifests => ("manifests", None),
        TalosCall::EditConfiguration(_) => ("edit-configuration", None),
        TalosCall::Configuration => ("configuration", None),
        TalosCall::SecretsBundle => ("secrets-bundle", None),
        TalosCall::Identity => ("identity", None),
        TalosCall::Clock => ("clock", None),
        TalosCall::Disks => ("disks", None),
        TalosCall::LogTail(service) => ("log-tail", Some(service)),
    }
}
