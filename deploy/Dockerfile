# From the repository's root: docker build --file deploy/Dockerfile --tag evenkeel .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package evenkeel-cli

# The C library and the root certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/evenkeel /usr/local/bin/evenkeel
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/evenkeel"]
CMD ["serve", "--config", "/etc/evenkeel/evenkeel.toml", "--listen", "0.0.0.0:8080", "--log-format", "json"]
