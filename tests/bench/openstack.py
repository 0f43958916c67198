"""The engine on a real OpenStack control plane, beside OpenTofu and beside a bare client.

Usage: openstack.py LAB, inside the network of the OpenStack lab that is up in the folder LAB.
`tofu` must be on the PATH, and find the provider of tests/lab/tofu-baseline.tf.
"""

import base64
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measure import CHECKOUT, DEADLINE, ENGINE, Sample, measure, median

MACHINES = 10
ROUNDS = 3
CLUSTER = """
name: bench
flavour: {use: kubeadm, version: v1.34.3}
admin-access: [198.51.100.0/24]
networks:
  lan: {cidr: 172.16.0.0/22, openstack: {network: private}}
defaults:
  image: {template: talos}
  openstack: {instance-type: d2-2, GROUP public: {network: Ext-Net, kind: ipv6}}
pools:
  control: {role: control-plane, size: 1, addresses: 172.16.1.11}
  workers: {size: WORKERS, addresses: 172.16.1.21-172.16.1.250}
"""


def counted(lab: Path, agent: str, run: Callable[[], Sample]) -> tuple[Sample, int]:
    """The median of three runs, and how many requests the APIs logged from `agent` for one."""

    def logged() -> int:
        ends = ("keystone", "nova-api", "neutron", "glance")
        logs = [path for end in ends for path in lab.glob(f"log/*{end}.log")]
        return sum(path.read_text(errors="replace").count(agent) for path in logs)

    before = logged()
    return median(run), (logged() - before) // 3


class BareClient:
    """The same ports and servers from ten threads, with no state, no checks and no spreading."""

    def __init__(self, lab: Path) -> None:
        password = (lab / "settings").read_text().split("PASSWORD=")[1].split()[0]
        keystone = (lab / "clouds.yaml").read_text().split("auth_url: ")[1].split()[0]
        domain = {"id": "default"}
        user = {"name": "demo", "password": password, "domain": domain}
        identity = {"methods": ["password"], "password": {"user": user}}
        scope = {"project": {"name": "demo", "domain": domain}}
        self.token = ""
        catalogue = self.call(
            "POST",
            f"{keystone}/auth/tokens",
            {"auth": {"identity": identity, "scope": scope}},
        )
        urls = {
            service["type"]: endpoint["url"]
            for service in catalogue["token"]["catalog"]
            for endpoint in service["endpoints"]
            if endpoint["region"] == "RegionOne"
        }
        self.nova, self.neutron, self.glance = (
            urls["compute"],
            f"{urls['network']}/v2.0",
            f"{urls['image']}/v2",
        )
        self.made: list[str] = []
        self.machines: list[tuple[str, list[str]]] = []

    def call(self, method: str, url: str, body: Any = None) -> Any:
        headers = {
            "X-Auth-Token": self.token,
            "Content-Type": "application/json",
            "OpenStack-API-Version": "compute 2.64",
        }
        request = urllib.request.Request(
            url, body and json.dumps(body).encode(), headers, method=method
        )
        with urllib.request.urlopen(request, timeout=120) as reply:
            self.token = reply.headers.get("X-Subject-Token", self.token)
            return json.loads(reply.read() or "null")

    def named(self, base: str, collection: str, name: str) -> Any:
        return next(
            item
            for item in self.call("GET", f"{base}/{collection}")[collection]
            if item["name"] == name
        )

    def wait(self, statuses: set[str]) -> None:
        for _ in range(DEADLINE):
            servers = self.call("GET", f"{self.nova}/servers/detail?tags=bare")["servers"]
            if {server["status"] for server in servers} == statuses:
                return
            time.sleep(1)
        raise SystemExit(f"the servers did not become {statuses}")

    def create(self, count: int) -> None:
        inside, outside = (
            self.named(self.neutron, "subnets", name) for name in ("private", "ext-v6")
        )
        flavor, image = (
            self.named(self.nova, "flavors", "d2-2"),
            self.named(self.glance, "images", "talos"),
        )
        spread = {"server_group": {"name": "bare", "policy": "soft-anti-affinity"}}
        group = self.call("POST", f"{self.nova}/os-server-groups", spread)["server_group"]["id"]
        firewalls = [
            self.call(
                "POST",
                f"{self.neutron}/security-groups",
                {"security_group": {"name": "bare"}},
            )["security_group"]["id"]
            for _ in range(2)
        ]
        self.made = [
            f"{self.nova}/os-server-groups/{group}",
            *(f"{self.neutron}/security-groups/{id}" for id in firewalls),
        ]

        def port(subnet: Any, fixed: dict[str, str], **more: Any) -> str:
            fields = {
                "network_id": subnet["network_id"],
                "fixed_ips": [{"subnet_id": subnet["id"], **fixed}],
            }
            body = {"port": {**fields, "security_groups": firewalls, **more}}
            return str(self.call("POST", f"{self.neutron}/ports", body)["port"]["id"])

        def machine(n: int) -> tuple[str, list[str]]:
            pairs = [{"ip_address": "10.244.0.0/16"}]
            ports = [
                port(
                    inside,
                    {"ip_address": f"172.16.2.{n + 1}"},
                    allowed_address_pairs=pairs,
                ),
                port(outside, {}),
            ]
            server = {
                "name": f"bare-{n}",
                "flavorRef": flavor["id"],
                "imageRef": image["id"],
                "networks": [{"port": id} for id in ports],
                "tags": ["bare"],
                "config_drive": True,
                "user_data": base64.b64encode(b"#cloud-config\n").decode(),
            }
            body = {"server": server, "os:scheduler_hints": {"group": group}}
            return self.call("POST", f"{self.nova}/servers", body)["server"]["id"], ports

        with ThreadPoolExecutor(10) as threads:
            self.machines = list(threads.map(machine, range(count)))
        self.wait({"ACTIVE"})

    def destroy(self) -> None:
        servers = [f"{self.nova}/servers/{id}" for id, _ in self.machines]
        ports = [f"{self.neutron}/ports/{id}" for _, ids in self.machines for id in ids]
        with ThreadPoolExecutor(10) as threads:
            list(
                threads.map(
                    lambda url: self.call("POST", f"{url}/action", {"os-stop": None}),
                    servers,
                )
            )
            self.wait({"SHUTOFF"})
            list(threads.map(lambda url: self.call("DELETE", url), servers))
            self.wait(set())
            for urls in (ports, self.made):
                list(threads.map(lambda url: self.call("DELETE", url), urls))


