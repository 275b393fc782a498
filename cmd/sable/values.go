package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// value is a flag that parse reads into target. To the library zero means the
// default, so every parser refuses it rather than let "0" quietly mean "512m".
type value[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
}

func (v value[T]) Type() string   { return v.kind }
func (v value[T]) String() string { return "" }

func (v value[T]) Set(text string) (err error) {
	*v.target, err = v.parse(strings.TrimSpace(text))
	return err
}

func sizeValue(target *int64) value[int64] { return value[int64]{target, "size", parseSize} }
func countValue(target *int) value[int]    { return value[int]{target, "count", parseCount} }
func timeValue(target *time.Duration) value[time.Duration] {
	return value[time.Duration]{target, "time", parseTime}
}

func parseSize(text string) (int64, error) {
	size, err := units.RAMInBytes(text)
	if err != nil || size <= 0 {
		return 0, errors.New("not a size above zero; write one such as 512m, 2g or 64k")
	}
	return size, nil
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n <= 0 {
		return 0, errors.New("not a whole number above zero; write one such as 128")
	}
	return n, nil
}

func parseCPUs(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n <= 0 || math.IsNaN(n) {
		return 0, errors.New("not a number above zero; write one such as 2 or 0.5")
	}
	return n, nil
}

// parseTime takes a bare number as seconds.
func parseTime(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if _, bare := strconv.ParseFloat(text, 64); bare == nil {
		d, err = time.ParseDuration(text + "s")
	}
	if err != nil || d <= 0 {
		return 0, errors.New("not a time above zero; write one such as 30, 500ms or 5m")
	}
	return d, nil
}

// parseUlimit takes nofile=N, or nofile=N:N as docker run does.
func parseUlimit(text string) (int, error) {
	limits, ok := strings.CutPrefix(text, "nofile=")
	soft, hard, both := strings.Cut(limits, ":")
	if !ok || both && soft != hard {
		return 0, errors.New("only one limit on open files can be set; write nofile=N, and use --pids-limit for processes")
	}
	return parseCount(soft)
}
