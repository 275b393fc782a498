package headtail

import (
	"bytes"
	"errors"
)

// ErrTooLarge is how a Capped refuses.
var ErrTooLarge = errors.New("the file is too large")

// Capped keeps a whole file, and refuses to grow past Limit bytes.
type Capped struct {
	Limit int
	data  bytes.Buffer // not embedded, or io.Copy would get round Write
}

func (c *Capped) Write(p []byte) (int, error) {
	if len(p) > c.Limit-c.data.Len() {
		return 0, ErrTooLarge
	}
	return c.data.Write(p)
}

// Bytes is never nil, so that an empty file differs from one that was not read.
func (c *Capped) Bytes() []byte {
	if c.data.Len() == 0 {
		return []byte{}
	}
	return c.data.Bytes()
}
