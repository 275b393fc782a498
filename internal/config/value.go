package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config/quantity"
)

// Kind is a type of value, as the help names it.
type Kind string

// The kinds.
const (
	KindBool     Kind = "bool"
	KindText     Kind = "string"
	KindPath     Kind = "path"    // on the host
	KindProgram  Kind = "program" // a path, or a bare name for the PATH
	KindMount    Kind = "mount"
	KindVariable Kind = "variable"
	KindSize     Kind = "size"
	KindTime     Kind = "time"
	KindCount    Kind = "count"
	KindNumber   Kind = "number"
	KindUlimit   Kind = "nofile=N"
)

// Value reads text into a field. It is a pflag.Value.
type Value struct {
	kind  Kind
	list  bool
	field reflect.Value
	set   func(text string) error
}

// ErrEmpty refuses an empty value, since an unset shell variable must not quietly turn into the default.
var ErrEmpty = errors.New("it is empty; give it a value, or leave it out")

func one[T any](field *T, kind Kind, parse func(string) (T, error)) Value {
	return Value{kind: kind, field: reflect.ValueOf(field).Elem(), set: func(text string) (err error) {
		if text == "" {
			return ErrEmpty
		}
		*field, err = parse(text)
		return err
	}}
}

func many[T any](field *[]T, kind Kind, parse func(string) (T, error)) Value {
	return Value{kind: kind, list: true, field: reflect.ValueOf(field).Elem(), set: func(text string) error {
		item, err := parse(text)
		*field = append(*field, item)
		return err
	}}
}

func variables(field *map[string]string) Value {
	return Value{kind: KindVariable, list: true, field: reflect.ValueOf(field).Elem(), set: func(text string) error {
		name, value, ok := strings.Cut(text, "=")
		if !ok {
			value, ok = os.LookupEnv(name)
		}
		if !ok {
			return errors.New("it has no value, and is not set in this shell; write KEY=VALUE")
		}
		*field = MergeEnv(*field, map[string]string{name: value})
		return nil
	}}
}

func onOff(field *bool) Value {
	return one(field, KindBool, func(text string) (bool, error) {
		on, err := strconv.ParseBool(text)
		if err != nil {
			return false, errors.New("not a boolean; write true or false")
		}
		return on, nil
	})
}

func asIs(text string) (string, error) { return text, nil }

// Parsed is a value that parse reads, without the spaces around it.
func Parsed[T any](field *T, kind Kind, parse func(string) (T, error)) Value {
	v := one(field, kind, parse)
	set := v.set
	v.set = func(text string) error { return set(strings.TrimSpace(text)) }
	return v
}

// Text is a word that may not be empty.
func Text(field *string, kind Kind) Value { return Parsed(field, kind, asIs) }

// Path is a text that may not be empty, and that keeps its spaces.
func Path(field *string) Value { return one(field, KindText, asIs) }

// Size is a number of bytes, such as 512m.
func Size(field *int64) Value { return Parsed(field, KindSize, quantity.Size) }

// Count is a whole number above zero.
func Count(field *int) Value { return Parsed(field, KindCount, quantity.Count) }

// Time is a duration, or a number of seconds.
func Time(field *time.Duration) Value { return Parsed(field, KindTime, quantity.Time) }

// Timeout is a Time, or "unlimited".
func Timeout(field *time.Duration) Value { return Parsed(field, KindTime, quantity.Timeout) }

// Set takes the value, or one more item of a list.
func (v Value) Set(text string) error { return v.set(text) }

// IsSet reports whether the field has more than its zero value.
func (v Value) IsSet() bool { return !v.field.IsZero() }

// Clear gives the field its zero value.
func (v Value) Clear() { v.field.SetZero() }

// Type names the value in the help. By "Array", the shell's completion knows a flag that can be repeated.
func (v Value) Type() string {
	if v.list {
		return "stringArray"
	}
	return string(v.kind)
}

// String is the inverse of Set for a single value, and empty for none.
func (v Value) String() string {
	switch {
	case !v.IsSet():
		return ""
	case v.kind == KindSize:
		return quantity.FormatSize(v.field.Int())
	case v.kind == KindTime:
		return quantity.FormatTime(time.Duration(v.field.Int()))
	case v.kind == KindUlimit:
		return fmt.Sprint("nofile=", v.field)
	}
	return fmt.Sprint(v.field)
}

// number is a limit's amount.
func (v Value) number() float64 { return v.field.Convert(reflect.TypeFor[float64]()).Float() }

// add replaces a list or the variables with a copy that also has more.
func (v Value) add(more reflect.Value) {
	if env, ok := v.field.Interface().(map[string]string); ok {
		v.field.Set(reflect.ValueOf(MergeEnv(env, more.Interface().(map[string]string))))
		return
	}
	length := v.field.Len()
	v.field.Set(reflect.AppendSlice(v.field.Slice3(0, length, length), more))
}

// MergeEnv returns a copy of base, with the variables of over added or replaced.
func MergeEnv(base, over map[string]string) map[string]string {
	env := map[string]string{}
	maps.Copy(env, base)
	maps.Copy(env, over)
	return env
}

// fromJSON checks the type of a JSON value, and returns the texts to Set.
func (v Value) fromJSON(data json.RawMessage) ([]string, error) {
	var on bool
	var single api.Quantity
	var items []string
	switch {
	case v.kind == KindBool && json.Unmarshal(data, &on) == nil:
		return []string{strconv.FormatBool(on)}, nil
	case json.Unmarshal(data, &single) == nil:
		return []string{string(single)}, nil
	case !v.list:
		return nil, fmt.Errorf("one value belongs here; give a %s", v.kind)
	case json.Unmarshal(data, &items) != nil:
		return nil, errors.New("a list belongs here; give a string or a list of strings")
	}
	return items, nil
}
