use std::sync::Arc;

use poolwright_model::fleet::{Fleet, ShellCall, SshLogin};
use uuid::Uuid;

use crate::support::machine::Machine;

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn a_changed_host_key_is_refused_and_a_replacement_at_the_same_address_connects() {
    let mut machine = Machine::start().await;
    assert_eq!(machine.login.host_key.as_deref(), Some(machine.read("ed25519.pub").trim()));
    machine.power_off();
    machine.new_host_keys();
    machine.power_on();

    let failure = machine.call(ShellCall::AwaitBoot).await.unwrap_err();
    assert!(!failure.transient && failure.message.contains("has changed"), "{failure}");
    assert_eq!(failure.detail.unwrap().matches("SHA256:").count(), 2);
    assert!(!machine.host_key().await.unwrap_err().transient);
    assert_eq!(machine.logins(), 1);

    machine.target.instance = Uuid::new_v4();
    machine.login.host_key = None;
    let failure = machine.call(ShellCall::AwaitBoot).await.unwrap_err();
    assert!(failure.message.contains("not pinned"), "{failure}");
    machine.login.host_key = Some(machine.host_key().await.unwrap());
    assert_eq!(machine.sh("echo in").await, "in\n");
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn a_key_is_refused_for_now_until_it_is_authorised_and_again_once_revoked() {
    let machine = Machine::start().await;
    let key = machine.remote.generate_ssh_key().unwrap();
    let line = machine.remote.public_ssh_key(&key).unwrap();
    let other = SshLogin {
        key: poolwright_model::fleet::SshKey::Private(Arc::new(key)),
        ..machine.login.clone()
    };
    let knock = || machine.remote.host_key(&machine.target, &other);

    assert!(knock().await.unwrap_err().transient);
    machine
        .call(ShellCall::AuthorizeKeys { add: vec![line.clone()], remove: vec![] })
        .await
        .unwrap();
    knock().await.unwrap();
    machine.call(ShellCall::AuthorizeKeys { add: vec![], remove: vec![line] }).await.unwrap();
    assert!(knock().await.unwrap_err().message.contains("refused the login"));
    assert_eq!(machine.read("home/tester/.ssh/authorized_keys"), machine.read("client.pub"));
    machine.host_key().await.unwrap();
}

#[tokio::test]
#[ignore = "needs root and sshd"]
async fn root_needs_no_sudo_and_a_login_without_it_is_told_so() {
    let mut machine = Machine::start().await;
    machine.login.user = "visitor".into();
    let failure = machine.call(ShellCall::AwaitBoot).await.unwrap_err();
    assert!(!failure.transient && failure.detail.unwrap().contains("sudo:"));

    machine.login.user = "root".into();
    assert_eq!(machine.sh("echo ${SUDO_USER-nobody}").await, "nobody\n");
}
