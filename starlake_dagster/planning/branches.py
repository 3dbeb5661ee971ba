"""What may not run in a data branch, because it would reach production."""

from dataclasses import replace

from starlake_dagster.errors import Problem
from starlake_dagster.model.branches import BRANCH_ENV_VARIABLE, BRANCH_VARIABLE, chosen_branch
from starlake_dagster.model.plan import Pipeline, Plan, Step

# The only warehouses on which the Starlake CLI heeds the variable.
_BRANCHED_BY_THE_CLI = ("snowflake", "bigquery")


def kept_from_production(plan: Plan) -> Plan:
    """Give a problem to each step and pipeline that would leave its data branch.

    Such a step fails with that message before any command runs, and such a pipeline gets no
    schedule or sensor.
    """
    branch = chosen_branch(plan.project.environ)
    problems = {key: _problem_of(plan, step, branch) for key, step in plan.steps.items()}
    steps = {
        key: replace(step, problems=(*step.problems, problem))
        if (problem := problems[key])
        else step
        for key, step in plan.steps.items()
    }

    def checked(pipeline: Pipeline) -> Pipeline:
        found = next(filter(None, (problems[key] for key in pipeline.steps)), None)
        if branch and pipeline.trigger == "files" and not found:
            cause = "a data branch does not watch for files, which are production's to take"
            found = Problem(pipeline.dag.file, cause, "Materialize its loads by hand.")
        return replace(pipeline, problems=(*pipeline.problems, found)) if found else pipeline

    return replace(plan, steps=steps, pipelines=tuple(map(checked, plan.pipelines)))


def _problem_of(plan: Plan, step: Step, branch: str | None) -> Problem | None:
    dag, environ = step.dag, plan.project.environ
    file = dag.file or plan.project.application_file
    own = dag.options.sl_env_var.get(BRANCH_VARIABLE)
    if branch and own is not None and own.lower() != branch:
        cause = f"its sl_env_var would take {step.name} out of the data branch {branch}"
        return Problem(file, cause, f"Remove {BRANCH_VARIABLE} from it.")
    if dag.capabilities.in_process or not (branch or own):
        return None
    if not branch and step.engine in _BRANCHED_BY_THE_CLI:
        return None
    cause = f"the {dag.runner} runner has no data branches, so {step.name} would change production"
    if branch and not environ.get(BRANCH_VARIABLE):
        fix = (
            f"In a branch deployment, set {BRANCH_ENV_VARIABLE} to an environment that has its "
            "own database and folders."
        )
    else:
        fix = "Use the built-in engine, with SL_DAGSTER_RUNNER=native."
    return Problem(file, cause, fix)
