version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [depguard, errorlint, gochecknoinits, misspell, nolintlint, revive, unconvert, usetesting]
  settings:
    usetesting:
      os-mkdir-temp: false
    depguard:
      # Imports point one way: reconciler -> children -> finalizer, gateway, status -> runner -> events, and back ends -> runner.
      rules:
        events:
          files: ["**/events/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/go-logr/logr, github.com/playloop-io/playloop/internal/text]
        runner:
          files: ["**/runner/**", "!$test"]
          deny:
            - pkg: github.com/playloop-io/playloop/reconciler
            - pkg: github.com/playloop-io/playloop/status
        no-back-ends:
          files: ["**/status/*.go", "**/reconciler/**", "!**/watches/**", "!$test"]
          deny:
            - pkg: github.com/playloop-io/playloop/runner/ansible
            - pkg: github.com/playloop-io/playloop/runner/command
        parts:
          files: ["**/status/*.go", "**/finalizer/*.go", "**/gateway/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/playloop-io/playloop/reconciler/internal]
          deny:
            - pkg: github.com/playloop-io/playloop/reconciler
        children:
          files: ["**/reconciler/children/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/playloop-io/playloop/reconciler/internal
            - github.com/playloop-io/playloop/reconciler/gateway
            - github.com/playloop-io/playloop/reconciler/finalizer
          deny:
            - pkg: github.com/playloop-io/playloop/reconciler
        exported-api-only:
          files: ["**/examples/**", "**/watches/*.go", "!$test"]
          deny:
            - pkg: github.com/playloop-io/playloop/internal
  exclusions:
    presets: [std-error-handling]
    rules:
      # The one init function. Its package says why.
      - {path: runner/internal/supervise/keeper.go, linters: [gochecknoinits]}
formatters:
  enable: [gofmt, goimports, golines]
  exclusions:
    paths: [_test\.go$]
  settings:
    golines:
      max-len: 120
      tab-len: 1
      reformat-tags: false
    goimports:
      local-prefixes: [github.com/playloop-io/playloop]
