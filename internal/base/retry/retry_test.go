package retry

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"
)

func TestTheLastErrorIsReturnedAsItWas(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, c := range map[string]struct {
		ctx   context.Context
		err   error
		tries int
	}{
		"the tries run out": {t.Context(), io.EOF, 3},
		"with a pause":      {t.Context(), After(0, io.EOF), 3},
		"stopped":           {t.Context(), Stop(io.EOF), 1},
		"the context ends":  {ended, io.EOF, 1},
	} {
		tries := 0
		err := Policy{First: time.Microsecond, Tries: 3}.Do(c.ctx, func() error {
			tries++
			return c.err
		})
		if !errors.Is(err, io.EOF) || err.Error() != "EOF" || tries != c.tries {
			t.Errorf("%s: got %v after %d tries", name, err, tries)
		}
	}
}

func TestWhileStopsAtAnotherError(t *testing.T) {
	errs := []error{io.EOF, io.EOF, io.ErrClosedPipe, nil}
	err := Policy{First: time.Microsecond}.While(t.Context(), func(err error) bool { return errors.Is(err, io.EOF) }, func() (err error) {
		err, errs = errs[0], errs[1:]
		return err
	})
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestPauses(t *testing.T) {
	for policy, want := range map[Policy][]time.Duration{{First: 2}: {2, 2, 2}, {First: 2, Longest: 5}: {2, 4, 5}} {
		pauses := policy.Pauses()
		if got := []time.Duration{pauses.NextBackOff(), pauses.NextBackOff(), pauses.NextBackOff()}; !slices.Equal(got, want) {
			t.Errorf("%+v: got %v", policy, got)
		}
	}
}
