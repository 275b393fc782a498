package auditlog

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"
	"unicode/utf8"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	exportFormat  = "sable-audit-export"
	exportVersion = 1

	maxLine = 6*MaxRecord + 1<<20 // JSON spends up to six bytes on one
)

// An export is a header, a line for each record, and a trailer.
type (
	exportHeader struct {
		Format     string  `json:"format"`
		Version    int     `json:"version"`
		Checkpoint string  `json:"checkpoint"`
		Filter     *Filter `json:"filter,omitempty"`
	}

	// Line is a record as JSON.
	Line struct {
		Seq     int64           `json:"seq"`
		Time    string          `json:"time"`
		Kind    string          `json:"kind"`
		Tenant  string          `json:"tenant"`
		Sandbox string          `json:"sandbox_id"`
		Call    string          `json:"call_id"`
		Status  string          `json:"status"`
		Body    json.RawMessage `json:"body"`
		Text    string          `json:"data,omitempty"`
		Binary  []byte          `json:"data_base64,omitempty"`
		Prev    string          `json:"prev"`
		Sig     string          `json:"sig"`
		// After, in a filtered export, is the record on the line before. It
		// lets a verifier name a line that was removed.
		After int64 `json:"after,omitempty"`
	}

	// exportTrailer signs every line above it, and so the filter and the choice of records.
	exportTrailer struct {
		End  bool   `json:"end"`
		Last int64  `json:"last"`
		Sig  string `json:"sig"`
	}
)

// Line returns r as an export spells it.
func (r *Record) Line() Line {
	l := Line{
		Seq: r.Seq, Time: r.Time.UTC().Format(timeLayout), Kind: r.Kind, Tenant: r.Tenant, Sandbox: r.Sandbox, Call: r.Call,
		Status: r.Status, Body: r.Body, Prev: hex.EncodeToString(r.Prev), Sig: hex.EncodeToString(r.Sig),
	}
	if utf8.Valid(r.Data) {
		l.Text = string(r.Data)
	} else {
		l.Binary = r.Data
	}
	return l
}

// parseLine accepts only the spelling that Export uses, so that no other JSON
// reader can see something that was not signed, such as a repeated key.
func parseLine(text []byte) (r *Record, after int64, ok bool) {
	var l Line
	if json.Unmarshal(text, &l) != nil {
		return nil, 0, false
	}
	r = &Record{Seq: l.Seq, Entry: Entry{
		Kind: l.Kind, Tenant: l.Tenant, Sandbox: l.Sandbox, Call: l.Call, Status: l.Status,
		Body: l.Body, Data: append(l.Binary, l.Text...),
	}}
	// What does not parse is not spelled the same again.
	r.Time, _ = time.Parse(timeLayout, l.Time)
	r.Prev, _ = hex.DecodeString(l.Prev)
	r.Sig, _ = hex.DecodeString(l.Sig)
	again := r.Line()
	again.After = l.After
	return r, l.After, encodesAs(again, text)
}

func encodesAs(v any, text []byte) bool {
	again, err := Marshal(v)
	return err == nil && bytes.Equal(again, text)
}

func trailerDigest(lines hash.Hash) Hash {
	return sha256.Sum256(fmt.Appendf(nil, "%s-%d\n%x\n", exportFormat, exportVersion, lines.Sum(nil)))
}

// Export writes the records that f selects as JSON Lines, in one transaction.
// It copies them as they are, so a broken log gives a broken export.
func (r *Reader) Export(w io.Writer, f Filter) error {
	key, err := loadKey(r.c.dir)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	lines := sha256.New()
	put := func(v any) error {
		text, err := Marshal(v)
		if err == nil {
			_, err = io.MultiWriter(lines, out).Write(append(text, '\n'))
		}
		return err
	}
	return r.c.read(func() error {
		header := exportHeader{Format: exportFormat, Version: exportVersion}
		if f != (Filter{}) {
			header.Filter = &f
		}
		if header.Checkpoint, err = r.c.storedHead(); err != nil {
			return explain("read", r.c.dir, err)
		}
		if err := put(header); err != nil {
			return err
		}
		var last int64
		if err := r.Records(f, func(rec *Record) error {
			line := rec.Line()
			if header.Filter != nil {
				line.After = last
			}
			last = rec.Seq
			if !json.Valid(rec.Body) {
				line.Body, _ = Marshal(string(rec.Body))
			}
			return put(line)
		}); err != nil {
			return err
		}
		if err := put(exportTrailer{true, last, hex.EncodeToString(key.sign(trailerDigest(lines)))}); err != nil {
			return err
		}
		return out.Flush()
	})
}

