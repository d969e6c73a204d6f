# From the repository's root: docker build --file deploy/Dockerfile --tag etdrift .
FROM python:3.11-slim-bookworm

# git is for the commit of a suite's folder, which each run records. The others are for `runner: native` and `cpu:`.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git g++ g++-aarch64-linux-gnu qemu-user \
    && rm -rf /var/lib/apt/lists/* \
    && git config --system --add safe.directory /suites

COPY . /src
WORKDIR /src
RUN pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend cpu \
        --constraints constraints.txt '.[hub,dask]'

RUN useradd --create-home --uid 1000 etdrift \
    && install --directory --owner etdrift /store /home/etdrift/.cache
USER etdrift
WORKDIR /suites
ENV ETDRIFT_STORE=/store DO_NOT_TRACK=1
RUN etdrift runners install
CMD ["etdrift", "serve", "nightly"]
