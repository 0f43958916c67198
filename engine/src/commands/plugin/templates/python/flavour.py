"""The outline of a flavour: one control plane, on an image that already has k3s."""

from wit_world import exports
from wit_world.imports import bootstrap as b
from wit_world.imports import steps as s
from wit_world.imports.common import Description

ROLES = ["control-plane", "worker"]
TOKEN_FILE = "/etc/rancher/k3s/token"


def step(title: str, action: s.Action, wait: bool = False) -> s.Step:
    retry = s.Retry_UntilDeadline() if wait else s.Retry_Never()
    return s.Step(title, s.Target.THIS_MACHINE, action, 300, retry, s.Recovery.RERUN)


def run(*argv: str) -> s.Action:
    return s.Action_Run(s.Command([s.Text([s.Part_Literal(word)]) for word in argv], None, None))


def unit(name: str, moment: s.Moment, *steps: s.Step) -> s.Unit:
    return s.Unit(name, moment, s.Mode_Once(), list(steps), [], [], [])


def start(*arguments: str) -> list[s.Step]:
    token = s.Text([s.Part_Reference(s.Reference(s.Source_Secret("token"), []))])
    k3s = run("systemd-run", "--unit=k3s", "k3s", *arguments, "--token-file", TOKEN_FILE)
    write = s.Action_WriteFile(s.File(TOKEN_FILE, 0o600, token))
    return [step("Write the token", write), step("Start k3s", k3s)]


class Flavour(exports.Flavour):
    def describe(self) -> Description:
        schema = '{"type": "object", "additionalProperties": false}'
        return Description("outline", "0.1.0", "The outline of a flavour.", schema)

    def for_cluster(self, cluster: b.Cluster, peers: list[b.Peer]) -> b.Blueprint:
        random = b.SecretSource_RandomText(b.RandomText("0123456789abcdef", [48]))
        return b.Blueprint(
            access=b.Access_Ssh(),
            datastore=b.Datastore.SINGLE,
            roles=[b.Role(name, [], False) for name in ROLES],
            secrets=[b.Secret("token", random, b.Lifetime.CLUSTER, ROLES)],
            ports=[],
            versions=[b.Version("kubernetes", cluster.version)],
            fixed=[],
            units=[],
            outputs=[],
            warnings=[],
            extra='{"endpoints": [], "operations": []}',
        )

    def for_machine(self, cluster: b.Cluster, machine: b.Machine, peers: list[b.Peer]) -> b.Recipe:
        if machine.role != "control-plane":
            server = f"https://{cluster.endpoint.host}:{cluster.endpoint.port}"
            join = unit("start", s.Moment.JOIN, *start("agent", "--server", server))
            return b.Recipe(None, [join], "{}")
        ready = run("k3s", "kubectl", "get", "--raw", "/readyz")
        kubeconfig = s.Action_CaptureFile(s.CaptureFile("/etc/rancher/k3s/k3s.yaml", "kubeconfig"))
        units = [
            unit("start", s.Moment.INITIALISE, *start("server"), step("Ask the API", ready, True)),
            unit("credentials", s.Moment.CREDENTIALS, step("Read the kubeconfig", kubeconfig)),
            unit("health", s.Moment.OBSERVE, step("Ask the API", ready)),
        ]
        return b.Recipe(None, units, "{}")
