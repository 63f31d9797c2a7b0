# The same image as `cargo xtask image` writes, for those who build with a container engine.
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN target="$(uname -m)-unknown-linux-gnu" \
    && RUSTFLAGS=-Ctarget-feature=+crt-static cargo build --locked --release --target "$target" \
    && cp "target/$target/release/nodedns" /nodedns

FROM scratch
COPY --from=build /nodedns /usr/bin/nodedns
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
ENV PATH=/usr/bin:/bin
ENTRYPOINT ["/usr/bin/nodedns"]
