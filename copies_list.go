package sable

import (
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/protocol"
)

// judgeCopied flags a change to a copy by its policy, and reports whether it is to be listed.
func judgeCopied(verdict filesync.Verdict, e *protocol.Entry, change *FileChange) bool {
	if verdict.Flag != "" {
		change.Flag = verdict.Flag
	}
	return !verdict.Unlisted && (!verdict.Judged || !e.Mode.IsDir() || verdict.Flag != "")
}
