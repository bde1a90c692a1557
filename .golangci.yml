version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, misspell, nilnesserr, nolintlint, revive, unconvert, unparam, usetesting]
  settings:
    # Imports run one way: cmd → recover → backup → etcdstore.
    depguard:
      rules:
        etcdstore:
          files: ["${base-path}/etcdstore/**", "${base-path}/internal/etcdstore/**"]
          deny:
            - { pkg: github.com/etcdrescue/etcdrescue/backup, desc: etcdstore is the lowest layer }
            - { pkg: github.com/etcdrescue/etcdrescue/internal/backup, desc: etcdstore is the lowest layer }
            - { pkg: github.com/etcdrescue/etcdrescue/recover, desc: etcdstore is the lowest layer }
            - { pkg: github.com/etcdrescue/etcdrescue/internal/recover, desc: etcdstore is the lowest layer }
        keys-and-bytes:
          files: ["${base-path}/etcdstore/*.go"]
          deny:
            - { pkg: k8s.io, desc: package etcdstore knows nothing of Kubernetes }
        backup:
          files: ["${base-path}/backup/**", "${base-path}/internal/backup/**"]
          deny:
            - { pkg: github.com/etcdrescue/etcdrescue/recover, desc: backup lies below recover }
            - { pkg: github.com/etcdrescue/etcdrescue/internal/recover, desc: backup lies below recover }
        libraries:
          files: ["!${base-path}/cmd/**"]
          deny:
            - { pkg: github.com/urfave/cli, desc: only cmd parses flags }
            - { pkg: github.com/olekukonko/tablewriter, desc: only cmd renders }
        writers:
          files: ["${base-path}/cmd/**", "${base-path}/recover/**", "${base-path}/internal/recover/**", "${base-path}/backup/**", "${base-path}/internal/backup/**"]
          deny:
            - { pkg: go.etcd.io/etcd/client, desc: "etcd is reached through etcdstore, whose writes are guarded" }
  exclusions:
    presets: [std-error-handling]
    rules:
      - { linters: [depguard], path: _test\.go, text: "go.etcd.io/etcd/client" }
      # An archive's readers are tested on what the real recorder wrote.
      - { linters: [depguard], path: _test\.go, text: "record/recordtest" }
      # The layout calls a package "recover".
      - { linters: [revive, gocritic], text: "(built-in|predeclared|package name).*recover" }

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/etcdrescue/etcdrescue]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
