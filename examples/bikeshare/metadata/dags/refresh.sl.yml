version: 1
dag:
  comment: Refreshes what is downstream of a load
  template: transform/dagster__scheduled_task__shell.py.j2
  filename: refresh.py
  options:
    runner: native
    dataset_triggering_strategy: any
    min_timedelta_between_runs: 0
