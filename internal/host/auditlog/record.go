// Package auditlog stores the audit log: a chain of signed records in SQLite
// that many processes append to at once. docs/reference/audit.md describes the format.
//
// docs/internals/formats.md lists its files. A writer waits up to 30 s for another's lock. Commits are not synced one
// by one, but a checkpoint syncs what it covers. Verifying also checks the schema and the indexes, which could hide a
// record from a list.
package auditlog

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sable/sable/internal/base/errdefs"
)

// The kinds of record that the store itself understands.
const (
	KindCall   = "call"   // a call is about to start
	KindResult = "result" // it ended; the only kind with a status
	KindPruned = "pruned" // older records were removed on purpose
)

// MaxRecord bounds a record's body and data together.
const MaxRecord = 32 << 20

const (
	maxLabel   = 1024
	timeLayout = "2006-01-02T15:04:05.000000Z"
)

// Hash is a SHA-256 sum.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// Entry is the part of a record that its writer chooses.
type Entry struct {
	Kind, Tenant, Sandbox, Call, Status string

	Time time.Time       // when it happened; if zero, when it is written
	Body json.RawMessage // from Marshal
	Data []byte          // output or a file's contents
}

// Record is an entry in its place in the chain.
type Record struct {
	Entry
	Seq  int64
	Prev []byte // the link to the record before
	Sig  []byte
}

// sums holds the costly part of a record's digest, which does not depend on
// its place and so is computed outside the write lock.
type sums struct{ body, data Hash }

func (e *Entry) sums() sums { return sums{sha256.Sum256(e.Body), sha256.Sum256(e.Data)} }

func (e *Entry) size() int { return len(e.Body) + len(e.Data) }

// digest is what a record's signature covers. No field of a signed record
// holds a newline, so the text has only one reading.
func (r *Record) digest(s sums) Hash {
	return sha256.Sum256(fmt.Appendf(make([]byte, 0, 512), "sable-audit-record-1\n%d\n%s\n%s\n%s\n%s\n%s\n%s\n%x\n%x\n%x\n",
		r.Seq, r.Time.UTC().Format(timeLayout), r.Kind, r.Tenant, r.Sandbox, r.Call, r.Status, s.body[:], s.data[:], r.Prev))
}

// link is the next record's Prev. It covers the signature too, so one good
// signature vouches for every byte of the records before it.
func link(digest Hash, sig []byte) Hash { return sha256.Sum256(append(digest[:], sig...)) }

// Validate reports why Append would refuse e.
func (e *Entry) Validate() error {
	for _, label := range []string{e.Kind, e.Tenant, e.Sandbox, e.Call, e.Status} {
		if len(label) > maxLabel || !utf8.ValidString(label) || strings.ContainsFunc(label, unicode.IsControl) {
			return errdefs.Invalidf("%.40q cannot label an audit record: use at most %d bytes of printable text", label, maxLabel)
		}
	}
	if e.size() > MaxRecord {
		return errdefs.Invalidf("an audit record of %d bytes is over the limit of %d", e.size(), MaxRecord)
	}
	// An export embeds the body, and must give back the very bytes that were signed.
	if again, err := Marshal(e.Body); e.Kind == "" || err != nil || !bytes.Equal(again, e.Body) {
		return errdefs.Invalidf("an audit record needs a kind, and a body made by Marshal")
	}
	return nil
}

// Marshal returns v as compact JSON in which nothing can act on a terminal.
func Marshal(v any) (json.RawMessage, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	rest := bytes.TrimSuffix(buf.Bytes(), []byte("\n"))
	if !utf8.Valid(rest) { // encoding/json passes a RawMessage through
		rest = bytes.ToValidUTF8(rest, []byte("\ufffd"))
	}
	var out []byte
	for {
		i := bytes.IndexFunc(rest, actsOnTerminal)
		if i < 0 && out == nil {
			return rest, nil
		} else if i < 0 {
			return append(out, rest...), nil
		}
		r, size := utf8.DecodeRune(rest[i:])
		out = fmt.Appendf(append(out, rest[:i]...), `\u%04x`, r)
		rest = rest[i+size:]
	}
}

// actsOnTerminal covers what encoding/json leaves unescaped. The ranges are
// part of the format, so they do not follow the Unicode tables.
func actsOnTerminal(r rune) bool {
	return r >= 0x7f && (r <= 0x9f || r == 0x61c || r == 0x200e || r == 0x200f ||
		r >= 0x2028 && r <= 0x202e || r >= 0x2066 && r <= 0x2069)
}
