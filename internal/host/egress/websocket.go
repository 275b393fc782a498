package egress

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// socketExtensions is the header by which a WebSocket's ends agree to compress it.
const socketExtensions = "Sec-Websocket-Extensions"

// The parts of a frame's first two bytes (RFC 6455, section 5.2).
const (
	frameFinal    = 0x80
	frameReserved = 0x70
	frameControl  = 0x08
	frameOpcode   = 0x0f

	length16 = 126 // the length follows, in two bytes
	length64 = 127 // or in eight; anything more is a frame that only a client may send
)

// maxFragment bounds what is held of a frame. A longer one goes on in fragments.
const maxFragment = 64 << 10

var errFrame = errors.New("the server sent a WebSocket frame that cannot be searched")

// copyFrames passes on a WebSocket's frames from the server, and masks each message however it is fragmented.
// The two ends speak the protocol to each other. A WebSocket library would be an end itself: it would
// answer pings and closes in their place, and it gives no access to frames.
func (m *masks) copyFrames(client io.Writer, server io.Reader) error {
	in, piece := bufio.NewReader(server), make([]byte, maxFragment)
	message := &masker{masks: m}
	for {
		first, length, err := readFrameHead(in)
		if err != nil {
			return err
		}
		for more := true; more; {
			payload := piece[:min(length, maxFragment)]
			if _, err := io.ReadFull(in, payload); err != nil {
				return err
			}
			length -= uint64(len(payload))
			more = length > 0
			head := first
			if more {
				head &^= frameFinal
			}
			switch {
			case first&frameControl != 0: // it may come between a message's fragments
				payload = []byte(m.text(string(payload)))
			case head&frameFinal != 0:
				payload = message.feed(payload, true)
				message = &masker{masks: m}
			default:
				payload = message.feed(payload, false)
			}
			if _, err := client.Write(frame(head, payload)); err != nil {
				return err
			}
			first &^= frameOpcode // what follows is a continuation
		}
	}
}

func readFrameHead(in io.Reader) (first byte, length uint64, err error) {
	var head [2]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return 0, 0, err
	}
	var long [8]byte
	switch {
	case head[0]&frameReserved != 0, head[1] > length64, head[0]&frameControl != 0 && head[1] >= length16:
		err = errFrame
	case head[1] == length64:
		_, err = io.ReadFull(in, long[:])
	case head[1] == length16:
		_, err = io.ReadFull(in, long[6:])
	default:
		long[7] = head[1]
	}
	return head[0], binary.BigEndian.Uint64(long[:]), err
}

func frame(first byte, payload []byte) []byte {
	out := append(make([]byte, 0, 10+len(payload)), first)
	switch n := len(payload); {
	case n < length16:
		out = append(out, byte(n))
	case n <= math.MaxUint16:
		out = binary.BigEndian.AppendUint16(append(out, length16), uint16(n))
	default:
		out = binary.BigEndian.AppendUint64(append(out, length64), uint64(n))
	}
	return append(out, payload...)
}
