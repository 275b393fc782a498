package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/auditbody"
	"github.com/sable/sable/internal/auditlog"
)

// These keep a result within the size of one record, whatever the code does.
const (
	maxDisplays = 24 << 20
	maxList     = 2 << 20
)

// result queues the tails of a call's streams, and how it ended.
func (t *trail) result(e *sable.Event) {
	call := t.calls[e.CallID]
	delete(t.calls, e.CallID)
	body, status := auditbody.Result{Error: message(e.Err), Streams: map[string]auditbody.Sum{}}, auditbody.StatusFailed
	for _, name := range slices.Sorted(maps.Keys(call)) {
		s := call[name]
		if tail := s.lastBytes(); len(tail) > 0 {
			t.add(entry(e, auditbody.KindStream, auditbody.Stream{Stream: name, Offset: s.total - int64(len(tail))}, tail))
		}
		body.Streams[name] = s.sum()
	}
	if e.Result != nil {
		body.Result, status = abridge(*e.Result, call, t.log.limit, body.Streams), string(e.Result.Status)
	}
	record := entry(e, auditbody.KindResult, body, nil)
	record.Status = status
	t.add(record)
}

// abridge holds a result to the log's limit, and adds its displays to sums.
// The caller's result is left as it is.
func abridge(r sable.Result, call streams, limit int64, sums map[string]auditbody.Sum) *sable.Result {
	r.Truncated = append([]string{}, r.Truncated...)
	cut := func(field string, was bool) {
		if was && !slices.Contains(r.Truncated, field) {
			r.Truncated = append(r.Truncated, field)
		}
	}
	excerpt := func(name string) (string, []byte) {
		if call[name] == nil {
			return "", nil
		}
		kept, _, wasCut := call[name].excerpt.Bytes()
		cut(name, wasCut)
		return strings.ToValidUTF8(string(kept), "\ufffd"), auditbody.Raw(string(kept))
	}
	r.Stdout, r.StdoutRaw = excerpt("stdout")
	r.Stderr, r.StderrRaw = excerpt("stderr")
	if e := r.Error; e != nil {
		r.Error = &sable.Exception{Name: e.Name, Value: prefix(e.Value, limit), Traceback: prefix(e.Traceback, limit)}
		cut("error", *r.Error != *e)
	}

	files := slices.Clone(r.Files)
	for i := range files {
		files[i].Content = nil
	}
	r.Files = fitting(files, maxList)
	cut("files", len(r.Files) < len(files))
	network := r.Network
	r.Network = fitting(network, maxList)
	cut("network", len(r.Network) < len(network))

	if displays := r.Results; len(displays) > 0 {
		r.Results = fitting(displays, min(limit, maxDisplays))
		cut("results", len(r.Results) < len(displays))
		all, _ := auditlog.Marshal(displays)
		sum := sha256.Sum256(all)
		kept := all
		if len(r.Results) < len(displays) {
			kept, _ = auditlog.Marshal(r.Results)
		}
		sums["results"] = auditbody.Sum{Bytes: int64(len(all)), Kept: int64(len(kept)), SHA256: hex.EncodeToString(sum[:])}
	}
	return &r
}

// fitting returns the items that fit in room bytes of JSON, the earliest first.
func fitting[T any](items []T, room int64) []T {
	kept := []T{}
	for _, item := range items {
		if text, err := auditlog.Marshal(item); err == nil && int64(len(text)) < room {
			kept, room = append(kept, item), room-int64(len(text))-1
		}
	}
	return kept
}
