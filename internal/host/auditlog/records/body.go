// Package records defines the kinds of audit record and the JSON body of
// each. They are a stored format: a field may be added, and never changed.
package records

import (
	"unicode/utf8"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog"
)

// The kinds of record, with the type of each one's body.
const (
	KindOpened   = "opened"            // Opened
	KindCall     = auditlog.KindCall   // Call; the data is the source
	KindStream   = "stream"            // Stream; the data is a piece of it
	KindEarlier  = "earlier"           // Earlier
	KindSignal   = "signal"            // Signal
	KindFiles    = "files"             // Files
	KindCommits  = "commits"           // Commits
	KindContent  = "content"           // Content; the data is the file
	KindTransfer = "transfer"          // Transfer
	KindNetwork  = "network"           // sable.Connection
	KindRules    = "rules"             // sable.NetworkChange
	KindPaused   = "paused"            // an empty object
	KindResumed  = "resumed"           // an empty object
	KindResult   = auditlog.KindResult // Result
	KindClosed   = "closed"            // Closed
	KindReview   = "review"            // Review
)

// StatusFailed is the status of a call that ended with an error of Sable's and no result.
const StatusFailed = "failed"

// Opened is a sandbox's start.
type Opened struct {
	sable.Policy
	Owner *auditlog.Owner `json:"owner,omitempty"` // nil in older records, and if its lock could not be made
}

// Call is what a call was asked to do.
type Call struct {
	sable.CallInfo
	Preview string   `json:"preview,omitempty"`     // the start of the source
	ArgvRaw [][]byte `json:"argv_base64,omitempty"` // if an argument is not UTF-8
}

// Stream places a piece of stdin, stdout or stderr. One with no call was written
// outside any, and its offset counts from the sandbox's last Earlier record.
type Stream struct {
	Stream string `json:"stream"`
	Offset int64  `json:"offset"`
}

// Earlier ends a stretch of output outside any call, before the result that holds it or the sandbox's end.
type Earlier struct {
	Results []sable.Display `json:"results"`
	Streams map[string]Sum  `json:"streams"` // as in Result
}

// Signal is a signal that was about to be sent.
type Signal struct {
	Signal string `json:"signal"`
}

// Files is a batch of changes.
type Files struct {
	Files []File `json:"files"`
	Error string `json:"error,omitempty"` // why the comparison is incomplete
}

// File is one change.
type File struct {
	sable.FileChange
	PathRaw []byte `json:"path_base64,omitempty"` // if the path is not UTF-8
	NotKept string `json:"not_kept,omitempty"`    // why contents that were wanted are missing
}

// Commits are those that were made in a checkout, oldest first, as its reflog in the sandbox tells.
type Commits struct {
	Checkout string   `json:"checkout"`
	Commits  []Commit `json:"commits"`
	More     int      `json:"more,omitempty"` // how many later ones are left out
}

// Commit is one of git's.
type Commit struct {
	ID        string `json:"id"`
	Action    string `json:"action"` // such as "commit", "commit (amend)" or "merge"
	Subject   string `json:"subject"`
	Committer string `json:"committer"`
}

// Content names one side of a change. The sides come before their Files or Transfer record.
type Content struct {
	Path    string `json:"path"`
	PathRaw []byte `json:"path_base64,omitempty"`
	Side    string `json:"side"`
}

// The sides of a change.
const (
	Before = "before"
	After  = "after"
)

// Transfer is a file call, or a connection into the sandbox.
type Transfer struct {
	sable.Transfer
	PathRaw []byte `json:"path_base64,omitempty"`
	ToRaw   []byte `json:"to_base64,omitempty"`
	Error   string `json:"error,omitempty"`
	NotKept string `json:"not_kept,omitempty"` // as in File
}

// Result is how a call ended. Its output is an excerpt of the Stream records.
type Result struct {
	Result  *sable.Result  `json:"result,omitempty"`
	Error   string         `json:"error,omitempty"`
	Streams map[string]Sum `json:"streams"` // those that were not empty, and "results" as JSON
}

// Sum covers all of a stream, kept or not.
type Sum struct {
	Bytes  int64  `json:"bytes"`
	Kept   int64  `json:"kept"`
	SHA256 string `json:"sha256"`
}

// Closed is a sandbox's end.
type Closed struct {
	sable.Closure
	Error string `json:"error,omitempty"` // if it was lost
}

// Raw returns the bytes of a text that JSON would change, and else nil.
func Raw(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}
