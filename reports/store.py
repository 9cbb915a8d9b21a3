"""A report folder on disk: results.json, or what a killed run left in its place."""

from __future__ import annotations

import json
from pathlib import Path

from archdiff.reports.codec import ReportError, check_version, from_json, parse, to_json, write_atomically
from archdiff.reports.combine import merge, preference
from archdiff.reports.folder import JOURNAL, PREVIOUS, RESULTS, claim
from archdiff.reports.journal import Journal, fingerprints, recover, superseded
from archdiff.reports.results import SCHEMA, Report, Summary

__all__ = ["Journal", "ReportError", "case_folders", "from_json", "load", "load_parts", "save", "to_json"]


def save(report: Report, folder: Path | str) -> Path:
    """Writes results.json, which from now on stands for the journal and the jobs that are in the folder."""
    folder = Path(folder)
    claim(folder)
    folder.mkdir(parents=True, exist_ok=True)
    document = {"schema": SCHEMA, **to_json(report)}
    if older := fingerprints(folder):
        document["supersedes"] = older
    write_atomically(folder / RESULTS, json.dumps(document) + "\n")
    (folder / PREVIOUS).unlink(missing_ok=True)
    return folder / RESULTS


def load(folder_or_file: Path | str) -> Report:
    parts = [report for _, report in load_parts(folder_or_file)]
    return parts[0] if len(parts) == 1 else merge(parts)


def load_parts(folder_or_file: Path | str) -> list[tuple[Path, Report]]:
    """Each report with the folder that holds its `findings/`. Only a killed run of several jobs has more than one."""
    path = Path(folder_or_file)
    try:
        if path.is_dir():
            return _folder(path)
        if path.name == JOURNAL:
            return [(path.parent, recover(path.parent)[0])]
        return [(path.parent, _results(path)[0])]
    except FileNotFoundError as error:
        raise ReportError(f"there is no report at {path}: {error.filename} is missing") from None
    except OSError as error:
        raise ReportError(f"cannot read {error.filename or path}: {error.strerror}") from None


def case_folders(parts: list[tuple[Path, Report]]) -> dict[str, Path]:
    """By finding id, the case folder of the sighting that a merge keeps, or of the next best that has one."""
    sightings = [(finding, folder) for folder, report in parts for finding in report.findings]
    found: dict[str, Path] = {}
    for finding, folder in sorted(sightings, key=lambda sighting: preference(sighting[0])):
        case = folder / "findings" / finding.id
        if case.is_dir():
            found.setdefault(finding.id, case)
    return found


def _folder(folder: Path) -> list[tuple[Path, Report]]:
    present = fingerprints(folder)
    covered: dict[str, str] = {}
    try:
        saved, covered = _results(folder / RESULTS)
    except (FileNotFoundError, ReportError):
        if not present and (folder / PREVIOUS).exists() and not (folder / RESULTS).exists():
            earlier = _results(folder / PREVIOUS)[0]  # the run that set it aside could write nothing
            return [(folder, Report(Summary(complete=False), remembered=[*earlier.findings, *earlier.remembered]))]
        if not present:
            raise
    else:
        if present.items() <= covered.items():
            return [(folder, saved)]
    newer = present.items() - covered.items()
    parts = []
    if any(name == JOURNAL for name, _ in newer):
        recovered, older = recover(folder)
        parts.append((folder, recovered))
        newer = {(name, digest) for name, digest in newer if older.get(name) != digest}
    for job in sorted({(folder / name).parent for name, _ in newer} - {folder}):
        parts += _folder(job)
    for _, report in parts:  # even if every job that is here finished, others may never have begun
        report.summary.complete = False
    return parts


def _results(path: Path) -> tuple[Report, dict[str, str]]:
    data = path.read_bytes()
    try:
        document = parse(data)
        check_version(document, "schema", SCHEMA)
        return from_json(Report, document), {name: str(digest) for name, digest in superseded(document).items()}
    except ReportError as error:
        raise ReportError(f"cannot read {path}: {error}") from None
