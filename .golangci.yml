version: "2"
run:
  build-tags: [apps, kernels, man, platforms, released, vm]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nolintlint, unconvert]
  settings:
    staticcheck:
      dot-import-whitelist: [shmgc/tests/harness]
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
