version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - unconvert
    - unparam
  exclusions:
    presets:
      - std-error-handling
  settings:
    gocritic:
      disable-all: true
      enabled-checks:
        - initClause # a call in an if header hides its effect
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
formatters:
  enable:
    - gofmt
