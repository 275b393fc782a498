version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - nilerr
    - unconvert
    - unparam
  exclusions:
    presets:
      - std-error-handling
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
formatters:
  enable:
    - gofmt