def timed(work: Callable[[], None]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def compare(lab: Path, folder: Path) -> None:
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)

    def engine(*argv: str) -> Sample:
        return measure(folder, ENGINE, *argv, "--skip-bootstrap")

    def tofu(*argv: str) -> Sample:
        return measure(folder, "tofu", *argv, f"-var=nodes={MACHINES}")

    def show_plan(who: str, agent: str, plan: Callable[[], Sample]) -> None:
        sample, requests = counted(lab, agent, plan)
        print(f"no-change plan, {who}: {sample}, {requests} requests", flush=True)

    def build(who: str, machines: int, group: str, plans: bool) -> None:
        text = CLUSTER.replace("WORKERS", str(machines - 1)).replace("GROUP", group)
        (folder / "cluster.yaml").write_text(text)
        seconds["create", who].append(engine("run", "cluster.yaml", "--yes").seconds)
        if plans:
            argv = ("plan", "cluster.yaml", "--detailed-exitcode")
            show_plan(who, '"poolwright/', lambda: engine(*argv))
        seconds["destroy", who].append(engine("destroy", "--yes").seconds)

    # This also warms the lab's caches and the engine's.
    build("engine with 3 machines", 3, "", plans=True)
    seconds.clear()
    shutil.copy(CHECKOUT / "tests/lab/tofu-baseline.tf", folder)
    tofu("init")
    bare = BareClient(lab)
    for turn in range(ROUNDS):
        build("engine", MACHINES, "", plans=turn == 0)
        build("engine with no server group", MACHINES, "server-group: none,", plans=False)
        seconds["create", "bare client"].append(timed(lambda: bare.create(MACHINES)))
        seconds["destroy", "bare client"].append(timed(bare.destroy))
        seconds["create", "OpenTofu"].append(tofu("apply", "-auto-approve").seconds)
        if turn == 0:
            show_plan("OpenTofu", "gophercloud/", lambda: tofu("plan", "-detailed-exitcode"))
        seconds["destroy", "OpenTofu"].append(tofu("destroy", "-auto-approve").seconds)

    for (verb, who), all_rounds in sorted(seconds.items()):
        middle = statistics.median(all_rounds)
        ratio = middle / statistics.median(seconds[verb, "bare client"])
        spread = f"{min(all_rounds):.1f} to {max(all_rounds):.1f}"
        print(f"{verb}, {who}: {middle:.1f} s ({spread}), {ratio:.2f} times the bare client")


def main() -> None:
    lab = Path(sys.argv[1]).resolve()
    os.environ.update(
        OS_CLIENT_CONFIG_FILE=str(lab / "clouds.yaml"), OS_CLOUD="lab", CHECKPOINT_DISABLE="1"
    )
    with tempfile.TemporaryDirectory() as name:
        compare(lab, Path(name))


if __name__ == "__main__":
    main()
