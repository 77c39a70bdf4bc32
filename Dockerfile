FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# Cluster Autoscaler's chart and the kops addon start `./cluster-autoscaler`.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package concertina \
    && install -D target/release/concertina /out/usr/local/bin/concertina \
    && ln -s usr/local/bin/concertina /out/cluster-autoscaler

# glibc, libgcc and CA certificates; no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/ /
COPY LICENSE /usr/share/doc/concertina/LICENSE
WORKDIR /
USER 65532:65532
EXPOSE 8085
ENTRYPOINT ["/usr/local/bin/concertina"]
