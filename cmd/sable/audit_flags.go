package main

import (
	"github.com/spf13/pflag"

	"github.com/sable/sable"
)

// auditFlags say what is recorded.
type auditFlags struct{}

func (f *auditFlags) register(*pflag.FlagSet) {}

// attach gives spec its recorder. Call done after the last sandbox is closed.
func (f *auditFlags) attach(*sable.Spec) (done func() error, err error) {
	return func() error { return nil }, nil
}
