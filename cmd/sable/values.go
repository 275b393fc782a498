package main

import (
	"strings"
	"time"

	"github.com/sable/sable/internal/amount"
)

// value is a flag that parse reads into target.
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

var (
	parseSize    = amount.Size
	parseCount   = amount.Count
	parseCPUs    = amount.Number
	parseTime    = amount.Time
	parseUlimit  = amount.Ulimit
	parseTraffic = amount.Traffic
)
