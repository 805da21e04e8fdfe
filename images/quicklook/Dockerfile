# Build from the top of the repository: `make quicklook-images`.
ARG CLUSTER_IMAGE=linkwork-cluster

# Only the libraries: the pipeline file brings its own code.
FROM python:3.13-slim-bookworm AS programs
COPY images/quicklook/requirements.lock /quicklook/
RUN pip install --no-cache-dir --require-hashes -r /quicklook/requirements.lock
USER 1000

FROM debian:bookworm-slim AS leaflet
RUN apt-get update && apt-get install --yes --no-install-recommends libjs-leaflet \
    && cp -rL /usr/share/javascript/leaflet /leaflet \
    && cp /usr/share/doc/libjs-leaflet/copyright /leaflet/

FROM $CLUSTER_IMAGE AS viewer
COPY --from=programs /usr/local/lib/python3.13/site-packages /opt/quicklook
COPY --from=leaflet /leaflet /usr/share/javascript/leaflet
COPY examples/quicklook /quicklook
ENV PYTHONPATH=/opt/quicklook HOME=/tmp
