# The gateway. From the repository's root:
#   docker build -f deploy/Dockerfile -t cordis-harness .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md requirements/pins.txt ./
COPY src src
RUN python -m venv /opt/cordis \
    && /opt/cordis/bin/pip install --no-cache-dir -c pins.txt '.[otlp,redis]'

FROM python:3.11-slim
COPY --from=build /opt/cordis /opt/cordis
ENV PATH=/opt/cordis/bin:$PATH CORDIS_CONFIG=/etc/cordis/harness.yaml
RUN install -d -o 10001 -g 10001 /var/lib/cordis
USER 10001:10001
# The configuration must set `server.host: 0.0.0.0`, and a `data_dir` in this volume.
VOLUME /var/lib/cordis
EXPOSE 8080
CMD ["cordis", "serve"]
