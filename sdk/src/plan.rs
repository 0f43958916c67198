//! What a plan program needs: `use poolwright_sdk::plan::*`.
//!
//! The builders have a method for each key of the cluster file, or `set` for the rarer ones. The
//! engine validates the result exactly as it does a file.
//!
//! ```
//! use poolwright_sdk::plan::*;
//!
//! let document = Cluster::new("demo", Plugin::new("k3s").version("v1.34.1+k3s1"))
//!     .network("lan", Network::new("192.168.0.0/24").gateway("192.168.0.1").bridge("vmbr0"))
//!     .defaults(Pool::default().memory(Size::gib(4)).template("ubuntu-24.04"))
//!     .pool("control", Pool::control_planes(1).addresses("192.168.0.11"))
//!     .build();
//! assert_eq!(document["defaults"]["memory"], "4GiB");
//! assert_eq!(document["pools"]["control"]["role"], "control-plane");
//! ```

use std::fmt::Display;

use serde::Serialize;
pub use serde_json::{Value, json};

pub use crate::common::{Host, Inventory};
pub use crate::{Answer, CONTROL_PLANE, Plan, Problem, Size, address, label};

/// A builder whose methods each set one key, add to a list or add to a map.
macro_rules! builder {
    ($(#[$doc:meta])* $name:ident { $($how:ident $method:ident($type:ty) $key:literal;)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
        #[must_use]
        pub struct $name(serde_json::Map<String, Value>);

        impl $name {
            /// Sets any key.
            pub fn set(mut self, key: &str, value: impl Serialize) -> Self {
                self.0.insert(key.to_owned(), json!(value));
                self
            }

            $(builder!(@$how $method $type, $key);)*
        }
    };
    (@value $method:ident $type:ty, $key:literal) => {
        #[doc = concat!("Sets `", $key, "`.")]
        pub fn $method(self, value: $type) -> Self {
            self.set($key, value)
        }
    };
    (@text $method:ident $type:ty, $key:literal) => {
        #[doc = concat!("Sets `", $key, "`.")]
        pub fn $method(self, value: $type) -> Self {
            self.set($key, value.to_string())
        }
    };
    (@item $method:ident $type:ty, $key:literal) => {
        #[doc = concat!("Adds to `", $key, "`.")]
        pub fn $method(mut self, item: $type) -> Self {
            match self.0.entry($key).or_insert(Value::Null) {
                Value::Array(items) => items.push(json!(item)),
                other => *other = json!([item]),
            }
            self
        }
    };
    (@entry $method:ident $type:ty, $key:literal) => {
        #[doc = concat!("Adds to `", $key, "`.")]
        pub fn $method(mut self, name: &str, value: $type) -> Self {
            self.0.entry($key).or_insert(Value::Null)[name] = json!(value);
            self
        }
    };
}

builder! {
    /// The cluster document.
    Cluster {
        value layout(Plugin) "layout";
        item guard(Plugin) "guards";
        item extension(Plugin) "extensions";
        value protect(bool) "protect";
        item pod_range(&str) "pod-ranges";
        item service_range(&str) "service-ranges";
        item admin_access(&str) "admin-access";
        value ssh(Ssh) "ssh";
        entry network(Network) "networks";
        value defaults(Pool) "defaults";
        entry pool(Pool) "pools";
        item addon(Addon) "addons";
    }
}

builder! {
    /// A flavour, extension, layout or guard.
    Plugin {
        text version(impl Display) "version";
        text sha256(impl Display) "sha256";
        entry setting(impl Serialize) "settings";
    }
}

builder! {
    /// How the engine and others log in.
    Ssh {
        text user(impl Display) "user";
        value port(u16) "port";
        item authorized_key(&str) "authorized-keys";
    }
}

builder! {
    /// A network that machines attach to.
    Network {
        text gateway(impl Display) "gateway";
        item nameserver(&str) "nameservers";
        text search_domain(impl Display) "search-domain";
        text bridge(impl Display) "bridge";
        value vlan(u16) "vlan";
        value mtu(u16) "mtu";
    }
}

builder! {
    /// A pool of like machines, or the defaults of all pools.
    Pool {
        value cores(u32) "cores";
        value sockets(u32) "sockets";
        value memory(Size) "memory";
        value disk(Size) "disk";
        text storage(impl Display) "storage";
        text network(impl Display) "network";
        text addresses(impl Display) "addresses";
        item host(&str) "hosts";
        entry host_selector(&str) "host-selector";
        item retire(u32) "retired";
        item tag(&str) "tags";
        entry label(&str) "labels";
        item taint(&str) "taints";
        entry setting(impl Serialize) "settings";
        value max_unavailable(u32) "max-unavailable";
        value max_surge(u32) "max-surge";
        value protect(bool) "protect";
    }
}

builder! {
    /// Manifests or a Helm chart, applied once the cluster is up.
    Addon {
        value values(Value) "values";
        text namespace(impl Display) "namespace";
        value wait(bool) "wait";
    }
}

impl Cluster {
    /// A cluster with no networks or pools yet.
    pub fn new(name: &str, flavour: Plugin) -> Self {
        Self::default().set("name", name).set("flavour", flavour)
    }

    /// Serves the API on an address that the control planes hold in turn.
    pub fn vip(self, address: impl Display) -> Self {
        self.set("endpoint", json!({ "vip": address.to_string() }))
    }

    /// Serves the API through the machine of `pool`.
    pub fn balancer(self, pool: &str) -> Self {
        self.set("endpoint", json!({ "balancer": pool }))
    }

    /// The finished document.
    pub fn build(self) -> Value {
        Value::Object(self.0)
    }
}

impl Plugin {
    /// A built-in's name, a path, an `oci://` reference, or `self` for one that the plan program also exports.
    pub fn new(source: &str) -> Self {
        Self::default().set("use", source)
    }
}

impl Network {
    /// A network with this CIDR.
    pub fn new(cidr: impl Display) -> Self {
        Self::default().set("cidr", cidr.to_string())
    }
}

impl Pool {
    /// `size` machines of any role.
    pub fn new(role: &str, size: u32) -> Self {
        Self::default().set("role", role).set("size", size)
    }

    /// `size` control planes.
    pub fn control_planes(size: u32) -> Self {
        Self::new(CONTROL_PLANE, size)
    }

    /// `size` workers.
    pub fn workers(size: u32) -> Self {
        Self::new(crate::WORKER, size)
    }

    /// Clones its machines from a template, or boots them from an image of this name.
    pub fn template(self, name: &str) -> Self {
        self.set("image", json!({ "template": name }))
    }
}

impl Addon {
    /// An add-on whose manifests are given as text.
    pub fn manifest(name: &str, text: &str) -> Self {
        Self::default().set("name", name).set("manifest", text)
    }

    /// A Helm release of the chart `chart` in the repository or `oci://` registry `repo`.
    pub fn chart(name: &str, repo: &str, chart: &str, version: &str) -> Self {
        let chart = json!({ "repo": repo, "name": chart, "version": version });
        Self::default().set("name", name).set("chart", chart)
    }

    /// An add-on that the engine fetches.
    pub fn url(name: &str, url: &str, sha256: &str) -> Self {
        Self::default().set("name", name).set("url", url).set("sha256", sha256)
    }
}
