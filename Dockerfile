# docs/install.md shows how to use it. The tests do not build it.
FROM rust:1.94-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/cli --root /out

FROM debian:bookworm-slim
# The CAs are for AWS KMS, OpenID Connect and stock brokers.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 sealmq \
    && useradd --uid 10001 --gid sealmq --home-dir /var/lib/sealmq --shell /usr/sbin/nologin sealmq \
    && install -d -o sealmq -g sealmq -m 700 /var/lib/sealmq
COPY --from=build /out/bin/sealmq /usr/bin/sealmq
USER 10001:10001
WORKDIR /var/lib/sealmq
VOLUME /var/lib/sealmq
EXPOSE 8883
ENTRYPOINT ["sealmq"]
CMD ["up", "--site", "/var/lib/sealmq/site"]
