//! Connections to guests, and how they answer over SSH.

use std::sync::Arc;

use async_trait::async_trait;
use poolwright_model::fleet::{
    DetachedCommand, Ending, Fleet, Kubernetes, Purpose, Reply, ShellCall, SshKey, SshLogin,
    TalosCall, TalosLogin, Target,
};
use poolwright_model::wit::steps::Moment;
use poolwright_model::{Failure, Result, Secret};
use secrecy::ExposeSecret;

use super::cluster::Complaint;
use super::kubernetes::Api;
use super::placeholders;
use super::snapshot::Snapshot;
use crate::faults::Faults;
use crate::world::{Shared, World};

pub(crate) struct Guests(pub Arc<Shared>);

fn secret(text: String) -> Secret {
    text.into_bytes().into()
}

fn failed(why: Complaint) -> Reply {
    Reply { ending: Ending::Exited(1), stderr: secret(why), ..Reply::success("") }
}

#[async_trait]
impl Fleet for Guests {
    fn generate_ssh_key(&self) -> Result<Secret> {
        Ok(secret(placeholders::private_key()))
    }

    fn public_ssh_key(&self, private: &Secret) -> Result<String> {
        Ok(placeholders::public_key(private.expose_secret()))
    }

    async fn host_key(&self, target: &Target, login: &SshLogin) -> Result<String> {
        self.0.durably(|world| Ok(world.log_in(target, login)?.1))
    }

    async fn shell(
        &self,
        target: &Target,
        login: &SshLogin,
        purpose: &Purpose,
        call: ShellCall,
    ) -> Result<Reply> {
        if login.host_key.is_none() {
            return Err(Failure::new(format!("the host key of {} is not pinned", target.machine)));
        }
        let caller = Caller { shared: &self.0, target, login: Some(login), purpose };
        let done =
            |outcome: Result<(), Complaint>| outcome.map_or_else(failed, |()| Reply::success(""));
        match call {
            ShellCall::AwaitBoot => {
                caller.call(|on| Ok(Reply::success(format!("debian\namd64\n{:032x}\n", on.guest))))
            }
            ShellCall::AuthorizeKeys { add, remove } => {
                caller.call(|on| Ok(on.authorize(add, &remove)))
            }
            ShellCall::RevokeOwnKey => {
                caller.call(|on| Ok(on.authorize(Vec::new(), engines_key(login).as_slice())))
            }
            ShellCall::WriteFile { path, .. } => {
                caller.call(|on| Ok(on.receive("write-file", path)))
            }
            ShellCall::Upload { path, .. } => caller.call(|on| Ok(on.receive("upload", path))),
            ShellCall::ReadFile { path } => caller.call(|on| on.read_file(path)),
            ShellCall::Run(run) => caller.call(|on| on.run(run)),
            ShellCall::Ask { argv, .. } => caller.call(|on| on.ask(&argv)),
            ShellCall::Recall { receipt } => caller.call(|on| Ok(on.recall(receipt))),
            ShellCall::SaveSnapshot { argv, into, .. } => {
                let taken = caller.call(|on| {
                    on.record("save-snapshot", argv);
                    Ok(on.take_snapshot())
                })?;
                match taken {
                    Ok(snapshot) => snapshot.write(&*into).await?,
                    Err(why) => return Ok(failed(why)),
                }
                caller.call(|on| Ok(done(on.check_faults(|faults| &faults.botched_steps))))
            }
            ShellCall::SendSnapshot { from, path, .. } => {
                caller.call(|_| Ok(()))?;
                let snapshot = Snapshot::read(&*from).await?;
                caller.call(|on| {
                    on.record("send-snapshot", vec![path]);
                    let sent = on.check_faults(|faults| &faults.failing_steps);
                    Ok(done(sent.and_then(|()| on.world.load(on.guest, on.purpose, snapshot))))
                })
            }
        }
    }

    async fn talos(
        &self,
        target: &Target,
        _: &TalosLogin,
        purpose: &Purpose,
        call: TalosCall,
    ) -> Result<Secret> {
        Caller { shared: &self.0, target, login: None, purpose }.talos(&call).await.map(secret)
    }

    fn clean_kubeconfig(&self, captured: &Secret, cluster: &str, server: &str) -> Result<Secret> {
        let credentials = placeholders::credentials_of(captured.expose_secret())?;
        placeholders::kubeconfig(credentials, cluster, server).map(secret)
    }

    async fn kubernetes(
        &self,
        kubeconfig: &Secret,
        servers: &[(String, u16)],
    ) -> Result<Arc<dyn Kubernetes>> {
        let credentials = placeholders::credentials_of(kubeconfig.expose_secret())?;
        let hosts = servers.iter().map(|(host, _)| host.clone()).collect();
        Ok(Arc::new(Api { shared: Arc::clone(&self.0), credentials, hosts }))
    }
}

