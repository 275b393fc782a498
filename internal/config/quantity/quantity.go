// Package quantity reads sizes, counts and times as flags, the config and requests
// all spell them. To the library zero means the default, so every parser refuses
// it rather than let "0" quietly mean "512m".
package quantity

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sable/sable/internal/base/errdefs"
)

// Size reads a number of bytes, such as 512m.
func Size(text string) (int64, error) {
	size, err := units.RAMInBytes(text)
	if err != nil || size <= 0 {
		return 0, errors.New("not a size above zero; write one such as 512m, 2g or 64k")
	}
	return size, nil
}

// Traffic is Size, or -1 for "unlimited".
func Traffic(text string) (int64, error) {
	if text == "unlimited" {
		return -1, nil
	}
	size, err := Size(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or unlimited", err)
	}
	return size, nil
}

// plain spells a number such as 2.5E+00 or 128.0, as JSON and YAML writers may, with no exponent and no needless fraction.
func plain(text string) string {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !strings.ContainsAny(text, ".eE") {
		return text
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}

// Count reads a whole number.
func Count(text string) (int, error) {
	n, err := strconv.Atoi(plain(text))
	if err != nil || n <= 0 {
		return 0, errors.New("not a whole number above zero; write one such as 128")
	}
	return n, nil
}

// Number reads a number that may have a fraction.
func Number(text string) (float64, error) {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n <= 0 || math.IsNaN(n) {
		return 0, errors.New("not a number above zero; write one such as 2 or 0.5")
	}
	return n, nil
}

// Time takes a bare number as seconds.
func Time(text string) (time.Duration, error) {
	d, err := time.ParseDuration(text)
	if _, bare := strconv.ParseFloat(text, 64); bare == nil {
		d, err = time.ParseDuration(plain(text) + "s")
	}
	if err != nil || d <= 0 {
		return 0, errors.New("not a time above zero; write one such as 30, 500ms or 5m")
	}
	return d, nil
}

// Timeout is Time, or the longest duration for "unlimited".
func Timeout(text string) (time.Duration, error) {
	if text == "unlimited" {
		return math.MaxInt64, nil
	}
	d, err := Time(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or unlimited", err)
	}
	return d, nil
}

// Age reads a time that may be in days, as 90d is. It needs a unit, since a bare 90 taken for seconds would empty a log.
func Age(text string) (time.Duration, bool) {
	if count, ok := strings.CutSuffix(text, "d"); ok {
		days, err := strconv.ParseUint(count, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age >= 0 && text != "0"
}

// Ulimit takes nofile=N, or nofile=N:N as docker run does.
func Ulimit(text string) (int, error) {
	limits, ok := strings.CutPrefix(text, "nofile=")
	soft, hard, both := strings.Cut(limits, ":")
	if !ok || both && soft != hard {
		return 0, errdefs.Invalidf("not a single limit on open files; write nofile=N, and use {Limits.Pids} for processes")
	}
	return Count(soft)
}

// FormatSize is the exact inverse of Size.
func FormatSize(size int64) string {
	suffixes := []string{"", "k", "m", "g", "t"}
	for ; size != 0 && size%1024 == 0 && len(suffixes) > 1; size /= 1024 {
		suffixes = suffixes[1:]
	}
	return strconv.FormatInt(size, 10) + suffixes[0]
}

// FormatTime is the exact inverse of Timeout.
func FormatTime(d time.Duration) string {
	if d == math.MaxInt64 {
		return "unlimited"
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
