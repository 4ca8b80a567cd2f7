# Build from the project's root: docs/runners.md has the commands.
# Beam's version must be the one in constraints/labelmill.txt, and Python's that of the launcher.
ARG PYTHON=3.11

FROM apache/beam_python${PYTHON}_sdk:2.78.0 AS worker
WORKDIR /opt/labelmill
COPY pyproject.toml README.md LICENSE constraints/labelmill.txt ./
COPY src src
RUN pip install --no-cache-dir --compile -c labelmill.txt '.[dataflow,s3]'

FROM worker AS launcher
COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY pipelines/dataflow/launcher.py launcher.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/labelmill/launcher.py
ENTRYPOINT ["/opt/google/dataflow/python_template_launcher"]
