//! What `engine adopt` reads on a machine, and whether the cluster file agrees with it.

use poolwright_sdk::flavour::adopted::{Lack, differs, lacking, plain_tree};
use poolwright_sdk::flavour::*;
use serde_json::Value;

use crate::configuration::Documents;
use crate::facts::Context;
use crate::install::PLAIN_SCHEMATIC;
use crate::numeral::is_numeral;
use crate::secrets::Secrets;
use crate::settings::is_schematic;

pub const UNIT: &str = "inspect";

/// The starts of paths that are each machine's own, that Talos's versions write differently, or that
/// are judged by another rule.
const NOT_COMPARED: &[&str] = &[
    "BondConfig",
    "BridgeConfig",
    "DHCPv4Config",
    "DHCPv6Config",
    "HostnameConfig",
    "KubeNodeConfig.labels.topology.kubernetes.io/",
    "KubeNodeConfig.nodeIP",
    "Layer2VIPConfig",
    "LinkAliasConfig",
    "LinkConfig",
    "ResolverConfig.nameservers",
    "UnattendedInstallConfig",
    "VLANConfig",
    "cluster.apiServer.disablePodSecurityPolicy",
    "cluster.controlPlane.endpoint",
    "cluster.etcd.advertisedSubnets",
    "cluster.network.cni.name",
    "KubeClusterConfig.endpoint",
    "debug",
    "machine.features.apidCheckExtKeyUsage",
    "machine.features.rbac",
    "machine.features.stableHostname",
    "machine.install.disk",
    "machine.install.image",
    "machine.install.wipe",
    "machine.install.grubUseUKICmdline",
    "machine.install.bootloader",
    "machine.kubelet.nodeIP",
    "machine.network.hostname",
    "machine.network.interfaces",
    "machine.network.nameservers",
    "machine.nodeLabels.topology.kubernetes.io/",
    "persist",
];

pub fn unit(cluster: &Cluster, machine: &Machine) -> Unit {
    let secrets =
        Secrets::of(cluster).to_read().into_iter().filter(|_| machine.role == CONTROL_PLANE);
    let read =
        |it: TalosSecret| step::talos(format!("Read {}", it.secret), TalosCall::ReadSecret(it));
    unit::once(UNIT, Moment::Inspect)
        .step(step::talos("Read the configuration", TalosCall::ReadConfiguration))
        .steps(secrets.map(read))
}

/// The first of these paths that has a value, with commas between a list's items.
fn value(documents: &Documents, paths: &[&str], default: &str) -> String {
    match paths.iter().find_map(|path| documents.get(path)) {
        Some(Tree::List(items)) => Vec::from_iter(items.iter().map(plain_tree)).join(","),
        other => other.map_or(default.to_owned(), plain_tree),
    }
}