/// None for a real key. That is the user's own, which every guest takes.
fn engines_key(login: &SshLogin) -> Option<String> {
    let SshKey::Private(key) = &login.key else { return None };
    placeholders::is_private_key(key.expose_secret())
        .then(|| placeholders::public_key(key.expose_secret()))
}

impl World {
    /// Returns the guest and its host key.
    fn log_in(&mut self, target: &Target, login: &SshLogin) -> Result<(u64, String)> {
        let (guest, machine) = (self.reach(target)?, &target.machine);
        let mut host_key = match self.guests.get(&guest).and_then(|guest| guest.host_key.clone()) {
            Some(known) => known,
            None => {
                let new =
                    placeholders::public_key(format!("{} {guest}", target.instance).as_bytes());
                self.guests.get_or_default(guest).host_key.insert(new).clone()
            }
        };
        if self.faults.impostors.contains(machine) {
            host_key = placeholders::public_key(machine.as_bytes());
        }
        if login.host_key.as_ref().is_some_and(|pinned| *pinned != host_key) {
            return Err(target.changed_host_key());
        }
        let keys = self.guests.get(&guest).and_then(|guest| guest.authorized_keys.as_ref());
        let user = self.vm_of(guest).and_then(|vm| vm.get("ciuser"));
        if keys
            .zip(engines_key(login))
            .is_some_and(|(keys, key)| !keys.iter().any(|line| line.contains(&key)))
            || user.is_some_and(|user| user != login.user)
        {
            return Err(Failure::unauthorized(format!(
                "{machine} refused the key of {}",
                login.user
            )));
        }
        Ok((guest, host_key))
    }
}

/// Who calls a guest, and why. A snapshot travels between two calls, outside the world's lock.
pub(super) struct Caller<'a> {
    shared: &'a Shared,
    pub target: &'a Target,
    /// None for Talos.
    login: Option<&'a SshLogin>,
    purpose: &'a Purpose,
}

impl Caller<'_> {
    pub fn call<T>(&self, act: impl FnOnce(&mut GuestCall<'_>) -> Result<T>) -> Result<T> {
        let Self { shared, target, login, purpose } = *self;
        shared.durably(|world| {
            let guest = match login {
                Some(login) => world.log_in(target, login)?.0,
                None => world.reach(target)?,
            };
            let purpose = &Purpose { cluster: world.first_id(guest, purpose), ..purpose.clone() };
            act(&mut GuestCall { world, guest, target, purpose })
        })
    }
}

/// One call to a guest that has answered.
pub(super) struct GuestCall<'a> {
    pub world: &'a mut World,
    pub guest: u64,
    pub target: &'a Target,
    pub purpose: &'a Purpose,
}

