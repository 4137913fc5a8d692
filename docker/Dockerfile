# One image for every dentpipe service. Build it from the repository's root.

# pyjpegls has no wheel for Python 3.14, so this stage uses the image that has a C++ compiler.
FROM python:3.14-bookworm AS build

RUN --mount=type=bind,target=/source \
    python -m venv /opt/dentpipe \
    && /opt/dentpipe/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[workers]"

FROM python:3.14-slim-bookworm

RUN useradd --uid 1000 --create-home dentpipe \
    && install --directory --owner dentpipe --mode 700 /srv/home /srv/inbox /srv/mlflow /srv/dagster

COPY --from=build /opt/dentpipe /opt/dentpipe
COPY --chown=dentpipe docker/dagster.yaml docker/workspace.yaml /srv/dagster/

ENV PATH=/opt/dentpipe/bin:$PATH
USER 1000
WORKDIR /srv/dagster
CMD ["dentpipe", "--help"]
