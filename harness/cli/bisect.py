"""`archdiff bisect`."""

from __future__ import annotations

from argparse import Namespace

from archdiff.harness.checking.examination import Wishes
from archdiff.harness.cli.commands import feed_of
from archdiff.harness.config.options import DEFAULT_REPORT_DIR
from archdiff.harness.errors import HarnessError
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.running import bisect as bisecting
from archdiff.harness.running.plan import select
from archdiff.reports import bisection


def bisect(arguments: Namespace) -> int:
    folder = arguments.report_dir or DEFAULT_REPORT_DIR
    wishes = Wishes(feed_of(arguments), Bar(arguments.rtol, arguments.atol))
    model = bisecting.read_model(arguments.case, wishes)
    selection = select(Namespace(**vars(arguments), no_known=True), default_arch=bisecting.usual_arch(model))
    result = bisecting.bisect(model, selection, wishes, folder, arguments.all, confined=not arguments.arch)
    print("\n".join([*bisection.lines(result), f"Report: {folder / bisection.FILE}"]))
    return 0 if result.judged else HarnessError.exit_status
