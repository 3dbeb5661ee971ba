"""Finds regions and URIs that no cloud could accept, from their spelling alone."""

import re
from collections.abc import Iterator

from starlake_dagster.errors import Problem
from starlake_dagster.model.plan import Dag, Plan
from starlake_dagster.planning.options.parsing import option_problem

_GOOGLE_REGION = (r"[a-z]+-[a-z]+[0-9]+", "europe-west1")
_REGIONS = {
    "cloud_run_job_region": _GOOGLE_REGION,
    "dataproc_region": (rf"global|{_GOOGLE_REGION[0]}", _GOOGLE_REGION[1]),
    "aws_region": (r"[a-z]+(-[a-z]+)+-[0-9]+", "eu-west-3"),
}
_PLACE_OPTIONS = (
    *("incoming_path", "pending_path", "global_ack_file_path", "sample_data_path"),
    "pre_load_not_ready_sentinel_path",
)
_MEANS_A_BUCKET = re.compile(r"(?i)(gc?s|s3[an]?)(:|//)")
_BUCKET_URI = re.compile(r"(gs|s3a?)://[a-z0-9][a-z0-9._-]*[a-z0-9](/.*)?")
_URI_FIX = "Write it as gs://bucket/folder or s3://bucket/folder, with the bucket in lower case."


def malformed_addresses(plan: Plan) -> Iterator[Problem]:
    """Yield an error for each malformed region or bucket URI of the dag files and the domains."""
    project = plan.project
    for dag in {step.dag.name: step.dag for step in plan.steps.values() if step.dag.name}.values():
        for option, value, fix in _in_options(dag):
            if "${" not in value:  # Terraform may fill it in after an export.
                cause = f'dag.options.{option} has "{value}"'
                yield option_problem(project.dags[dag.name], option, cause, fix)
    for domain in project.domains:
        if _is_malformed(directory := domain.metadata.directory or ""):
            yield Problem(domain.file, f'metadata.directory is "{directory}"', _URI_FIX)


def _in_options(dag: Dag) -> Iterator[tuple[str, str, str]]:
    options = dag.options
    for name, (pattern, example) in _REGIONS.items():
        if not re.fullmatch(pattern, region := getattr(options, name)):
            yield name, region, f"Name a region, such as {example}."
    places = [(name, getattr(options, name) or "") for name in _PLACE_OPTIONS]
    places += (("sl_env_var", options.sl_env_var.get(n, "")) for n in ("SL_ROOT", "SL_DATASETS"))
    places += (("spark_jar_list", jar) for jar in options.spark_jar_list)
    yield from ((name, place, _URI_FIX) for name, place in places if _is_malformed(place))


def _is_malformed(place: str) -> bool:
    filled = place.replace("{domain}", "domain").replace("{date}", "date")
    return bool(_MEANS_A_BUCKET.match(filled)) and not _BUCKET_URI.fullmatch(filled)
