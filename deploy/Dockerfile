# From the repository's root: docker build --file deploy/Dockerfile --tag evenkeel .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --release --locked --package evenkeel-cli && mkdir /state

# The C library and the root certificates, with no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/evenkeel /usr/local/bin/evenkeel
# The state file, which keeps the spend limits, goes in /var/lib/evenkeel.
COPY --from=build --chown=65532:65532 /state /var/lib/evenkeel
ENV XDG_STATE_HOME=/var/lib
VOLUME /var/lib/evenkeel
# A number, since Kubernetes cannot tell that a name is not root.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/evenkeel"]
CMD ["serve", "--config", "/etc/evenkeel/evenkeel.toml", "--listen", "0.0.0.0:8080", "--log-format", "json"]
