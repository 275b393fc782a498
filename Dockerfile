# The image of `sable serve`, which is also the guest_image of its pods.
#
#   docker build -t REGISTRY/sable:TAG .

ARG BUILDER=golang:1.26
FROM $BUILDER AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -ldflags=-s -o /image/usr/local/bin/ ./cmd/... \
	&& install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
	&& install -d -o 65532 -g 65532 /image/var/lib/sable \
	&& install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin SABLE_HOME=/var/lib/sable
USER 65532:65532
EXPOSE 7411
ENTRYPOINT ["sable"]
CMD ["serve", "--listen", ":7411"]
