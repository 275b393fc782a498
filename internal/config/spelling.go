package config

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// These functions are the front ends' errdefs.Spellings. They take the names from the Table.

// Flag spells an option for the command line.
func Flag(field string) string {
	option := optionAt(field)
	if field == "Env" || field == "Code.Source" { // known by their short flags
		return "-" + option.Short
	}
	return "--" + option.Name + option.suffix()
}

// Key spells an option for a config, and for HTTP and MCP, whose request fields have the names of a template's keys.
func Key(field string) string { return "`" + KeyName(field) + "`" + optionAt(field).suffix() }

// KeyName is Key for programs.
func KeyName(field string) string { return cmp.Or(optionAt(field).Key, optionAt(field).Keyword()) }

// Keyword spells an option for the Python SDK.
func Keyword(field string) string {
	return "`" + optionAt(field).Keyword() + "`" + optionAt(field).suffix()
}

// suffix names the one resource limit that ulimit sets.
func (option Option) suffix() string {
	if option.kind == KindUlimit {
		return " nofile"
	}
	return ""
}

// Placeholder names an option for a format of package errdefs. It is for those that are fields of Options itself.
func (option Option) Placeholder() errdefs.Text {
	return "{" + option.nameIn(option.owner) + "}"
}

// placeholder is Placeholder for one of l's own options.
func (l *Limits) placeholder(option Option) errdefs.Text { return "{Limits." + option.nameIn(l) + "}" }

// nameIn returns the name of the option's field in the struct that parent points to.
func (option Option) nameIn(parent any) errdefs.Text {
	value := reflect.ValueOf(parent).Elem()
	fields := reflect.VisibleFields(value.Type())
	i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return !f.Anonymous && option.boundTo(value.FieldByIndex(f.Index)) })
	return errdefs.Text(fields[i].Name)
}

func (option Option) boundTo(field reflect.Value) bool {
	return field.IsValid() && option.field.Addr().UnsafePointer() == field.Addr().UnsafePointer()
}

// callOptions belong to a call and not to a sandbox, so the Table lacks them.
var callOptions = map[string]Option{"Options.Collect": {Name: "collect"}, "Code.Source": {Name: "code", Short: "c"}}

// optionAt returns the option that is bound to a field of Options or of its Spec.
func optionAt(field string) Option {
	o := new(Options)
	for _, value := range []reflect.Value{reflect.ValueOf(o).Elem(), reflect.ValueOf(&o.Spec).Elem()} {
		for name := range strings.SplitSeq(field, ".") {
			if value.Kind() == reflect.Struct {
				value = value.FieldByName(name)
			}
		}
		for _, option := range o.Table() {
			if option.boundTo(value) {
				return option
			}
		}
	}
	return callOptions[field]
}
