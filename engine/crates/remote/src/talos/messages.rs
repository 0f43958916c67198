//! The fields that we use of Talos's `machine.MachineService` and `cosi.resource.State`, with
//! their numbers.

use prost::Message;

/// Most replies wrap one message for each node that was asked. We ask one.
macro_rules! replies {
    ($($reply:ident of $message:ty;)*) => {$(
        #[derive(Clone, PartialEq, Message)]
        pub struct $reply {
            #[prost(message, repeated, tag = "1")]
            pub messages: Vec<$message>,
        }
    )*};
}

replies! {
    Acknowledgement of ();
    VersionResponse of Version;
    ApplyConfigurationResponse of AppliedConfiguration;
    ServiceListResponse of ServiceList;
    EtcdMemberListResponse of EtcdMembers;
    MountsResponse of Mounts;
    ContainersResponse of Containers;
}

/// One piece of a stream of bytes.
#[derive(Clone, PartialEq, Message)]
pub struct Data {
    #[prost(bytes = "vec", tag = "2")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Version {
    #[prost(message, optional, tag = "2")]
    pub version: Option<VersionInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub struct VersionInfo {
    #[prost(string, tag = "1")]
    pub tag: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum ApplyMode {
    Reboot = 0,
    /// Reboots only if a changed setting needs it.
    Auto = 1,
    NoReboot = 2,
    /// At the next boot.
    Staged = 3,
}

#[derive(Clone, PartialEq, Message)]
pub struct ApplyConfigurationRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub data: Vec<u8>,
    #[prost(enumeration = "ApplyMode", tag = "4")]
    pub mode: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct AppliedConfiguration {
    #[prost(enumeration = "ApplyMode", tag = "3")]
    pub mode: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReadRequest {
    #[prost(string, tag = "1")]
    pub path: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServiceList {
    #[prost(message, repeated, tag = "2")]
    pub services: Vec<ServiceInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServiceInfo {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub state: String,
    #[prost(message, optional, tag = "3")]
    pub events: Option<ServiceEvents>,
    #[prost(message, optional, tag = "4")]
    pub health: Option<ServiceHealth>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServiceEvents {
    #[prost(message, repeated, tag = "1")]
    pub events: Vec<ServiceEvent>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServiceEvent {
    #[prost(string, tag = "1")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServiceHealth {
    #[prost(bool, tag = "1")]
    pub unknown: bool,
    #[prost(bool, tag = "2")]
    pub healthy: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct EtcdMemberListRequest {
    #[prost(bool, tag = "1")]
    pub query_local: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct EtcdMembers {
    #[prost(message, repeated, tag = "3")]
    pub members: Vec<EtcdMember>,
}

#[derive(Clone, PartialEq, Message)]
pub struct EtcdMember {
    #[prost(uint64, tag = "2")]
    pub id: u64,
    /// Empty until the member has started.
    #[prost(string, tag = "3")]
    pub hostname: String,
    #[prost(bool, tag = "6")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct EtcdRemoveMemberRequest {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResetRequest {
    /// Drains the node and leaves etcd first.
    #[prost(bool, tag = "1")]
    pub graceful: bool,
    #[prost(bool, tag = "2")]
    pub reboot: bool,
    /// None: the whole system disk.
    #[prost(message, repeated, tag = "3")]
    pub partitions: Vec<ResetPartition>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResetPartition {
    #[prost(string, tag = "1")]
    pub label: String,
    #[prost(bool, tag = "2")]
    pub wipe: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct UpgradeRequest {
    #[prost(string, tag = "1")]
    pub image: String,
    /// Without it, Talos 1.7 wipes the node's data, etcd's included.
    #[prost(bool, tag = "2")]
    pub preserve: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct BootstrapRequest {
    /// From the snapshot that was uploaded.
    #[prost(bool, tag = "1")]
    pub recover_etcd: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ServiceRestartRequest {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct LogsRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub id: String,
    /// As in [`ContainersRequest`].
    #[prost(bool, tag = "3")]
    pub cri: bool,
    /// Negative: all.
    #[prost(int32, tag = "5")]
    pub tail_lines: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mounts {
    #[prost(message, repeated, tag = "2")]
    pub stats: Vec<MountStat>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MountStat {
    /// The device, not the type.
    #[prost(string, tag = "1")]
    pub filesystem: String,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    #[prost(uint64, tag = "3")]
    pub available: u64,
    #[prost(string, tag = "4")]
    pub mounted_on: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainersRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    /// Asks the CRI, which knows pods, and not containerd. On the wire it is an enum of the two.
    #[prost(bool, tag = "2")]
    pub cri: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Containers {
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<ContainerInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerInfo {
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(uint32, tag = "4")]
    pub pid: u32,
    #[prost(string, tag = "5")]
    pub status: String,
    /// `NAMESPACE/NAME`.
    #[prost(string, tag = "6")]
    pub pod: String,
    #[prost(string, tag = "7")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceListRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub kind: String,
}

/// Also each message of a list.
#[derive(Clone, PartialEq, Message)]
pub struct ResourceResponse {
    #[prost(message, required, tag = "1")]
    pub resource: Resource,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(message, required, tag = "1")]
    pub metadata: ResourceMetadata,
    #[prost(message, required, tag = "2")]
    pub spec: ResourceSpec,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceMetadata {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub id: String,
    /// Counts from 1 after each boot.
    #[prost(string, tag = "4")]
    pub version: String,
    #[prost(string, tag = "6")]
    pub phase: String,
    #[prost(message, required, tag = "8")]
    pub updated: Timestamp,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceSpec {
    #[prost(string, tag = "2")]
    pub yaml: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}
