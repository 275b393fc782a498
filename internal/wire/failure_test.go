package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/sable/sable/internal/fault"
)

func TestAFailureKeepsItsClassesAndGainsNone(t *testing.T) {
	all := []error{ErrVersion, ErrExposed, fault.ErrUnavailable, fault.ErrInvalid, fs.ErrNotExist, fs.ErrExist, fs.ErrPermission}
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