// VerifyExport is Verify for what Export wrote.
func VerifyExport(in io.Reader, trust Trust) (Report, error) {
	scanner := bufio.NewScanner(in)
	scanner.Buffer(make([]byte, 64<<10), maxLine)
	lines := sha256.New()
	hashLine := func() {
		lines.Write(scanner.Bytes())
		lines.Write([]byte("\n"))
	}
	if !scanner.Scan() && scanner.Err() != nil {
		return Report{}, scanner.Err()
	}
	chain, err := startExport(scanner.Bytes(), trust)
	if err != nil {
		return Report{}, err
	}
	for hashLine(); scanner.Scan(); hashLine() {
		if bytes.HasPrefix(scanner.Bytes(), []byte(`{"end":`)) {
			if err := finishExport(chain, scanner.Bytes(), lines); err != nil {
				return Report{}, err
			}
			if scanner.Scan() {
				return Report{}, &Broken{Reason: "something was added after the export's last line"}
			}
			return chain.report, scanner.Err()
		}
		if err := addLine(chain, scanner.Bytes()); err != nil {
			return Report{}, err
		}
	}
	if err := scanner.Err(); err != nil && !errors.Is(err, bufio.ErrTooLong) {
		return Report{}, err
	}
	if err := chain.finish(); err != nil {
		return Report{}, err
	}
	return Report{}, &Broken{Reason: fmt.Sprintf("the export is cut short after record %d", chain.report.Last)}
}

func startExport(text []byte, trust Trust) (*chain, error) {
	var header exportHeader
	if json.Unmarshal(text, &header) != nil || header.Format != exportFormat {
		return nil, &Broken{Reason: "the first line is not the header that `sable audit export` writes"}
	}
	if header.Version != exportVersion {
		return nil, errdefs.Invalidf("the export has version %d, and this sable knows version %d; upgrade sable", header.Version, exportVersion)
	}
	if header.Filter != nil && len(trust.Checkpoints) > 0 {
		return nil, errdefs.Invalidf("a filtered export has gaps, so a checkpoint proves nothing about it; verify it with the key alone")
	}
	head, ok := decodeCheckpoint(header.Checkpoint)
	if !ok || !head.valid() {
		return nil, &Broken{Reason: "the signed head in the first line was edited"}
	}
	chain, err := newChain(head, trust, header.Filter != nil)
	if err == nil {
		chain.report.Filter = header.Filter
	}
	return chain, err
}

func addLine(c *chain, text []byte) error {
	r, after, ok := parseLine(text)
	switch {
	case !ok && !c.sparse:
		return c.fail(c.at.seq+1, "was edited: its line is not as it was exported")
	case !ok && r != nil:
		return c.fail(r.Seq, "was edited: its line is not as it was exported")
	case !ok:
		return c.fail(0, fmt.Sprintf("the line after record %d was edited", c.report.Last))
	case c.sparse && after > c.report.Last:
		return c.fail(after, reasonMissing)
	}
	return c.add(r)
}

func finishExport(c *chain, text []byte, lines hash.Hash) error {
	if err := c.finish(); err != nil {
		return err
	}
	var trailer exportTrailer
	parsed := json.Unmarshal(text, &trailer) == nil
	if trailer.Last > c.report.Last {
		return &Broken{trailer.Last, reasonMissing}
	}
	sig, _ := hex.DecodeString(trailer.Sig)
	if !parsed || !encodesAs(exportTrailer{true, c.report.Last, hex.EncodeToString(sig)}, text) || !c.head.Key.signed(trailerDigest(lines), sig) {
		return &Broken{Reason: "the export's filter, choice of records or last line was changed: its signature does not match"}
	}
	return nil
}
