version: 1
dag:
  comment: Closes each day's totals
  template: transform/dagster__scheduled_task__shell.py.j2
  filename: nightly.py
  options:
    runner: native
    start_date: "2026-06-01"
    partitioned: "{{partitioned}}"
