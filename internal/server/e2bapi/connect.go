package e2bapi

// The Connect protocol, as far as the SDKs use it: the JSON codec, with no compression.
// Connect's own library would need code generated from E2B's schemas.

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	streamType = "application/connect+json"
	// A frame is a byte of flags, a length of four bytes, and JSON.
	frameHeader = 5
	endOfStream = 2
	// keepAliveEvery is the longest silence on a stream. Reverse proxies often allow a minute.
	keepAliveEvery = 50 * time.Second
)

func frame(flags byte, message []byte) []byte {
	out := append(make([]byte, 0, frameHeader+len(message)), flags)
	return append(binary.BigEndian.AppendUint32(out, uint32(len(message))), message...)
}

func message(value any) []byte { return frame(0, marshal(value)) }

func (x *exchange) isStreaming() bool {
	return strings.HasPrefix(x.r.Header.Get("Content-Type"), streamType)
}

func (x *exchange) checkCodec(want string) error {
	h := x.r.Header
	if encoding := cmp.Or(h.Get("Content-Encoding"), h.Get("Connect-Content-Encoding")); !strings.HasPrefix(h.Get("Content-Type"), want) || encoding != "" && encoding != "identity" {
		return unsupported("this codec or compression", "send "+want+", uncompressed")
	}
	return nil
}

// unary makes the handler of a call with one request and one answer, which is empty if nil.
func unary[In any](call func(*exchange, *In) (object, error)) handler {
	return func(x *exchange) error {
		in := new(In)
		if err := x.checkCodec("application/json"); err != nil {
			return err
		} else if err := x.read(in); err != nil {
			return err
		}
		out, err := call(x, in)
		if err != nil {
			return err
		} else if out == nil {
			out = object{}
		}
		return x.reply(http.StatusOK, out)
	}
}

// streaming makes the handler of a call with one request, whose answers follow beginMessages.
func streaming[In any](call func(*exchange, *In) error) handler {
	return func(x *exchange) error {
		if err := x.checkCodec(streamType); err != nil {
			return err
		}
		in := new(In)
		data, err := x.body()
		if err != nil {
			return err
		}
		if len(data) < frameHeader || data[0] != 0 || int(binary.BigEndian.Uint32(data[1:])) != len(data)-frameHeader {
			return errFrame()
		}
		if err := x.decode(data[frameHeader:], in); err != nil {
			return err
		}
		if err := call(x, in); err != nil {
			return err
		}
		return x.endMessages()
	}
}

func errFrame() error {
	return errdefs.Invalidf("the body is not a whole frame of the Connect protocol; send a zero byte, a length of four bytes, and the JSON")
}

// receive reads the next message of a client's stream, or returns io.EOF. It counts against the tenant until release.
func (x *exchange) receive(in any) (release func(), err error) {
	var header [frameHeader]byte
	if _, err := io.ReadFull(x.r.Body, header[:]); errors.Is(err, io.ErrUnexpectedEOF) || err == nil && header[0] != 0 {
		return nil, errFrame()
	} else if err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(header[1:]))
	data, release, err := x.readAll(io.LimitReader(x.r.Body, size), size)
	if err != nil {
		return nil, err
	}
	if int64(len(data)) < size {
		err = errFrame()
	} else {
		err = x.decode(data, in)
	}
	if err != nil {
		release()
	}
	return release, err
}

func (x *exchange) beginMessages(first, idle any) {
	every := keepAliveEvery
	if asked, err := strconv.ParseUint(x.r.Header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && asked > 0 {
		every = min(every, time.Duration(asked)*time.Second)
	}
	x.begin(streamType, message(first), message(idle), every)
}

func (x *exchange) endMessages() error { return x.end(frame(endOfStream, []byte("{}"))) }

// timeout is how long the client gives the call, or 0 for no limit.
func (x *exchange) timeout() (time.Duration, error) {
	text := cmp.Or(x.r.Header.Get("Connect-Timeout-Ms"), "0")
	ms, err := strconv.ParseUint(text, 10, 40)
	if err != nil {
		return 0, errdefs.Invalidf("Connect-Timeout-Ms is %.40q; give a whole number of milliseconds", text)
	}
	return time.Duration(ms) * time.Millisecond, nil
}

// waiting is the context of a stream that only observes. It ends with the client's time, and with a drain.
func (x *exchange) waiting() (context.Context, error) {
	timeout, err := x.timeout()
	if err != nil || timeout == 0 {
		return x.untilDrain(), err
	}
	ctx, cancel := context.WithTimeoutCause(x.untilDrain(), timeout, errDeadline("the stream reached its timeout"))
	x.undo = append(x.undo, cancel)
	return ctx, nil
}
