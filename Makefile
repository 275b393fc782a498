GO ?= go

.PHONY: build test bench lint clean

# The guest must be static to run in any image, and is always built for Linux.
build:
	CGO_ENABLED=0 $(GO) build -trimpath -ldflags=-s -o bin/ ./cmd/sable
	CGO_ENABLED=0 GOOS=linux $(GO) build -trimpath -ldflags=-s -o bin/ ./cmd/sable-guest
