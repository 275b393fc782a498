package service

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/base/termsafe"
)

const (
	// maxBuildLog bounds what a build's log keeps of its steps' output. Its own lines go on past that.
	maxBuildLog = 2 << 20
	maxLogLine  = 4 << 10
)

// LogEntry is a line of a build's log, which is a file of them in JSON.
type LogEntry struct {
	Time    time.Time  `json:"time"`
	Level   slog.Level `json:"level"`
	Step    string     `json:"step,omitempty"`
	Message string     `json:"message"`
}

// buildLog takes the output of steps, as an io.Writer. It is safe for concurrent use.
type buildLog struct {
	mu      sync.Mutex
	file    *os.File
	size    int
	step    string
	partial []byte // a line that has not ended
}

func (l *buildLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for part := range bytes.Lines(p) {
		l.partial = append(l.partial, part...)
		if len(l.partial) >= maxLogLine || bytes.HasSuffix(part, []byte("\n")) {
			l.flush()
		}
	}
	return len(p), nil
}

// flush needs mu.
func (l *buildLog) flush() {
	line := strings.TrimRight(string(l.partial), "\r\n")
	l.partial = l.partial[:0]
	if line == "" || l.size > maxBuildLog {
		return
	}
	l.add(slog.LevelInfo, line[strings.LastIndex(line, "\r")+1:]) // what a terminal would be left with
	if l.size > maxBuildLog {
		l.add(slog.LevelWarn, fmt.Sprintf("the log has reached %d MiB, so it leaves out the output from here on", maxBuildLog>>20))
	}
}

// add needs mu. A build does not fail for its log.
func (l *buildLog) add(level slog.Level, message string) {
	line, _ := json.Marshal(LogEntry{time.Now().UTC(), level, l.step, plainText(message)})
	n, _ := l.file.Write(append(line, '\n'))
	l.size += n
}

// plainText makes what a tenant or its code has written fit for a log, with its lines.
func plainText(text string) string {
	if len(text) > 2*maxLogLine {
		text = text[:maxLogLine] + "…" + text[len(text)-maxLogLine:]
	}
	return termsafe.Text(termsafe.Unstyled(text))
}

// note adds a line of the build's own.
func (l *buildLog) note(level slog.Level, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush()
	l.add(level, fmt.Sprintf(format, args...))
}

// begin makes step that of the lines from now on.
func (l *buildLog) begin(step string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flush()
	l.step = step
}

// BuildLog returns a build, and up to limit of the lines of its log that have at least that level, from an offset among those.
// If the build has ended, so has the log.
func (s *Service) BuildLog(c Caller, template, id string, level slog.Level, offset, limit int) (*Build, []LogEntry, error) {
	sh, t, err := s.findBuilt(c, template)
	if err != nil {
		return nil, nil, err
	}
	b := t.Build(id)
	if b == nil {
		return nil, nil, errNoBuild()
	}
	f, err := os.Open(sh.path(logsFolder, b.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil, nil
	} else if err != nil {
		return nil, nil, storageError(err)
	}
	defer f.Close()
	var entries []LogEntry
	for lines := bufio.NewReader(f); len(entries) < limit; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) { // the rest of a line may be on its way
			break
		} else if err != nil {
			return nil, nil, storageError(err)
		}
		var e LogEntry
		if json.Unmarshal(line, &e) != nil || e.Level < level { // a full disk may have cut one
			continue
		}
		offset--
		if offset < 0 {
			entries = append(entries, e)
		}
	}
	return b, entries, nil
}
