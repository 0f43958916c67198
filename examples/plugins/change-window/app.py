"""A guard that lets machines be drained only on working days, while people are there to watch."""

import json
from datetime import UTC, datetime

from wit_world import exports
from wit_world.imports.common import Description
from wit_world.imports.guarding import Finding, Review, Severity

SCHEMA = {
    "type": "object",
    "required": ["zone"],
    "additionalProperties": False,
    "properties": {"zone": {"type": "string", "description": "Such as Europe/Berlin."}},
}


class Guard(exports.Guard):
    def describe(self) -> Description:
        summary = "Holds back drains outside office hours."
        return Description("office-hours", "0.1.0", summary, json.dumps(SCHEMA))

    def check(self, review: Review) -> list[Finding]:
        # The clock stands still in a plugin, so the time is an input.
        time, zone = json.loads(review.extra)["time"], json.loads(review.settings)["zone"]
        if zone not in time["offsets"]:
            return [Finding(Severity.DENY, review.cluster, f"{zone} is no time zone", None, None)]
        local = datetime.fromtimestamp(time["unix"] + time["offsets"][zone], UTC)
        if local.weekday() < 5 and 9 <= local.hour < 16:
            return []
        message = f"would be drained at {local.hour:02}:{local.minute:02} in {zone}"
        hint = "wait for Monday to Friday, 09:00 to 16:00"
        return [
            Finding(Severity.NEEDS_APPROVAL, machine.name, message, f"/pools/{machine.pool}", hint)
            for machine in review.machines
            if json.loads(machine.extra).get("drained")
        ]
