package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
)

func TestAFailureKeepsItsClassesAndGainsNone(t *testing.T) {
	all := slices.Collect(maps.Values(classes))
	for _, cause := range append(all, errors.New("of no class")) {
		sent, conn := fmt.Errorf("starting: %w", cause), NewConn(new(bytes.Buffer), MaxGuestFrame)
		if err := conn.Answer(nil, sent); err != nil {
			t.Fatal(err)
		}
		got := conn.Expect(KindOK, nil)
		for _, class := range all {
			if errors.Is(got, class) != errors.Is(sent, class) {
				t.Errorf("%q came as %#v; is it %q?", sent, got, class)
			}
		}
	}
}

func TestAnErrnoBecomesAClassAndNoErrno(t *testing.T) {
	got := newFailure(fmt.Errorf("%s: %w", strings.Repeat("x", 5000), syscall.EDQUOT))
	if !errors.Is(got, errdefs.ErrNoSpace) || errors.Is(got, syscall.EDQUOT) || errors.Is(got, errdefs.ErrIsDir) {
		t.Errorf("its classes are %q", got.Classes)
	}
}

func TestOnlyAClassNamesAnOption(t *testing.T) {
	flag := errdefs.Spelling(func(field string) string { return "--" + field })
	got := newFailure(fmt.Errorf("%s; %w", "{Limits.Memory}", ErrOtherBackend))
	if text := flag.Message(got); text != "{Limits.Memory}; choose another --Backend" {
		t.Errorf("got %q", text)
	}
	got.Classes = nil
	if errdefs.Options(got) != nil {
		t.Errorf("the guest's text names %q", errdefs.Options(got))
	}
}
