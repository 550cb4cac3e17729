# In a clone or the unpacked source archive:
#   docker build -f examples/Dockerfile -t countersign .
#   docker run --user "$(id -u)" --env-file worker.env -v "$PWD:/workspace" countersign worker
FROM golang:1.26-bookworm AS build
COPY . /source
RUN /source/.ci/release /release && install -D /release/countersign-*-linux-$(go env GOARCH) /image/countersign && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /image /
USER 65532
WORKDIR /workspace
ENTRYPOINT ["/countersign"]
