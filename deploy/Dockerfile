# Build from the repository's root: docker build -f deploy/Dockerfile -t streamer:0.1.0 .
FROM python:3.14-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY streamer streamer
RUN python -m venv /opt/streamer \
    && /opt/streamer/bin/pip install --no-cache-dir --constraint constraints.txt .
COPY deploy/entrypoint.sh /opt/streamer/bin/entrypoint.sh
# Numba's cache is valid only for sources at the same path, so the image keeps them in /opt/streamer.
RUN PATH=/opt/streamer/bin:$PATH NUMBA_CACHE_DIR=/opt/streamer/kernels /opt/streamer/bin/entrypoint.sh compile

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --no-create-home --home-dir /tmp --shell /usr/sbin/nologin streamer
COPY --from=build /opt/streamer /opt/streamer
# Only /tmp is written to, so the root file system can be read-only.
ENV PATH=/opt/streamer/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
EXPOSE 8080
ENTRYPOINT ["entrypoint.sh"]
CMD ["worker"]
