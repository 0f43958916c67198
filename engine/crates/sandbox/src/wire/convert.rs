//! Copies between the types on the wire and the engine's own. A field or case that is missing from
//! the lists below fails to compile.

pub trait Convert<To> {
    fn convert(&self) -> To;
}

macro_rules! unchanged {
    ($($type:ty),*) => {$(
        impl Convert<Self> for $type {
            fn convert(&self) -> Self {
                Clone::clone(self)
            }
        }
    )*};
}

unchanged!(bool, u16, u32, u64, String, (String, String));

impl Convert<String> for str {
    fn convert(&self) -> String {
        self.to_owned()
    }
}

impl<A: Convert<B>, B> Convert<Vec<B>> for [A] {
    fn convert(&self) -> Vec<B> {
        self.iter().map(A::convert).collect()
    }
}

impl<A: Convert<B>, B> Convert<Option<B>> for Option<A> {
    fn convert(&self) -> Option<B> {
        self.as_ref().map(A::convert)
    }
}

impl<A: Convert<B>, B, E: Convert<F>, F> Convert<Result<B, Vec<F>>> for Result<A, Vec<E>> {
    fn convert(&self) -> Result<B, Vec<F>> {
        self.as_ref().map(A::convert).map_err(|problems| problems.convert())
    }
}

impl<A: Convert<B>, B> Convert<Vec<B>> for Vec<A> {
    fn convert(&self) -> Vec<B> {
        self.as_slice().convert()
    }
}

/// Converts between the modules that are called `wire` and `own` where it is used: both ways, or
/// one way for what is only `returned`, whose own type may then have more cases.
macro_rules! convert {
    (returned $interface:ident: $($kind:ident $name:ident $members:tt)*) => {$(
        convert!(@$kind wire => own, $interface $name $members);
    )*};
    (given $interface:ident: $($types:tt)*) => {
        convert!($interface: $($types)*);
    };
    ($interface:ident: $($kind:ident $name:ident $members:tt)*) => {$(
        convert!(@$kind wire => own, $interface $name $members);
        convert!(@$kind own => wire, $interface $name $members);
    )*};
    (@struct $from:ident => $to:ident, $interface:ident $name:ident { $($field:ident),* }) => {
        impl Convert<$to::$interface::$name> for $from::$interface::$name {
            fn convert(&self) -> $to::$interface::$name {
                $to::$interface::$name { $($field: self.$field.convert()),* }
            }
        }
    };
    (@enum $from:ident => $to:ident, $interface:ident $name:ident {
        $($case:ident $(($x:ident))?),*
    }) => {
        impl Convert<$to::$interface::$name> for $from::$interface::$name {
            fn convert(&self) -> $to::$interface::$name {
                match self {
                    $(Self::$case $(($x))? => $to::$interface::$name::$case $(($x.convert()))?),*
                }
            }
        }
    };
}

