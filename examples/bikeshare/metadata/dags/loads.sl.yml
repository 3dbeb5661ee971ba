version: 1
dag:
  comment: Loads the files of {{domain}} as they land
  template: load/dagster__scheduled_table__shell.py.j2
  filename: "load_{{domain}}.py"
  options:
    runner: native # Remove this line to call the Starlake CLI.
    pre_load_strategy: imported
    sample_data_path: "sample-data/{{domain}}"
