//! A bridge beside the control plane, with a veth to each node and a route to its pods.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::shell;
use crate::cluster::SERVICE_RANGE;

/// The bridge's address. The control plane and the emulated AWS listen here.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
/// The range that holds every node's pods.
pub const POD_RANGE: &str = "10.244.0.0/16";

/// The addresses of one node.
pub struct Subnet {
    number: u8,
    pub node: Ipv4Addr,
    pub pods: String,
}

/// Makes the bridge. Its route lets this side connect to Services, for kube-proxy to rewrite.
pub fn create_bridge() -> Result<()> {
    // With an address of its own, the bridge does not take another when a node joins.
    shell::script(&format!(
        "ip link set lo up
        ip link add nodes address 02:00:00:00:00:01 type bridge
        ip address add {GATEWAY}/24 dev nodes
        ip link set nodes up
        ip route add {SERVICE_RANGE} dev nodes
        echo 1 >/proc/sys/net/ipv4/ip_forward"
    ))
}

/// Drops what conntrack knows of this side's connections to a port. One that was never answered is
/// kept for two minutes, and would lead the next connection from its port to the same dead pod.
pub fn forget_connections(port: u16) -> Result<()> {
    // It fails if there is none.
    shell::script(&format!(
        "conntrack --delete --proto tcp --dport {port} || true"
    ))
}

impl Subnet {
    pub fn new(number: u8) -> Self {
        let [a, b, c, _] = GATEWAY.octets();
        Self {
            number,
            node: Ipv4Addr::new(a, b, c, 10 + number),
            pods: format!("10.244.{number}.0/24"),
        }
    }

    /// Cuts the node off, as when it loses power.
    pub fn disconnect(&self) -> Result<()> {
        shell::script(&format!("ip link set node{} down", self.number))
    }

    /// Joins the network namespace of process `pid` to the bridge.
    pub fn connect(&self, pid: u32) -> Result<()> {
        let Self { number, node, pods } = self;
        let inside = format!("nsenter --net --target {pid}");
        shell::script(&format!(
            "ip link add node{number} type veth peer name eth0 netns {pid}
            ip link set node{number} master nodes up
            ip route add {pods} via {node}
            {inside} ip link set lo up
            {inside} ip address add {node}/24 dev eth0
            {inside} ip link set eth0 up
            {inside} ip route add default via {GATEWAY}
            {inside} sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'"
        ))
    }
}
