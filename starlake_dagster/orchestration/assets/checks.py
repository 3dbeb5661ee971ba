"""Expectations as Dagster's asset checks."""

from collections.abc import Mapping, Sequence

import dagster as dg

from starlake_dagster.model.command import RunResult
from starlake_dagster.model.plan import LoadStep, Step
from starlake_dagster.model.secrets import Secrets
from starlake_dagster.model.writing import Expectation
from starlake_dagster.orchestration import tags
from starlake_dagster.planning.outcomes.blocking_checks import checks_of
from starlake_dagster.planning.outcomes.step_traits import may_read_interval, replaces_rows

# Only an asset whose metadata has an error has this check, which then shows on the graph.
METADATA_CHECK = "metadata_is_valid"
LOAD_CHECK, LATE_ROWS_CHECK = "all_rows_are_loaded", "late_rows_are_taken_in"
_COMPLETENESS = {
    LOAD_CHECK: "No failed file waits, and the latest load neither rejected nor ignored a row.",
    LATE_ROWS_CHECK: "No late row is missing from an interval that the table keeps as history.",
}
_FINDINGS_SHOWN = 20


def check_specs(step: Step, key: dg.AssetKey) -> dict[str, dg.AssetCheckSpec]:
    """Return the specs of a step's checks, by the names of their outputs."""
    if step.problems:
        description = "The asset cannot run until the errors in its files are corrected."
        spec = dg.AssetCheckSpec(METADATA_CHECK, asset=key, description=description)
        return {f"check_{METADATA_CHECK}": spec}
    specs = [
        dg.AssetCheckSpec(name, asset=key, description=f"`{e.expect}`", blocking=e.fail_on_error)
        for name, e in checks_of(step).items()
    ]
    if name := completeness_check(step):
        specs.append(dg.AssetCheckSpec(name, asset=key, description=_COMPLETENESS[name]))
    return {f"check_{spec.name}": spec for spec in specs}


def completeness_check(step: Step) -> str | None:
    """Return the name of the check that warns when a table lacks rows that it was sent."""
    if isinstance(step, LoadStep):
        return LOAD_CHECK
    is_incremental = may_read_interval(step) and not replaces_rows(step)
    return LATE_ROWS_CHECK if is_incremental and step.dag.capabilities.in_process else None


def completeness_result(
    step: Step, findings: Sequence[str], secrets: Secrets
) -> dg.AssetCheckResult:
    """Return the result of that check, which fails if there are any findings."""
    return dg.AssetCheckResult(
        check_name=completeness_check(step),
        passed=not findings,
        severity=dg.AssetCheckSeverity.WARN,
        description=secrets.mask("\n".join(findings[:_FINDINGS_SHOWN])) or None,
    )


def failed_metadata_check(step: Step) -> dg.AssetCheckResult:
    """Return the result that shows a step's problems on the graph."""
    description = "\n".join(map(str, step.problems))
    return dg.AssetCheckResult(check_name=METADATA_CHECK, passed=False, description=description)


def check_results(
    step: Step,
    checks: Mapping[str, Expectation],
    result: RunResult,
    secrets: Secrets,
    *,
    stop_the_run: bool = True,
) -> list[dg.AssetCheckResult]:
    """Return the results of these checks. One that the runner did not evaluate has failed.

    Dagster stops all that is downstream of a blocking check which fails as an error. Without
    `stop_the_run` it fails as a warning, and each downstream step decides for itself.
    """
    by_call, results = {each.expect: each for each in result.expectations}, []
    for name, expectation in checks.items():
        found = by_call.get(expectation.expect)
        metadata: dict[str, dg.MetadataValue[str]] = {
            "declared_in": dg.MetadataValue.text(step.files[-1])
        }
        if found and found.query:
            metadata["query"] = dg.MetadataValue.text(secrets.mask(found.query).strip())
        if found and found.refused_files:
            paths = secrets.mask("\n".join(found.refused_files))
            metadata[tags.REFUSED_FILES] = dg.MetadataValue.text(paths)
        if result.write_id:
            metadata[tags.WRITE_ID] = dg.MetadataValue.text(result.write_id)
        stops = expectation.fail_on_error and stop_the_run
        results.append(
            dg.AssetCheckResult(
                check_name=name,
                passed=bool(found and found.passed),
                severity=dg.AssetCheckSeverity.ERROR if stops else dg.AssetCheckSeverity.WARN,
                description=secrets.mask(found.detail) or None
                if found
                else "It was not evaluated.",
                metadata=metadata,
            )
        )
    # Early versions of Dagster end the step at the first blocking failure.
    return sorted(results, key=lambda each: not each.passed and each.severity.value == "ERROR")