impl GuestCall<'_> {
    pub fn record(&mut self, action: &str, arguments: Vec<String>) {
        self.world.step_matches.any_step_ran = true;
        self.world.record(self.target, self.purpose, action, arguments);
    }

    pub fn is_subject(&self) -> bool {
        self.target.machine == self.purpose.subject
    }

    pub fn check_faults(&mut self, failing: fn(&Faults) -> &[String]) -> Result<(), Complaint> {
        let step = format!("{} {}", self.target.machine, self.purpose.title);
        let parts = failing(&self.world.faults).iter().filter(|part| step.contains(*part));
        let matched = Vec::from_iter(parts.cloned());
        if matched.is_empty() {
            return Ok(());
        }
        self.world.step_matches.texts.extend(matched);
        Err("injected step failure".to_owned())
    }

    fn authorize(&mut self, add: Vec<String>, remove: &[String]) -> Reply {
        self.record("authorize-keys", Vec::new());
        if let Some(keys) = &mut self.world.guests.get_or_default(self.guest).authorized_keys {
            keys.retain(|key| !remove.contains(key) && !add.contains(key));
            keys.extend(add);
        }
        Reply::success("")
    }

    fn receive(&mut self, action: &str, path: String) -> Reply {
        self.record(action, vec![path]);
        Reply::success("")
    }

    fn read_file(&mut self, path: String) -> Result<Reply> {
        let is_pem = path.ends_with(".crt") || path.ends_with(".pem");
        let content = if is_pem { self.lasting_certificate(&path) } else { self.captured(&path) };
        if self.purpose.moment != Moment::Inspect {
            self.record("read-file", vec![path]);
        }
        content.map(Reply::success)
    }

    fn recall(&self, receipt: String) -> Reply {
        let code = self.world.receipts.get(&(self.guest, receipt));
        let ending = code.map_or(Ending::NeverStarted, |code| Ending::Exited(*code));
        Reply { ending, ..Reply::success("") }
    }

    fn run(&mut self, run: DetachedCommand) -> Result<Reply> {
        self.record("run", run.argv);
        let outcome = self.command(run.stdin.as_ref().map_or(&[], ExposeSecret::expose_secret));
        self.world.receipts.insert((self.guest, run.receipt), i32::from(outcome.is_err()));
        Ok(match outcome {
            Ok(printed) if run.capture && printed.is_empty() => {
                Reply::success(self.captured(&self.purpose.title)?)
            }
            Ok(printed) => Reply::success(printed),
            Err(why) => failed(why),
        })
    }

    fn command(&mut self, input: &[u8]) -> Result<String, Complaint> {
        self.check_faults(|faults| &faults.failing_steps)?;
        self.configure(input)?;
        let printed = self.act()?;
        self.check_faults(|faults| &faults.botched_steps).map(|()| printed)
    }

    /// The first command of a moment does all that the moment is for, and later ones find it done.
    fn act(&mut self) -> Result<String, Complaint> {
        let (guest, purpose, own) = (self.guest, self.purpose, self.is_subject());
        let (world, cluster) = (&mut *self.world, purpose.cluster);
        match purpose.moment {
            Moment::Observe => return world.observe(guest, cluster),
            Moment::Initialise if own => world.initialise(guest, purpose),
            Moment::Join if own => world.join(guest, purpose)?,
            Moment::Upgrade if own => {
                world.check_interruption(guest);
                world.disturb(cluster, &purpose.subject);
                // A download that fails on the way leaves the old kubelet running.
                if purpose.ends_unit {
                    world.set_kubelet_version(guest, purpose);
                }
            }
            Moment::UpgradeCluster => {
                world.need_api(cluster)?;
                world.check_version(
                    cluster,
                    &self.target.machine,
                    &purpose.kubernetes_version,
                    true,
                );
                world.disturb(cluster, &self.target.machine);
            }
            Moment::Leave if own => world.leave(guest, purpose)?,
            Moment::Leave | Moment::Remove => world.expel(cluster, &purpose.subject)?,
            Moment::Withdraw if own => world.withdraw(guest, purpose),
            Moment::Resume if own => world.resume(guest, cluster),
            Moment::Renew if own && purpose.control_plane => world.renew(guest, purpose),
            Moment::UpdatePackages if own => world.check_interruption(guest),
            Moment::Reset if own => world.reset(guest, purpose),
            Moment::Reconnect if own || purpose.control_plane => world.reconnect(guest, purpose)?,
            Moment::Join | Moment::Snapshot | Moment::AfterInitialise | Moment::Reconnect => {
                world.need_api(cluster)?;
            }
            _ => {}
        }
        Ok(String::new())
    }

    /// What a step captures. Only a kubeconfig differs from one time to the next.
    fn captured(&mut self, source: &str) -> Result<String> {
        match self.purpose.moment {
            Moment::Credentials => self.kubeconfig(),
            _ => self.lasting_certificate(source),
        }
    }

    fn lasting_certificate(&self, source: &str) -> Result<String> {
        placeholders::certificate(&format!("{} {source}", self.purpose.cluster), None)
    }

    pub fn kubeconfig(&mut self) -> Result<String> {
        let credentials = self.world.issue_credentials(self.guest, self.purpose.cluster);
        placeholders::kubeconfig(credentials, "default", "127.0.0.1:6443")
    }

    /// Answers a question, which leaves no trace.
    fn ask(&mut self, argv: &[String]) -> Result<Reply> {
        if let Err(why) = self.check_faults(|faults| &faults.failing_steps) {
            return Ok(failed(why));
        }
        let answer = match self.purpose.moment {
            Moment::Certificates => Ok(self.certificates()?),
            Moment::Diagnose => return Ok(self.examine(argv)),
            // It has no settings to show.
            Moment::Inspect => Ok(String::new()),
            Moment::Credentials => Ok(self.kubeconfig()?),
            _ => self.world.observe(self.guest, self.purpose.cluster),
        };
        Ok(answer.map_or_else(failed, Reply::success))
    }

    fn certificates(&self) -> Result<String> {
        placeholders::certificate(&self.target.machine, Some(self.world.expiry(self.guest)))
    }

    pub fn take_snapshot(&mut self) -> Result<Snapshot, Complaint> {
        self.check_faults(|faults| &faults.failing_steps)?;
        self.world.observe(self.guest, self.purpose.cluster)?;
        Ok(self.world.snapshot(self.purpose.cluster))
    }
}
