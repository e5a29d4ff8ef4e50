# From the repository's root:
#   docker build -f examples/deploy/kubernetes/Dockerfile -t ha-postgres .
ARG POSTGRES=15

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p ha-postgres --no-default-features --features kubernetes

FROM postgres:${POSTGRES}-bookworm
COPY --from=build /src/target/release/ha-postgres /usr/local/bin/
USER 999:999
EXPOSE 5432 8008
# The base image asks for SIGINT, which is meant for a bare PostgreSQL.
STOPSIGNAL SIGTERM
# The agent is PID 1.
ENTRYPOINT ["ha-postgres"]
CMD ["/etc/ha-postgres/patroni.yml"]
