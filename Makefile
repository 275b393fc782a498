GO ?= go
# What `make test` tests, and more flags for `go test`. Slow packages go first, so that no core idles at the end.
PACKAGES ?= ./docker ./sdk/python ./native ./...
TESTFLAGS ?=
# A pattern for the benchmarks that `make bench` runs.
ONLY ?=
# A factor for their counts.
SCALE ?= 1

.PHONY: build test test-v2 test-k8s test-vm test-vm-nested bench lint cross dist clean

# The guest must be static to run in any image, and is always built for Linux.
build:
	CGO_ENABLED=0 $(GO) build -ldflags=-s -o bin/ ./cmd/sable
	CGO_ENABLED=0 GOOS=linux $(GO) build -ldflags=-s -o bin/ ./cmd/sable-guest

test: build
	SABLE_GUEST='$(CURDIR)/bin/sable-guest' $(GO) run ./internal/testneed/summary $(GO) test -json -count=1 -timeout=20m $(TESTFLAGS) $(PACKAGES)

# The native suite on cgroup v2, in an emulated machine, as each kind of user, the systemd unit, and a review where names ignore case.
# It needs root; see rigs/README.md.
SITUATIONS ?= root session delegated bare
test-v2: build
	install -D -t bin/v2 bin/sable bin/sable-guest packaging/systemd/*
	CGO_ENABLED=0 $(GO) test -c -o bin/v2/ ./native ./internal/review
	rigs/vm --share bin/v2 --timeout 3600 sh -efc 'for s in $(SITUATIONS); do echo "as $$s:"; \
		SABLE_GUEST=/share/sable-guest situation $$s env CI=$(CI) ./native.test $$0; \
		[ $$s != root ] || SABLE_GUEST=/share/sable-guest situation root ./review.test -test.v -test.run=IgnoreCase; \
		[ $$s != delegated ] || check-unit; done' '$(TESTFLAGS)'

# The kubernetes back end and the Helm chart, on a real cluster. It needs root; see rigs/README.md.
# Its tests mostly wait for the kubelet, so many run at once.
test-k8s: build
	CGO_ENABLED=0 $(GO) test -c -o bin/kubernetes.test ./kubernetes
	cd kubernetes && SABLE_GUEST='$(CURDIR)/bin/sable-guest' ../rigs/k8s ../bin/kubernetes.test -test.timeout=30m -test.parallel=10 $(TESTFLAGS)

# The suite on qemu, and on firecracker if that is on the PATH. See docs/vm.md.
KERNEL ?= $$(rigs/kernel)
ROOT ?= $$(rigs/image)
VM_PACKAGES = ./qemu $(if $(shell command -v firecracker),./firecracker)
test-vm:
	kernel="$(KERNEL)" && root="$(ROOT)" && SABLE_TEST_KERNEL=$$(realpath "$$kernel") SABLE_TEST_ROOT=$${root:+$$(realpath "$$root")} \
		$(MAKE) test PACKAGES='-p=1 -timeout=2h $(VM_PACKAGES)'

# The suite on the firecracker on the PATH, in an emulated machine, for a host whose own KVM does not work.
test-vm-nested: build
	CGO_ENABLED=0 $(GO) test -c -o bin/firecracker.test ./firecracker
	rigs/kvm bin/firecracker.test $(TESTFLAGS)

bench: build
	CGO_ENABLED=0 $(GO) run ./bench -bin bin -only '$(ONLY)' -scale '$(SCALE)' $(if $(filter 1,$(SCALE)),-chart docs/performance.svg)

lint:
	golangci-lint run ./...
	ruff check .
	ruff format --check .
	mypy

# These builds are thrown away, so they need only be quick. The guest must be optimised, for its stack after a fork.
UNOPTIMISED = -gcflags='all=-N -l -dwarf=false' -ldflags=-s
cross:
	for target in darwin/arm64 windows/amd64 linux/arm64; do \
		CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} $(GO) build $(UNOPTIMISED) -o /dev/null ./cmd/sable || exit; \
	done
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 $(GO) build -o /dev/null ./cmd/sable-guest

# Archives, wheels and checksums, in dist. TARGETS narrows it, as in TARGETS=linux/amd64.
dist:
	packaging/dist dist $(TARGETS)

clean:
	rm -rf bin dist
