# Everything runs on the tools that internal/tools/scripts/setup.sh puts in .tools/, and on loopback.
TOOLS := $(CURDIR)/.tools
OLD_CORE := 2.17.6
MORE_CORES := 2.15.2 2.16.3 2.19.3 2.22.0b2

with = env PATH="$(if $1,$(TOOLS)/core-$1/bin:)$(TOOLS)/env/bin:$$PATH:/usr/sbin" KUBEBUILDER_ASSETS="$(TOOLS)/env/bin"
# Each package starts a control plane, so few run at a time. The compiler and the servers are faster if they collect
# garbage less often, and vet is left to the lint.
GO_TEST := GOGC=400 go test -race -vet=off -count=1 -p 3 -timeout 60m
# The slowest start first, so that none is left to run alone at the end.
ALL := ./runner/ansible ./reconciler ./internal/testing/faults ./...
# The packages whose tests run Ansible. No engine or release changes what the others do.
WITH_ANSIBLE := ./runner/ansible/... ./internal/testing/... ./examples/... ./reconciler/gateway \
	./reconciler/reconcilertest/verify ./reconciler/watches/...

.PHONY: help setup demo playground test test-matrix soak fuzz bench bench-load cross lint api-record

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

setup: ## install the tools into .tools/
	@internal/tools/scripts/setup.sh

demo: setup ## take the website example through create, edit and delete, on a throw-away cluster
	@echo "demo: compiling; the first time takes a few minutes"
	@$(call with) go run ./internal/tools/demo

playground: setup ## leave that cluster and the operator running, until Ctrl-C
	@echo "demo: compiling; the first time takes a few minutes"
	@$(call with) go run ./internal/tools/demo -stay

test: ## all tests; then a subset on the older Ansible, and one on the process engine
	@internal/tools/scripts/setup.sh $(OLD_CORE)
	$(call with) PLAYLOOP_ENGINE=warm $(GO_TEST) $(ALL)
	$(call with,$(OLD_CORE)) PLAYLOOP_ENGINE=warm $(GO_TEST) ./runner/ansible -older-ansible
	$(call with) PLAYLOOP_ENGINE=process $(GO_TEST) ./runner/ansible -process-engine

test-matrix: ## all that runs Ansible on both engines and both sides of 2.19, and the runner's tests on other releases
	@internal/tools/scripts/setup.sh $(OLD_CORE) $(MORE_CORES)
	$(call with) PLAYLOOP_ENGINE=process $(GO_TEST) $(WITH_ANSIBLE)
	$(call with,$(OLD_CORE)) PLAYLOOP_ENGINE=warm $(GO_TEST) $(WITH_ANSIBLE)
	$(call with,$(OLD_CORE)) PLAYLOOP_ENGINE=process $(GO_TEST) ./runner/ansible
	$(foreach core,$(MORE_CORES),$(call with,$(core)) PLAYLOOP_ENGINE=warm $(GO_TEST) ./runner/ansible &&) true

soak: setup ## kill the operator 200 times, and drive the model for long
	$(call with) go test -count=1 -timeout 60m -v ./internal/testing/faults -kills 200
	$(call with) go test -count=1 -timeout 60m ./reconciler -model-seeds 40 -leak-objects 1000
	$(call with) go test -count=1 -timeout 60m ./runner/ansible -run TestModelOfPreviewedRoles -preview-seeds 40

fuzz: ## fuzz the event parsers and the variable encoder
	for package in ./events ./runner/ansible; do for fuzzer in $$(go test $$package -list . | grep ^Fuzz); do \
		go test $$package -skip '^(Test|Example)' -fuzz "^$$fuzzer\$$" -fuzztime 30s || exit; done; done

bench: setup ## both engines beside a bare ansible-playbook, then the cliffs; docs/performance.md has the options
	$(if $(CASE),,$(call with,$(CORE)) go run ./internal/tools/bench engines $(OTHER))
	$(call with,$(CORE)) go run ./internal/tools/bench $(or $(filter patches earlier,$(CASE)),cliffs $(filter-out all,$(CASE)))

bench-load: setup ## 10,000 objects beside a hand-written reconciler, and the memory of watches
	$(call with) go run ./internal/tools/bench load

cross: ## build for macOS and for linux/arm64, without cgo
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build ./...

lint: setup ## lint the Go and the Python, and type-check the Python
	$(call with) GOGC=400 golangci-lint run
	$(call with) ruff check
	$(call with) ruff format --check
	$(call with) mypy
	go mod tidy -diff

api-record: ## record the Go API, after adding to it
	go test ./internal/testing/outside -short -record-api
