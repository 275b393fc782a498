GO ?= go
# What `make test` and `make test-all` test, and more flags for `go test`. Slow packages go first, so that no core idles at the end.
PACKAGES ?= ./docker ./sdk/python ./native ./...
TESTFLAGS ?=
# A pattern for the benchmarks that `make bench` runs.
ONLY ?=
# A factor for their counts.
SCALE ?= 1

.PHONY: build docs test test-rest test-all test-compat test-hosts test-v2 test-k8s test-vm test-vm-nested compare-programs bench lint cross dist clean

# The guest must be static to run in any image, and is always built for Linux.
build:
	CGO_ENABLED=0 $(GO) build -ldflags=-s -o bin/ ./cmd/sable ./cmd/sable-full
	CGO_ENABLED=0 GOOS=linux $(GO) build -ldflags=-s -o bin/ ./cmd/sable-guest

# The pages of docs/reference that are made from the code. The same tests fail when a page is out of date.
docs:
	SABLE_TEST_WRITE_DOCS=1 CGO_ENABLED=0 $(GO) test -count=1 -vet=off -run TestTheManualShowsEvery ./internal/cli ./internal/config ./internal/server/httpapi

# Without cgo, the tests reuse what `make build` compiled. The race detector needs cgo. `make lint` runs vet.
SUMMARY = SABLE_GUEST='$(CURDIR)/bin/sable-guest' CGO_ENABLED=$(if $(filter -race,$(TESTFLAGS)),1,0) $(GO) run ./internal/testing/summary
GO_TEST = $(GO) test -json -count=1 -vet=off -timeout=20m $(TESTFLAGS)

# The quick tests: all but those that call testenv.Slow. Many of them wait, so two cores have room for four packages.
test: build
	$(SUMMARY) -rest bin/test-rest $(GO_TEST) -short -p=4 $(PACKAGES)

# The quick tests, and then those that they left out.
test-rest: test
	$(SUMMARY) $(GO_TEST) $$(cat bin/test-rest)

test-all: build
	$(SUMMARY) $(GO_TEST) $(PACKAGES)

# Today's programs against the last release: what it stored, its Go API and its /openapi.json. See CONTRIBUTING.md.
test-compat:
	release=$$(rigs/release) && SABLE_TEST_RELEASE=$$release $(MAKE) test-all PACKAGES=./internal/testing/compat

# Real Codex and Claude Code against a mock model, on native, gvisor and docker. It needs root; see rigs/README.md.
test-hosts:
	hosts=$$(rigs/hosts) && SABLE_TEST_HOSTS=$$hosts rigs/docker $(MAKE) test-all PACKAGES=./internal/testing/hosts

# The native suite on cgroup v2, in an emulated machine, as each kind of user, the systemd unit, and a review where names ignore case.
# It needs root; see rigs/README.md.
SITUATIONS ?= root session delegated bare
test-v2: build
	install -D -t bin/v2 bin/sable bin/sable-full bin/sable-guest packaging/systemd/*
	CGO_ENABLED=0 $(GO) test -c -o bin/v2/ ./native ./internal/host/review
	rigs/vm --share bin/v2 --timeout 3600 sh -efc 'for s in $(SITUATIONS); do echo "as $$s:"; \
		SABLE_GUEST=/share/sable-guest situation $$s env CI=$(CI) ./native.test $$0; \
		[ $$s != root ] || SABLE_GUEST=/share/sable-guest situation root ./review.test -test.v -test.run=IgnoreCase; \
		[ $$s != delegated ] || check-unit; done' '$(TESTFLAGS)'

# The kubernetes back end and the Helm chart, on a real cluster. It needs root; see rigs/README.md.
# Its tests mostly wait for the kubelet, so many run at once.
test-k8s: build
	CGO_ENABLED=0 $(GO) test -c -o bin/kubernetes.test ./kubernetes
	cd kubernetes && SABLE_GUEST='$(CURDIR)/bin/sable-guest' ../rigs/k8s ../bin/kubernetes.test -test.timeout=30m -test.parallel=10 $(TESTFLAGS)

# The suite on qemu, and on firecracker if that is on the PATH. See CONTRIBUTING.md.
KERNEL ?= $$(rigs/kernel)
ROOT ?= $$(rigs/image)
VM_PACKAGES = ./qemu $(if $(shell command -v firecracker),./firecracker)
test-vm:
	kernel="$(KERNEL)" && root="$(ROOT)" && SABLE_TEST_KERNEL=$$(realpath "$$kernel") SABLE_TEST_ROOT=$${root:+$$(realpath "$$root")} \
		$(MAKE) test-all PACKAGES='-p=1 -timeout=2h $(VM_PACKAGES)'

# The suite on the firecracker on the PATH, in an emulated machine, for a host whose own KVM does not work.
test-vm-nested: build
	CGO_ENABLED=0 $(GO) test -c -o bin/firecracker.test ./firecracker
	rigs/kvm bin/firecracker.test $(TESTFLAGS)

# How the machine's programs differ between the host and a sandbox. It needs root, and FLAGS go to `sable run`.
compare-programs: build
	rigs/programs bin/sable $(FLAGS)

bench: build
	CGO_ENABLED=0 $(GO) run ./bench -bin bin -only '$(ONLY)' -scale '$(SCALE)' $(if $(filter 1,$(SCALE)),-chart docs/reference/performance.svg)

# The linter's cache holds paths. If checkouts shared it, one would report the findings of another.
lint:
	GOLANGCI_LINT_CACHE='$(CURDIR)/bin/lint-cache' golangci-lint run ./...
	ruff check .
	ruff format --check .
	mypy
	mypy internal/protocol/interp/figures internal/protocol/interp/startup

# sable-full links all that sable does. The guest is really built, since only the linker checks that its stack suffices after a fork.
cross:
	CGO_ENABLED=0 $(GO) build -o bin/tools/ ./internal/testing/typecheck
	for target in darwin/arm64 windows/amd64 linux/arm64; do \
		CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} bin/tools/typecheck ./cmd/sable-full || exit; \
	done
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 $(GO) build -o /dev/null ./cmd/sable-guest

# Archives, wheels and checksums, in dist. TARGETS narrows it, as in TARGETS=linux/amd64.
dist:
	packaging/dist dist $(TARGETS)

clean:
	rm -rf bin dist
