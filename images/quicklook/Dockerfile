# Build from this directory: `make quicklook-images`.
ARG CLUSTER_IMAGE=linkwork-cluster:0.1.0

FROM python:3.13-slim-bookworm AS programs
COPY requirements.lock /quicklook/
RUN pip install --no-cache-dir --require-hashes -r /quicklook/requirements.lock
COPY pyramid.py generate.py merge.py /quicklook/
USER 1000

FROM debian:bookworm-slim AS leaflet
RUN apt-get update && apt-get install --yes --no-install-recommends libjs-leaflet \
    && cp -rL /usr/share/javascript/leaflet /leaflet \
    && cp /usr/share/doc/libjs-leaflet/copyright /leaflet/

FROM $CLUSTER_IMAGE AS viewer
COPY --from=leaflet /leaflet /viewer/leaflet
COPY viewer /viewer
