"""The host's side of devices: their spellings, which of them a guest has, and what a fall back to the CPU counts as."""

from __future__ import annotations

from dataclasses import replace
from difflib import get_close_matches

from archdiff.harness.errors import HarnessError, UsageError
from archdiff.harness.execution.messages import Outcome, Request, bounded_text
from archdiff.harness.execution.session import START_SECONDS, Session
from archdiff.harness.guest.adapter import CPU, Placement, Runtime, split_device


def spelled_for(runtime: type[Runtime], device: str) -> str:
    """The device with its options, under the runtime's own name for it; "" if no build of the runtime has it."""
    name = split_device(device)[0]
    if ":" in name or "=" in name or not name:
        raise UsageError(f"{device!r} is no device. Write it like dnnl, or with options like cuda:device_id=1.")
    if device.lower() == CPU:
        return CPU
    own = runtime.device_named(name)
    return own and own + device.removeprefix(name)


def listed(session: Session) -> list[str]:
    if not (session.hello and "devices" in session.features):
        return [CPU]
    outcome = session.call(Request("devices", "", {}, timeout=START_SECONDS))
    if outcome.status != "ok" or not isinstance(outcome.info, list):
        raise HarnessError(f"{session.name} cannot list its devices: {outcome.message or outcome.status}")
    return list(dict.fromkeys([CPU, *map(bounded_text, outcome.info)]))


def refuse_absent(device: str, runtime: type[Runtime], place: str, present: list[str]) -> None:
    name = split_device(device)[0]
    if name not in present:
        hint = "".join(f" Did you mean {each}?" for each in get_close_matches(name.lower(), present, 1))
        raise UsageError(f"{place} has no device {name!r}.{hint} It has: {', '.join(present)}.")
    if not spelled_for(runtime, device):
        raise UsageError(f"{runtime.name} takes no options for the device {name}. Leave them out.")


def unless_fallen_back(outcome: Outcome, device: str) -> Outcome:
    """What the CPU computed says nothing about the device. Nor does a worker that keeps silent on where it ran."""
    placement = outcome.placement or Placement(0, 0)
    if device == CPU or outcome.status != "ok" or placement.on_device:
        return outcome
    message = f"none of the model's nodes ran on the device {device}"
    return replace(outcome, status="unsupported", message=message, declined=True, placement=placement)
