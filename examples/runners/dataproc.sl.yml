version: 1
dag:
  comment: Runs transforms on one Dataproc cluster, which goes after 15 idle minutes
  template: transform/dagster__scheduled_task__dataproc.py.j2
  filename: transforms.py
  options:
    sl_env_var: '{"SL_ROOT": "gs://example-lake/project"}'
    dataproc_project_id: example-project
    dataproc_region: europe-west1
    dataproc_name: starlake
    dataproc_num_workers: 2
    dataproc_idle_delete_ttl: 900
    spark_jar_list: gs://example-lake/jars/starlake-core_2.13-1.8.1-assembly.jar
    dataproc_image_version: 3.0-debian12 # The default image runs Starlake 1.3.2 at most.
    spark_bucket: example-spark
    spark_executor_memory: 8g
