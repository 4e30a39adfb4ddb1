# Untested: it has not been built. From the repository's root: docker build -f deploy/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features kafka && strip target/release/spanway && mkdir /state

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/spanway /usr/local/bin/spanway
COPY --from=build --chown=nonroot /state /var/lib/spanway
ENV SPANWAY_GRPC=0.0.0.0:4317 SPANWAY_HTTP=0.0.0.0:4318 SPANWAY_ADMIN=0.0.0.0:4380 XDG_STATE_HOME=/var/lib
VOLUME /var/lib/spanway
EXPOSE 4317 4318 4380
ENTRYPOINT ["spanway"]
