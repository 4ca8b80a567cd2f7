# mypy: disable-error-code="import-not-found"
"""A nightly sync as an Airflow 3 DAG. It needs apache-airflow-providers-apache-beam.

Set CVAT_ACCESS_TOKEN in the environment of Airflow's workers. Pipeline options are logged.
"""

from datetime import UTC, datetime, timedelta

from airflow.providers.apache.beam.operators.beam import BeamRunPythonPipelineOperator
from airflow.sdk import DAG

with DAG(
    dag_id="labelmill_sync",
    schedule="17 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
):
    BeamRunPythonPipelineOperator(
        task_id="sync",
        runner="DirectRunner",
        py_interpreter="/opt/labelmill/bin/python",
        py_file="/opt/labelmill/pipelines/sync.py",
        pipeline_options={
            "config": "/etc/labelmill/sync-cvat.yaml",
            "output": "/var/lib/labelmill/records",
            "max_errors": "2%",
            "json": True,
        },
        retries=3,
        retry_delay=timedelta(minutes=15),
    )
