"""A guard that refuses a cluster whose monthly cost is over budget."""

import json

from wit_world import exports
from wit_world.imports.common import Description
from wit_world.imports.guarding import Change, Finding, Review, Severity

GIB = 2**30
DEFAULTS = {"budget": 500, "per-core": 5, "per-gib-memory": 2, "per-gib-disk": 0.1}


class Guard(exports.Guard):
    def describe(self) -> Description:
        properties = {
            key: {"type": "number", "minimum": 0, "default": value}
            for key, value in DEFAULTS.items()
        }
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return Description("cost", "0.1.0", "Keeps the monthly cost in budget.", json.dumps(schema))

    def check(self, review: Review) -> list[Finding]:
        prices = DEFAULTS | json.loads(review.settings)
        cost = sum(
            machine.cores * prices["per-core"]
            + machine.memory / GIB * prices["per-gib-memory"]
            + machine.disk / GIB * prices["per-gib-disk"]
            for machine in review.machines
            if machine.change != Change.DELETE and not machine.surge
        )
        budget = prices["budget"]
        message = f"costs {cost:.2f} a month, and the budget is {budget:.2f}"
        if cost > budget:
            hint = "ask for fewer or smaller machines"
            return [Finding(Severity.DENY, review.cluster, message, "/pools", hint)]
        if cost > 0.8 * budget:
            return [Finding(Severity.WARN, review.cluster, message, None, None)]
        return []
