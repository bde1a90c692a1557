.PHONY: build demo test test-long race e2e e2e-etcd e2e-kubernetes kine soak soak-servers soak-etcd soak-simulation soak-kubernetes fuzz bench lint deadcode docs dist dist-test

build:
	go build -o bin/etcdrescue ./cmd/etcdrescue

demo: build
	e2e/demo bin/etcdrescue

# The fault, model and replay suites take most of the time, so `test` leaves them to `test-long`. CI runs both.
LONG = TestEveryFault|TestRandomOperationsAndUndos|TestReplayEqualsRealEtcd

test:
	go test -timeout 60m -skip '^($(LONG))$$' ./...

test-long:
	go test -timeout 60m -run '^($(LONG))$$' $$(grep -rlE --include='*_test.go' '^func ($(LONG))\(' . | xargs -n 1 dirname | sort -u)

race:
	go test -race -timeout 60m ./recover ./recover/cluster ./backup/... ./etcdstore ./internal/etcdstore/atrest

# Only the last part starts control planes, and the last two mostly wait, so `make -j3 soak` runs them side by side.
soak: soak-etcd soak-simulation soak-kubernetes

soak-servers:
	e2e/install-tools 1.34.3 1.20.3

soak-etcd: soak-servers
	go test -count 1 -timeout 3h -v -run 'TestEveryFault|TestRandomOperations' ./recover -soak
	go test -count 1 -timeout 3h -run TestReplayEqualsRealEtcd ./internal/etcdstore/past -soak
	$(MAKE) kine ETCDRESCUE_E2E_SQL=postgres

soak-simulation: soak-servers
	go test -tags e2e -count 1 -timeout 3h -v -run 'TestSimulation$$' ./e2e/simulation -seeds 500
	go test -tags e2e -count 1 -timeout 3h -v -run TestSimulationOfRecorders ./e2e/simulation -seeds 100

soak-kubernetes: soak-servers
	$(MAKE) e2e E2E_FLAGS="-timeout 3h -v -run 'TestKilled|TestForecastMatches|TestRestoreNamespace'" E2E_PACKAGES="./e2e -soak"
	$(OLDEST) $(MAKE) e2e E2E_FLAGS="-timeout 3h -v -run TestForecastMatches" E2E_PACKAGES="./e2e -soak"
	$(OLDEST) $(MAKE) e2e E2E_FLAGS="-v -skip '$(ONCE)|TestRegenerate'" E2E_PACKAGES=./e2e
	$(MAKE) e2e ETCDRESCUE_E2E_SQL=postgres E2E_FLAGS="-v -run TestOnceOnKine" E2E_PACKAGES=./e2e

# The contract and the fault tests on a real kine.
kine:
	e2e/install-tools
	go test -tags e2e -count 1 -timeout 60m -v -run TestOnKine ./etcdstore ./recover

# One control plane at a time. See docs/development.md for the versions.
E2E_PACKAGES = ./e2e/...
e2e:
	e2e/install-tools
	go test -tags e2e -p 1 -count 1 -timeout 60m $(E2E_FLAGS) $(E2E_PACKAGES)

# The newest and the oldest versions that are supported. ONCE tests choose their own versions, or no version bears on them.
NEWEST = ETCDRESCUE_E2E_K8S=1.34.3 ETCDRESCUE_E2E_ETCD=3.7
OLDEST = ETCDRESCUE_E2E_K8S=1.20.3 ETCDRESCUE_E2E_ETCD=3.4
ONCE = TestOnce|TestKilledMidway|TestMembersFailMidway|TestRestoreWithJq|Nohup

# These start no control plane, so CI runs them beside those that do.
ETCD_ONLY = Member|TestEtcd|TestWithoutQuorum|StartsEtcd|Midway|TestRestoreWithJq|Nohup|NotCompacting|Kubeadm|Browser|TestSimulation|Buckets|WithoutAnAPIServer
e2e-etcd:
	$(NEWEST) $(MAKE) e2e E2E_FLAGS="-v -run '$(ETCD_ONLY)'"
	$(OLDEST) $(MAKE) e2e E2E_FLAGS="-v -run '$(ETCD_ONLY)' -skip '$(ONCE)'" E2E_PACKAGES=./e2e

# On the oldest version CI runs the tests in which versions differ most, and make soak runs all.
ON_OLDEST = Forecast|TestWhatControllers|TestForensics|TestOlderVersions|TestRestoreNamespace|TestUndelete|NoSpace
e2e-kubernetes:
	$(NEWEST) $(MAKE) e2e E2E_FLAGS="-v -skip '$(ETCD_ONLY)'"
	$(OLDEST) $(MAKE) e2e E2E_FLAGS="-v -run '$(ON_OLDEST)'" E2E_PACKAGES=./e2e

# Linux only. BENCH_FLAGS=-help lists the options; see docs/performance.md.
bench: build
	e2e/install-tools
	go run ./e2e/bench $(BENCH_FLAGS)

lint:
	go vet -tags e2e ./...
	golangci-lint run ./...

# Fails if any function is out of reach of every program and test. deadcode itself exits with 0 whatever it finds.
deadcode:
	@found=$$(go run golang.org/x/tools/cmd/deadcode@v0.52.0 -test -tags e2e ./...) && echo "$$found" && test -z "$$found"

# Runs one fuzz target at a time. FUZZ narrows them by name. Inputs are not minimised, as that would take most of the time.
# `go test -fuzz` would put coverage counters in all of Kubernetes too, and compare them after every input.
# So the test programs are built apart, with counters in this module alone.
FUZZTIME ?= 30s
FUZZ ?= Fuzz
FUZZ_FLAGS ?=
fuzz:
	@set -e; for package in $$(grep -rl --include='*_test.go' '^func Fuzz' . | sed 's|/[^/]*$$||' | sort -u); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' $$package/*_test.go | grep -E '$(FUZZ)'); do \
			echo "$$target in $$package"; \
			program="$(CURDIR)/bin/fuzz/$$package.test"; \
			go test -c -gcflags="$$(go list -m)/...=-d=libfuzzer" -o "$$program" $$package; \
			(cd $$package; "$$program" -test.run '^$$' -test.fuzz "^$$target\$$" -test.fuzztime $(FUZZTIME) \
				-test.fuzzminimizetime 0s -test.fuzzcachedir "$$(go env GOCACHE)/fuzz/etcdrescue" $(FUZZ_FLAGS)); \
		done; \
	done

# See docs/install.md.
dist:
	cmd/etcdrescue/packaging/dist

dist-test:
	cmd/etcdrescue/packaging/try

docs:
	go test ./recover/diagnose ./cmd/etcdrescue/internal/command -run TestReferenceIsCurrent -update
