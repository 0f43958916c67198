//! The frozen forms. Their names are on disk and in units' hashes, and never change.
//!
//! A WIT type that no longer matches its form fails to compile here. Then convert that type by
//! hand. A new case may be added. A new field must be left out while it has its default value, or
//! every hash would change and every cluster would restart.

use serde::{Deserialize, Serialize};

use super::Stored;
use crate::wit;

/// Defines each form, and converts it from and to the WIT type of the same name and shape.
macro_rules! forms {
    ($interface:ident: $($kind:ident $name:ident $members:tt)*) => {
        $(forms!(@$kind $interface $name $members);)*
    };
    (@struct $interface:ident $name:ident { $($field:ident: $type:ty),* }) => {
        #[derive(Clone, Serialize, Deserialize)]
        pub struct $name {
            $($field: $type),*
        }

        impl Stored for wit::$interface::$name {
            type Form = $name;

            fn store(&self) -> $name {
                $name { $($field: self.$field.store()),* }
            }

            fn restore(form: $name) -> Self {
                Self { $($field: Stored::restore(form.$field)),* }
            }
        }
    };
    (@enum $interface:ident $name:ident { $($case:ident $(($x:ident: $type:ty))?),* }) => {
        #[derive(Clone, Serialize, Deserialize)]
        pub enum $name {
            $($case $(($type))?),*
        }

        impl Stored for wit::$interface::$name {
            type Form = $name;

            fn store(&self) -> $name {
                match self {
                    $(Self::$case $(($x))? => $name::$case $(($x.store()))?),*
                }
            }

            fn restore(form: $name) -> Self {
                match form {
                    $($name::$case $(($x))? => Self::$case $((Stored::restore($x)))?),*
                }
            }
        }
    };
}

forms! { steps:
    enum Source {
        Secret(x: String), Address(x: String), Mac(x: u32), ControlPlaneAddress, PublicEndpoint,
        PublicAddress
    }
    enum Transform {
        Base64, Base64Url, Hex, UrlEscape, JsonEscape, PemLabel(x: String), PublicKeyHash, Sha256,
        Trim
    }
    struct Reference { source: Source, transforms: Vec<Transform> }
    enum Part { Literal(x: String), Reference(x: Reference) }
    struct Text { parts: Vec<Part> }
    struct File { path: String, mode: u32, content: Text }
    struct Command { argv: Vec<Text>, stdin: Option<Text>, capture: Option<String> }
    struct Download { url: String, sha256: String }
    enum Artefact { Named(x: String), Url(x: Download), Snapshot }
    struct Upload { artefact: Artefact, path: String, mode: u32 }
    struct CaptureFile { path: String, secret: String }
    struct TalosConfiguration { content: Text, allow_maintenance: bool }
    struct TalosUpgrade { image: String, version: String }
    struct TalosSecret { secret: String, pointer: String, base64: bool }
    enum TalosEdit {
        KubernetesVersion(x: String), SetKubeletFlag(x: (String, String)),
        UnsetKubeletFlag(x: String)
    }
    enum TalosCall {
        Version, ApplyConfiguration(x: TalosConfiguration), Bootstrap, Kubeconfig(x: String),
        ServiceHealth(x: String), EtcdMembers, EtcdLeave, EtcdRemoveMember(x: String),
        EtcdSnapshot(x: String), Reset, Upgrade(x: TalosUpgrade), ControlPlaneHealth,
        RestartService(x: String), WipeData, EtcdRecover, ApplyManifests(x: String),
        EditConfiguration(x: TalosEdit), ReadConfiguration, ReadSecret(x: TalosSecret)
    }
    struct KubernetesObject {
        api_version: String, kind: String, namespace: Option<String>, name: String
    }
    enum KubernetesCall { Apply(x: Text), Delete(x: KubernetesObject) }
    enum Action {
        WriteFile(x: File), Run(x: Command), Upload(x: Upload), CaptureFile(x: CaptureFile),
        Talos(x: TalosCall), Kubernetes(x: KubernetesCall)
    }
    enum Target { ThisMachine, ControlPlane }
    enum Retry { Never, Attempts(x: u32), UntilDeadline }
    enum Recovery { Rerun, CleanUp, Stop }
    struct Step {
        title: String, target: Target, action: Action, deadline: u32, retry: Retry,
        recovery: Recovery
    }
    enum Impact { NewMachinesOnly, Live, Restart, Drain, Reboot, Replace }
    enum Mode { Once, Converge(x: Impact) }
    enum Moment {
        Prepare, Initialise, Credentials, AfterInitialise, Join, AfterJoin, Observe, Snapshot,
        UpgradeCluster, Upgrade, Leave, Remove, BeforeUpgrade, Withdraw, Resume, Certificates,
        Renew, UpdatePackages, Diagnose, Reset, Restore, Reconnect, Inspect
    }
    struct Unit {
        name: String, moment: Moment, mode: Mode, steps: Vec<Step>, clean_up: Vec<Step>,
        needs: Vec<String>, provides: Vec<String>
    }
}

forms! { bootstrap:
    enum EndpointKind { Direct, Vip, Balancer(x: String), External }
    struct Endpoint { kind: EndpointKind, host: String, port: u16 }
    enum TaintEffect { NoSchedule, PreferNoSchedule, NoExecute }
    struct Taint { key: String, value: Option<String>, effect: TaintEffect }
    struct Version { component: String, version: String }
    struct Role { name: String, watches: Vec<String>, holds_data: bool }
    enum KeyAlgorithm { EcdsaP256, Ed25519, Rsa2048, Rsa4096 }
    struct RandomText { alphabet: String, groups: Vec<u32> }
    struct Subject { common_name: Option<String>, organisation: Option<String> }
    struct Authority { algorithm: KeyAlgorithm, subject: Subject }
    struct ClientCertificate { issuer: String, algorithm: KeyAlgorithm, subject: Subject }
    struct SuppliedSecret { name: String, pointer: Option<String>, base64: bool }
    enum SecretSource {
        RandomText(x: RandomText), RandomBytes(x: u32), PrivateKey(x: KeyAlgorithm),
        Authority(x: Authority), ClientCertificate(x: ClientCertificate),
        Supplied(x: SuppliedSecret), Captured
    }
    enum Lifetime { Cluster, Machine, Attempt }
    struct Secret { name: String, source: SecretSource, lifetime: Lifetime, roles: Vec<String> }
    enum Protocol { Tcp, Udp, Icmp }
    enum Audience { Cluster, Admin, Everyone }
    struct Port {
        name: String, protocol: Protocol, first: u16, last: u16, audience: Audience,
        roles: Vec<String>
    }
    struct TalosAccess { ca: Text, certificate: Text, key: Text }
    enum Access { Ssh, Talos(x: TalosAccess) }
    enum Datastore { Voting, Single, External }
    struct Output { name: String, content: Text }
    struct Blueprint {
        access: Access, datastore: Datastore, roles: Vec<Role>, secrets: Vec<Secret>,
        ports: Vec<Port>, versions: Vec<Version>, fixed: Vec<(String, String)>, units: Vec<Unit>,
        outputs: Vec<Output>, warnings: Vec<String>, extra: String
    }
}
