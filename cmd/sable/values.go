package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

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

func sizeValue(target *int64) value[int64] { return value[int64]{target, "size", amount.Size} }
func countValue(target *int) value[int]    { return value[int]{target, "count", amount.Count} }
func timeValue(target *time.Duration) value[time.Duration] {
	return value[time.Duration]{target, "time", amount.Time}
}

// textValue is a flag that may not be empty: an unset shell variable must not quietly turn into the default.
func textValue[T ~string](target *T, kind string) value[T] {
	return value[T]{target, kind, func(text string) (T, error) {
		if text == "" {
			return "", errors.New("it is empty; give it a value, or leave it out")
		}
		return T(text), nil
	}}
}

// refuseEmpty is textValue's check for the flags whose text is kept untrimmed, where a command has them.
func refuseEmpty(flags *pflag.FlagSet) error {
	for _, name := range []string{"workspace", "python", "image", "isolation", "runtime", "kernel", "config", "template", "output"} {
		if text, err := flags.GetString(name); err == nil && text == "" && flags.Changed(name) {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	return nil
}
