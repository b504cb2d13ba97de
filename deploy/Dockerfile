# Build from the checkout's root: docker build -f deploy/Dockerfile -t eyestream:0.1.0 .
FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/eyestream && /opt/eyestream/bin/pip install --no-cache-dir "/source[parquet]"

FROM python:3.12-slim
COPY --from=build /opt/eyestream /opt/eyestream
ENV PATH=/opt/eyestream/bin:$PATH NUMBA_CACHE_DIR=/var/cache/eyestream
RUN useradd --uid 10001 --no-create-home eyestream \
    && install -d -o eyestream -g eyestream /data /var/cache/eyestream
USER 10001
WORKDIR /data
# Compiles the kernels for this CPU. On another kind, a worker compiles them again as it starts.
RUN --mount=source=examples/sample.mp4,target=/sample.mp4 eyestream track /sample.mp4 > /dev/null
ENTRYPOINT ["eyestream"]
CMD ["--help"]
