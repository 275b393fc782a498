package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

// leaves calls visit with each exported field beneath v that is not a struct.
func leaves(path string, v reflect.Value, visit func(string, reflect.Value)) {
	if v.Kind() != reflect.Struct {
		visit(path, v)
		return
	}
	for field, value := range v.Fields() {
		if field.IsExported() {
			leaves(path+"."+field.Name, value, visit)
		}
	}
}

func TestEveryFieldHasOneOption(t *testing.T) {
	notOptions := []string{
		".Cluster.", ".Spec.Limits.", // a template's own section, and the place to which FullSpec copies .Limits
		".Spec.Protect", ".Spec.Progress", ".Spec.Recorder", ".Spec.Tenant", ".Spec.TrackHome", ".Spec.Network.LookupSecret", ".Spec.Packages.Constraints",
		".Spec.Network.MaxHosts", // a template's allow_hosts, once a request has narrowed them
		".Spec.Build",            // which FullSpec makes of .Build
	}
	var o Options
	var body api.Limits
	bound := map[any]int{}
	for _, option := range o.Table() {
		bound[option.field.UnsafeAddr()]++
	}
	for _, option := range o.Limits.table(&body) {
		bound[reflect.ValueOf(option.body).Pointer()]++
		*option.body = "x"
		if text, _ := json.Marshal(body); !strings.Contains(string(text), `"`+option.Keyword()+`"`) {
			t.Errorf("%s is bound to another limit's field of a request", option.Name)
		}
	}
	check := func(path string, v reflect.Value) {
		exempt := slices.ContainsFunc(notOptions, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
		if n := bound[v.UnsafeAddr()]; n != 1 && !exempt {
			t.Errorf("%s has %d options in the table", path, n)
		}
	}
	leaves("", reflect.ValueOf(&o).Elem(), check)
	leaves("api.Limits", reflect.ValueOf(&body).Elem(), check)
}

// samples returns two values of the option, in the spelling of its flag.
func samples(option Option) [2]string {
	if pair, ok := map[string][2]string{
		"isolation": {"vm", "container"}, "add-host": {"a.test:10.0.0.1", "b.test:10.0.0.2"}, "secret": {"A@a.test", "B@a.test"},
	}[option.Name]; ok {
		return pair
	}
	return map[Kind][2]string{
		KindBool: {"true", "false"}, KindText: {"a.test", "b.test"}, KindPath: {"/a", "/b"}, KindProgram: {"/a", "b"},
		KindMount: {"/a:/a", "/b:/b:rw"}, KindVariable: {"A=1", "B=2"}, KindSize: {"64m", "1g"}, KindTime: {"1m", "2m"},
		KindCount: {"20", "30"}, KindNumber: {"0.5", "2"}, KindUlimit: {"nofile=20", "nofile=30"},
	}[option.kind]
}

func TestEveryOptionMeansTheSameInEachSpellingAndIsInherited(t *testing.T) {
	for i, option := range new(Options).Table() {
		t.Run(option.Name, func(t *testing.T) {
			flags := func(texts ...string) *Options {
				var o Options
				for _, text := range texts {
					if err := o.Table()[i].Set(text); err != nil {
						t.Fatal(err)
					}
				}
				return &o
			}
			same := func(what string, got, want *Options) {
				if got, want := got.Table()[i].field.Interface(), want.Table()[i].field.Interface(); !reflect.DeepEqual(got, want) {
					t.Errorf("%s: got %v, want %v", what, got, want)
				}
			}
			pair := samples(option)
			if !flags(pair[0]).Table()[i].IsSet() {
				t.Fatal("the flag sets nothing")
			}
			value := fmt.Sprintf("%q", pair[0])
			if option.kind == KindBool {
				value = pair[0]
			} else if option.list {
				value = "[" + value + "]"
			}
			var request Options
			if err := request.Decode(map[string]json.RawMessage{option.Keyword(): []byte(value)}); (err != nil) != option.ServerOnly {
				t.Errorf("a request: %v", err)
			} else if err == nil {
				same("a request", &request, flags(pair[0]))
			}
			if option.Key == "" {
				return
			}

			if option.kind == KindVariable {
				value = "{A: 1}"
			}
			for _, key := range slices.Backward(strings.Split("templates.default."+option.Key, ".")) {
				value += map[string]string{"secrets": ", allow_hosts: [a.test]", "user": ", writable_root: true"}[key]
				value = "{" + key + ": " + value + "}"
			}
			c, err := load(t, value)
			if err != nil {
				t.Fatal(err)
			}
			template, want := c.Templates[Default], flags(pair[1])
			if option.Adds {
				want = flags(pair[:]...)
			}
			same("a flag over the template", flags(pair[1]).Over(template), want)
			same("the template afterwards", flags().Over(template), flags(pair[0]))
		})
	}
}

func TestASecretGoesWithTheHostThatAFlagTookAway(t *testing.T) {
	c, err := load(t, "templates: {default: {allow_hosts: [a.test, b.test], secrets: [A@a.test, B@b.test]}}")
	var flags Options
	if err := errors.Join(err, flags.Decode(map[string]json.RawMessage{"allow_host": []byte(`"b.test"`)})); err != nil {
		t.Fatal(err)
	}
	if got := flags.Over(c.Templates[Default]).Spec.Network.Secrets; !slices.Equal(got, []string{"B@b.test"}) {
		t.Errorf("got %q", got)
	}
}

func TestARequestsOptionsAreTyped(t *testing.T) {
	for text, want := range map[string]string{
		`{"no-hide": true}`: "underscores", `{"": 1}`: "no option", `{"no_hide": "yes"}`: "true or false", `{"image": ["a"]}`: "one value",
		`{"hide": {"a": 1}}`: "a list", `{"workspace": ""}`: "empty", `{"workspace": null}`: "empty", `{"max_traffic": 0}`: "above zero",
	} {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal([]byte(text), &fields); err != nil {
			t.Fatal(err)
		}
		if err := new(Options).Decode(fields); !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
