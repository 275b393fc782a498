package protocol_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/sable/sable/internal/protocol"
)

// The host destroys a guest that sends too large a frame, so no file name may cause one.
func TestEntriesFitTheirFramesWhateverTheirNames(t *testing.T) {
	var stream bytes.Buffer
	sender := protocol.NewBatcher(protocol.NewConn(&stream, 0))
	const count = 100
	for range count {
		sender.Add(protocol.Entry{Path: protocol.Text(strings.Repeat("\x01", 4000))}) // JSON spells each byte with six
	}
	sender.Add(protocol.Entry{Path: protocol.Text(strings.Repeat("\x01", protocol.MaxGuestFrame/4))})
	if !sender.Close().Truncated {
		t.Error("an entry that fits no frame was not reported as left out")
	}
	received := 0
	for host := protocol.NewConn(&stream, protocol.MaxGuestFrame); stream.Len() > 0; {
		var batch []protocol.Entry
		if err := host.Expect(protocol.KindEntries, &batch); err != nil {
			t.Fatal(err)
		}
		received += len(batch)
	}
	if received != count {
		t.Errorf("got %d entries of %d", received, count)
	}
}