pub fn judge(
    context: &Context,
    machine: &Machine,
    found: &[Value],
    wanted: &Documents,
) -> Answer<()> {
    let mut sorted = found.to_vec();
    sorted.sort_by_key(|document| document.get("kind").is_some());
    let live = &Documents(sorted.iter().map(Tree::from).collect());
    let role = if value(live, &["machine.type"], "") == "worker" { WORKER } else { CONTROL_PLANE };
    if role != machine.role {
        let problem = Problem::new(
            format!("/pools/{}", machine.pool),
            format!("{} is a {role}", machine.name),
        );
        return Err(vec![problem.help(format!("list it in a pool with `role: {role}`"))]);
    }
    let mut problems = foundations(context, live);
    // Each later rule would say again what an earlier one has.
    if adopted::is_adopted(machine) && problems.is_empty() {
        problems = settings(machine, live, wanted);
        if problems.is_empty() {
            problems = sorted
                .iter()
                .flat_map(|document| rest(context, machine, document, wanted))
                .collect();
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

fn foundations(context: &Context, live: &Documents) -> Vec<Problem> {
    let found = [
        ("podSubnets", "10.244.0.0/16"),
        ("serviceSubnets", "10.96.0.0/12"),
        ("dnsDomain", "cluster.local"),
    ];
    let found = found.map(|(key, default)| {
        value(
            live,
            &[&format!("cluster.network.{key}"), &format!("KubeNetworkConfig.{key}")],
            default,
        )
    });
    let mut problems = adopted::networking(
        context.cluster,
        &context.settings.dns_domain,
        found.each_ref().map(String::as_str),
    );
    let endpoint =
        value(live, &["cluster.controlPlane.endpoint", "KubeClusterConfig.endpoint"], "");
    problems.extend(adopted::endpoint(context.cluster, &endpoint));
    let has_documents = live.get("KubeClusterConfig").is_some();
    if has_documents != context.release.has_documents() {
        let problem = Problem::new(
            "/flavour/settings",
            "the configuration has the form of another version of Talos",
        );
        problems.push(
            problem.help(format!(
                "write `defaults-version: v1.{}`",
                if has_documents { 14 } else { 13 }
            )),
        );
    }
    problems
}

/// What the flavour has a setting for.
fn settings(machine: &Machine, live: &Documents, wanted: &Documents) -> Vec<Problem> {
    type Reading = fn(&Documents) -> String;
    let cni: Reading = |it| match (it.get("KubeClusterConfig"), it.get("KubeFlannelCNIConfig")) {
        (Some(_), None) => "none".to_owned(),
        _ => {
            value(it, &["cluster.network.cni.name"], "flannel").replace("custom", "{ urls: [...] }")
        }
    };
    let of_control_planes: [(&str, Reading); 3] = [
        ("cni", cni),
        ("kube-proxy", |it| {
            (value(it, &["cluster.proxy.disabled"], "") != "true"
                && value(it, &["KubeProxyConfig.enabled"], "") != "false")
                .to_string()
        }),
        ("schedule-on-control-planes", |it| match it.get("KubeNodeConfig") {
            Some(node) => {
                node.get(&["taints", "node-role.kubernetes.io/control-plane"]).is_none().to_string()
            }
            None => value(
                it,
                &["cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters"],
                "false",
            ),
        }),
    ];
    let kubeprism: Reading = |it| {
        (it.get("KubePrismConfig").is_some()
            || value(it, &["machine.features.kubePrism.enabled"], "") == "true")
            .to_string()
    };
    let readings = of_control_planes
        .into_iter()
        .filter(|_| machine.role == CONTROL_PLANE)
        .chain([("kubeprism", kubeprism)]);
    let mut problems = Vec::from_iter(readings.filter_map(|(key, read)| {
        differs(
            &format!("/flavour/settings/{key}"),
            &format!("`{key}`"),
            &read(live),
            &read(wanted),
            &format!("{key}: {{}}"),
        )
    }));
    problems.extend(installer(machine, live, wanted));
    let [held, served] = [live, wanted].map(vip);
    if held != served && machine.role == CONTROL_PLANE {
        let write = "endpoint: { vip: {} }`; or, if the endpoint is a name for it, give it to an interface under `control-plane-patches";
        problems.extend(differs(
            "/endpoint",
            "the control planes' virtual address",
            &held,
            &served,
            write,
        ));
    }
    problems
}

fn vip(documents: &Documents) -> String {
    let interfaces = documents.list("machine.network.interfaces");
    let on_link = interfaces.iter().find_map(|interface| interface.get(&["vip", "ip"]));
    on_link.or(documents.get("Layer2VIPConfig.name")).map(plain_tree).unwrap_or_default()
}

/// An upgrade to another schematic would take a machine's extensions away.
fn installer(machine: &Machine, live: &Documents, wanted: &Documents) -> Option<Problem> {
    let [has, gets] = [live, wanted].map(|it| {
        let image =
            value(it, &["machine.install.image", "UnattendedInstallConfig.installer.image"], "");
        let repository = image.rsplit_once(':').map_or(&*image, |(repository, _)| repository);
        let last = repository.rsplit('/').next().unwrap_or_default();
        if is_schematic(last) { last } else { repository }.to_owned()
    });
    // `talosctl` writes these whatever a machine was booted from.
    if ["", "ghcr.io/siderolabs/installer", PLAIN_SCHEMATIC].contains(&&*has) {
        return None;
    }
    match is_schematic(&has) {
        true => differs(
            &format!("/pools/{}/settings", machine.pool),
            "the schematic",
            &has,
            &gets,
            "schematic: {}",
        ),
        false => differs("/flavour/settings", "the installer", &has, &gets, "installer: {}"),
    }
}

/// Whatever else a document has that a new machine would lack.
fn rest(
    context: &Context,
    machine: &Machine,
    document: &Value,
    wanted: &Documents,
) -> Vec<Problem> {
    let identity = |it: &Tree| ["kind", "name"].map(|key| it.get(&[key]).cloned());
    let its = identity(&document.into());
    let counterpart =
        wanted.0.iter().find(|it| identity(it) == its).map(any_numeral).unwrap_or_default();
    let kind = document["kind"].as_str();
    let own = [&context.cluster.endpoint.host, &machine_address(machine).to_string()]
        .map(|it| Value::from(it.as_str()));
    let mut lacks = lacking(document, &counterpart);
    lacks.retain_mut(|Lack { path, found }| {
        let dotted =
            Vec::from_iter(kind.into_iter().chain(path.iter().map(String::as_str))).join(".");
        if let Some(names) = found.as_array_mut().filter(|_| dotted.ends_with("SANs")) {
            names.retain(|name| !own.contains(name));
            return !names.is_empty();
        }
        !dotted.ends_with(".image") && !NOT_COMPARED.iter().any(|start| dotted.starts_with(start))
    });
    if kind.is_some() && counterpart == Tree::Null && !lacks.is_empty() {
        lacks = vec![Lack { path: Vec::new(), found: document.clone() }];
    }
    let problem = |lack: Lack| {
        let mut patch = lack.document();
        for key in
            ["apiVersion", "kind", "name"].into_iter().filter(|key| document.get(key).is_some())
        {
            patch[key] = document[key].clone();
        }
        let what =
            Vec::from_iter(kind.into_iter().chain(lack.path.iter().map(String::as_str))).join(".");
        let message = format!(
            "the machines of `{}` have a `{what}` that the file does not give",
            machine.pool
        );
        Problem::new(format!("/pools/{}/settings", machine.pool), message)
            .help(format!("add `patches: [{patch}]`"))
    };
    lacks.into_iter().map(problem).collect()
}

/// A number that is passed on as it was written cannot be compared with one that has been read.
fn any_numeral(tree: &Tree) -> Tree {
    match tree {
        Tree::Text(text) if is_numeral(&text.to_string()) => secret("any").into(),
        Tree::List(items) => items.iter().map(any_numeral).collect(),
        Tree::Map(map) => Tree::map(map.iter().map(|(key, value)| (key, any_numeral(value)))),
        other => other.clone(),
    }
}
