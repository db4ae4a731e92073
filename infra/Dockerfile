# From the repository's root: docker build --file infra/Dockerfile --tag filetide .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin filetide

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/filetide --shell /usr/sbin/nologin filetide \
    && install --directory --owner filetide --group filetide --mode 700 /var/lib/filetide
COPY --from=build /src/target/release/filetide /usr/local/bin/filetide

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/filetide
VOLUME /var/lib/filetide
EXPOSE 7480
# tini reaps the processes that jobs leave behind.
ENTRYPOINT ["tini", "--", "filetide"]
CMD ["serve", "--config", "/etc/filetide/filetide.toml", "--data-dir", "/var/lib/filetide/data", "--listen", "0.0.0.0:7480"]
