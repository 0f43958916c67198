"""An extension that puts a message of the day on every machine."""

import json

from wit_world import exports
from wit_world.imports import bootstrap as b
from wit_world.imports import steps as s
from wit_world.imports.common import Description

DEFAULT = "Managed by Poolwright"


class Extension(exports.Extension):
    def describe(self) -> Description:
        properties = {"message": {"type": "string", "default": DEFAULT}}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return Description("motd", "0.1.0", "Sets the message of the day.", json.dumps(schema))

    def amend_cluster(
        self, cluster: b.Cluster, peers: list[b.Peer], blueprint: b.Blueprint
    ) -> b.Blueprint:
        return blueprint

    def amend_machine(
        self, cluster: b.Cluster, machine: b.Machine, peers: list[b.Peer], recipe: b.Recipe
    ) -> b.Recipe:
        message = json.loads(cluster.settings).get("message", DEFAULT)
        content = s.Text([s.Part_Literal(f"{machine.name}: {message}\n")])
        write = s.Action_WriteFile(s.File("/etc/motd", 0o644, content))
        here, once = s.Target.THIS_MACHINE, s.Retry_Never()
        step = s.Step("Write /etc/motd", here, write, 60, once, s.Recovery.RERUN)
        # It converges, so it also reaches the machines that exist.
        mode = s.Mode_Converge(s.Impact.LIVE)
        recipe.units.append(s.Unit("motd", s.Moment.PREPARE, mode, [step], [], [], []))
        return recipe
