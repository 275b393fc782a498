package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/native"
)

// backendFlags choose a back end.
type backendFlags struct {
	name string
}

var backendNames = []string{"native", "gvisor"}

func (f *backendFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "backend", "auto", "the `wall`: auto, "+strings.Join(backendNames, ", "))
}

func (f *backendFlags) resolve() (sable.Backend, error) {
	switch f.name {
	case "auto":
		return sable.Auto(native.New(), gvisor.New()), nil
	case "native":
		return native.New(), nil
	case "gvisor":
		return gvisor.New(), nil
	}
	return sable.Backend{}, fmt.Errorf("%q is not a back end; use auto, %s", f.name, strings.Join(backendNames, ", "))
}
