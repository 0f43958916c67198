//! The shell files whose functions several scripts share.

pub(crate) const COMPONENTS: &str = include_str!("sh/components.sh");
pub(crate) const CONFIGURATION: &str = include_str!("sh/configuration.sh");
pub(crate) const ETCD: &str = include_str!("sh/etcd.sh");
pub(crate) const KUBELET: &str = include_str!("sh/kubelet.sh");
pub(crate) const LOCAL_API: &str = include_str!("sh/local-api.sh");
pub(crate) const MANIFESTS: &str = include_str!("sh/manifests.sh");
pub(crate) const PROGRESS: &str = include_str!("sh/progress.sh");
pub(crate) const RESET_NODE: &str = include_str!("sh/reset-node.sh");
pub(crate) const SCRATCH: &str = include_str!("sh/scratch.sh");
pub(crate) const UPLOAD: &str = include_str!("sh/upload.sh");
pub(crate) const VERSION: &str = include_str!("sh/version.sh");