/// Converts an interface that has the shape of the engine's own types, which follow the newest
/// version. A type that changes leaves this list, and each version's module converts it.
macro_rules! same_shape {
    (common) => {
        convert! { common:
            struct Description { name, version, summary, schema }
            struct Problem { path, message, help }
            struct Storage { name, total, free, shared }
            struct Host {
                name, region, zone, online, cores, memory, used_cores, used_memory, labels,
                storages, networks, extra
            }
            struct Inventory { provider, hosts, images, extra }
        }
    };
    (placing) => {
        convert! { placing:
            struct DiskDemand { storage, size }
            struct Candidate { host, cores, memory, disks }
            struct AddressRange { first, last }
            struct Pool { name, role, size, retired, candidates, addresses, labels, extra }
            struct Placement { pool, ordinal, host, address, labels, reason }
            struct LayoutRequest { cluster, settings, inventory, pools, current, extra }
        }
    };
    (guarding) => {
        convert! { guarding:
            enum Change { None, Create, Update, Replace, Delete }
            struct PlannedMachine {
                name, pool, role, change, surge, host, region, zone, cores, memory, disk, image,
                addresses, labels, extra
            }
            struct Review {
                cluster, settings, flavour, version, document, inventory, machines, extra
            }
        }
    };
    // With the cases that the version has beyond those of the first. Only a version that has
    // extensions is `given` steps, and the rest only get them `returned`.
    ($way:ident steps $(
        , sources: [$($source:tt)*], artefacts: [$($artefact:tt)*], talos: [$($talos:tt)*],
        impacts: [$($impact:tt)*], moments: [$($moment:tt)*]
    )?) => {
        convert! { $way steps:
            enum Source { Secret(x), Address(x), Mac(x), ControlPlaneAddress $(, $($source)*)? }
            enum Transform {
                Base64, Base64Url, Hex, UrlEscape, JsonEscape, PemLabel(x), PublicKeyHash, Sha256,
                Trim
            }
            struct Reference { source, transforms }
            enum Part { Literal(x), Reference(x) }
            struct Text { parts }
            struct File { path, mode, content }
            struct Command { argv, stdin, capture }
            struct Download { url, sha256 }
            enum Artefact { Named(x), Url(x) $(, $($artefact)*)? }
            struct Upload { artefact, path, mode }
            struct CaptureFile { path, secret }
            struct TalosConfiguration { content, allow_maintenance }
            struct TalosUpgrade { image, version }
            enum TalosCall {
                Version, ApplyConfiguration(x), Bootstrap, Kubeconfig(x), ServiceHealth(x),
                EtcdMembers, EtcdLeave, EtcdRemoveMember(x), EtcdSnapshot(x), Reset, Upgrade(x)
                $(, $($talos)*)?
            }
            struct KubernetesObject { api_version, kind, namespace, name }
            enum KubernetesCall { Apply(x), Delete(x) }
            enum Action { WriteFile(x), Run(x), Upload(x), CaptureFile(x), Talos(x), Kubernetes(x) }
            enum Target { ThisMachine, ControlPlane }
            enum Retry { Never, Attempts(x), UntilDeadline }
            enum Recovery { Rerun, CleanUp, Stop }
            struct Step { title, target, action, deadline, retry, recovery }
            enum Impact { NewMachinesOnly, Live, Restart, Reboot, Replace $(, $($impact)*)? }
            enum Mode { Once, Converge(x) }
            enum Moment {
                Prepare, Initialise, Credentials, AfterInitialise, Join, AfterJoin, Observe,
                Snapshot, UpgradeCluster, Upgrade, Leave, Remove $(, $($moment)*)?
            }
            struct Unit { name, moment, mode, steps, clean_up, needs, provides }
        }
    };
    ($way:ident bootstrap) => {
        convert! { bootstrap:
            enum EndpointKind { Direct, Vip, Balancer(x), External }
            struct Endpoint { kind, host, port }
            struct PoolSummary { name, role, size, settings }
            struct Cluster {
                name, version, settings, provider, endpoint, networks, pod_ranges, service_ranges,
                pools, supplied_secrets, artefacts, extra
            }
            struct Route { to, via }
            struct Nic { network, mac, address, cidr, dhcp, gateway, nameservers, routes }
            enum TaintEffect { NoSchedule, PreferNoSchedule, NoExecute }
            struct Taint { key, value, effect }
            enum BootSource { Template, DiskImage, Iso }
            struct Version { component, version }
            struct Machine {
                name, pool, role, nics, labels, taints, os, arch, boot_source, root_disk, settings,
                installed, extra
            }
            struct Peer { name, pool, role, address }
            struct Role { name, watches, holds_data }
            enum KeyAlgorithm { EcdsaP256, Ed25519, Rsa2048, Rsa4096 }
            struct RandomText { alphabet, groups }
            struct Subject { common_name, organisation }
            struct Authority { algorithm, subject }
            struct ClientCertificate { issuer, algorithm, subject }
            struct SuppliedSecret { name, pointer, base64 }
            enum SecretSource {
                RandomText(x), RandomBytes(x), PrivateKey(x), Authority(x), ClientCertificate(x),
                Supplied(x), Captured
            }
            enum Lifetime { Cluster, Machine, Attempt }
            struct Secret { name, source, lifetime, roles }
            enum Protocol { Tcp, Udp, Icmp }
            enum Audience { Cluster, Admin, Everyone }
            struct Port { name, protocol, first, last, audience, roles }
        }
        convert! { $way bootstrap:
            struct TalosAccess { ca, certificate, key }
            enum Access { Ssh, Talos(x) }
            enum Datastore { Voting, Single, External }
            struct Output { name, content }
            struct Blueprint {
                access, datastore, roles, secrets, ports, versions, fixed, units, outputs, warnings,
                extra
            }
            struct Recipe { boot_data, units, extra }
        }
    };
}
