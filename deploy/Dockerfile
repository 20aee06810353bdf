# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/clusterhub:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package clusterhub

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/clusterhub /clusterhub
USER 65532:65532
ENTRYPOINT ["/clusterhub"]
