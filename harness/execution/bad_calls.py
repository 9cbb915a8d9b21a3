"""The verdict on a model that was called wrongly on purpose."""

from __future__ import annotations

from archdiff.harness.compare import Comparison
from archdiff.harness.execution.messages import Outcome


def of_bad_call(outcome: Outcome) -> Comparison | None:
    """None for a crash, a hang, or a call that never reached the runtime: those count as they always do."""
    if outcome.status == "ok":
        return Comparison("inconclusive", detail="it takes the wrong call, and no spec says what that should give")
    if outcome.status in ("error", "unsupported") and not outcome.declined:
        return Comparison("pass", detail=f"it refuses the wrong call: {outcome.message}")
    return None
