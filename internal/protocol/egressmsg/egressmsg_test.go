package egressmsg

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestARequestIsBoundedAndLeavesWhatFollows(t *testing.T) {
	for request, valid := range map[Request]bool{
		{Op: OpConnect, Port: 65535, Host: strings.Repeat("\x01", 255)}: true,
		{Op: OpLookup, Host: strings.Repeat("a", maxMessage)}:           false,
		{Op: OpUnrouted + 1}: false,
		{}:                   false,
	} {
		var stream bytes.Buffer
		if err := request.Write(&stream); err != nil {
			t.Fatal(err)
		}
		stream.WriteString("rest")
		got, err := ReadRequest(&stream)
		if (err == nil) != valid || valid && (got != request || stream.String() != "rest") {
			t.Errorf("op %d with a host of %d bytes: got %v, and %d bytes are left", request.Op, len(request.Host), err, stream.Len())
		}
	}
}

func TestAReplyWithTooManyPortsIsCutToFit(t *testing.T) {
	var stream bytes.Buffer
	if err := (Reply{OK: true, Ports: slices.Repeat([]uint16{65535}, 1000)}).Write(&stream); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadReply(&stream); err != nil || !got.OK || len(got.Ports) != maxPorts {
		t.Errorf("got %d ports, %v", len(got.Ports), err)
	}
}
