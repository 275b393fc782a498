package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/changeview"
)

// These keep a result within the size of one record, whatever the code does.
const (
	maxExcerpt   = 16 << 10 // how much of a stream its result repeats
	maxDisplays  = 24 << 20 // together with the error
	maxError     = 1 << 20  // each of its value and its traceback
	maxErrorName = 1 << 10
	maxList      = 2 << 20
)

// result queues the tails of a call's streams, and how it ended.
func (t *trail) result(e *sable.Event) {
	body, status := records.Result{Error: message(e.Err), Streams: t.endStreams(e)}, records.StatusFailed
	if e.Result != nil {
		body.Result, status = t.log.abridge(*e.Result, body.Streams), string(e.Result.Status)
	}
	record := entry(e, records.KindResult, body, nil)
	record.Status = status
	t.add(record)
}

// earlier queues the end of a stretch of output outside any call.
func (t *trail) earlier(e *sable.Event) {
	body := records.Earlier{Streams: t.endStreams(e)}
	body.Results, _ = t.log.keptDisplays(e.Earlier.Results, t.log.displayLimit, body.Streams)
	t.add(entry(e, records.KindEarlier, body, nil))
}

// abridge holds a copy of the caller's result to the log's limit, and adds its
// displays to sums. It changes only the fields that it then names in Truncated.
func (l *Log) abridge(r sable.Result, sums map[string]records.Sum) *sable.Result {
	limit := l.limit
	r.Truncated = append([]string{}, r.Truncated...)
	cut := func(field string, was bool) {
		if was && !slices.Contains(r.Truncated, field) {
			r.Truncated = append(r.Truncated, field)
		}
	}
	excerpt := func(field string, text *string, raw *[]byte, total int64) {
		if room := int(min(limit, maxExcerpt)); len(*text) > room {
			*text, *raw = headtail.Shorten(*text, room, total), nil // the stream's own records have the true bytes
			cut(field, true)
		}
	}
	excerpt("stdout", &r.Stdout, &r.StdoutRaw, r.StdoutBytes)
	excerpt("stderr", &r.Stderr, &r.StderrRaw, r.StderrBytes)
	if r.Earlier != nil {
		e := *r.Earlier
		excerpt("earlier", &e.Stdout, &e.StdoutRaw, e.StdoutBytes)
		excerpt("earlier", &e.Stderr, &e.StderrRaw, e.StderrBytes)
		e.Results = fitting(e.Results, min(limit, maxExcerpt)) // the earlier record has them all
		cut("earlier", len(e.Results) < len(r.Earlier.Results))
		r.Earlier = &e
	}
	if e := r.Error; e != nil {
		room := min(limit, maxError)
		r.Error = &sable.Exception{Name: prefix(e.Name, maxErrorName), Value: prefix(e.Value, room), Traceback: prefix(e.Traceback, room)}
		cut("error", *r.Error != *e)
	}

	files := slices.Clone(r.Files)
	for i := range files {
		files[i].Content = nil
	}
	r.Files = files
	for len(fitting(r.Files, maxList)) < len(r.Files) {
		cut("files", changeview.Shorten(&r, len(r.Files)/2))
	}
	network := r.Network
	r.Network = fitting(network, maxList)
	cut("network", len(r.Network) < len(network))

	errorText, _ := auditlog.Marshal(r.Error)
	var displaysCut bool
	r.Results, displaysCut = l.keptDisplays(r.Results, min(l.displayLimit, maxDisplays-int64(len(errorText))), sums)
	cut("results", displaysCut)
	return &r
}

// keptDisplays returns those that fit in room bytes, and adds the sum of them all to sums.
func (l *Log) keptDisplays(displays []sable.Display, room int64, sums map[string]records.Sum) (kept []sable.Display, cut bool) {
	if len(displays) == 0 {
		return displays, false
	}
	kept = slices.Clone(displays)
	for i, display := range kept {
		// A value's text is output like any other, and keeps its two ends.
		var text string
		if raw := display.Data["text/plain"]; int64(len(raw)) > l.limit && json.Unmarshal(raw, &text) == nil && int64(len(text)) > l.limit {
			kept[i].Data, cut = maps.Clone(display.Data), true
			kept[i].Data["text/plain"], _ = json.Marshal(headtail.Shorten(text, int(l.limit/2), 0)) // half, so that it fits a limit that was set
		}
	}
	kept = fitting(kept, room)
	cut = cut || len(kept) < len(displays)
	all, _ := auditlog.Marshal(displays)
	sum, keptText := sha256.Sum256(all), all
	if cut {
		keptText, _ = auditlog.Marshal(kept)
	}
	sums["results"] = records.Sum{Bytes: int64(len(all)), Kept: int64(len(keptText)), SHA256: hex.EncodeToString(sum[:])}
	return kept, cut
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
