package protocol

// Batcher sends entries in batches that fit a frame.
type Batcher struct {
	conn  *Conn
	batch []Entry
	bytes int
	// Count is how many have been added. Past MaxEntries they are left out.
	Count int
	// Truncated says that some were left out.
	Truncated bool
}

// NewBatcher sends frames of KindEntries on conn.
func NewBatcher(conn *Conn) *Batcher { return &Batcher{conn: conn} }

// Add takes one.
func (b *Batcher) Add(e Entry) {
	// JSON may spell each byte of a name with six.
	size := 6*(len(e.Path)+len(e.Target)) + 256
	if e.Detail != nil {
		size = 6 * e.Weight()
	}
	b.Count++
	if b.Count > MaxEntries || size > MaxGuestFrame {
		b.Truncated = true
		return
	}
	if b.bytes+size > MaxGuestFrame {
		b.Flush()
	}
	b.batch, b.bytes = append(b.batch, e), b.bytes+size
}

// Flush sends what has been added.
func (b *Batcher) Flush() {
	if len(b.batch) > 0 {
		_ = b.conn.SendJSON(KindEntries, b.batch) // the operation's last frame will fail too
	}
	b.batch, b.bytes = b.batch[:0], 0
}

// Close sends the last batch, and returns the operation's answer.
func (b *Batcher) Close() Listed {
	b.Flush()
	return Listed{Truncated: b.Truncated}
}
