# docker build -t doppel .
# docker run --security-opt seccomp=packaging/seccomp.json doppel demo
# Docker's own seccomp profile blocks io_uring. docs/install.md has more.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release && strip --strip-debug target/release/doppel

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/doppel doppel \
    && install -d -o doppel -g doppel -m 700 /var/lib/doppel
COPY --from=build /source/target/release/doppel /usr/bin/doppel
COPY packaging/container.properties /etc/doppel/doppel.properties
USER 10001:10001
WORKDIR /var/lib/doppel
VOLUME /var/lib/doppel
EXPOSE 9092 9094
ENTRYPOINT ["doppel"]
CMD ["serve", "/etc/doppel/doppel.properties"]
