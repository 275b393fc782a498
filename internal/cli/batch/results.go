package batch

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/retry"
)

// resultLine is a result under its job's id, which hides the result's own.
type resultLine struct {
	ID      json.RawMessage `json:"id"`
	CallID  string          `json:"call_id"`
	JobHash string          `json:"job_hash"`
	*sable.Result
}

// lineStart is how every result begins.
const lineStart = `{"id":`

// lockPatience is for a batch that was just killed to let go of its file.
const lockPatience = time.Second

// Results is where a batch's results go. Each is one write, so that a killed
// batch leaves whole lines and at most the start of one more.
type Results struct {
	w        io.Writer
	file     *os.File // nil unless it is Results' to close
	sync     bool
	had      map[key]earlier // the jobs that earlier batches finished
	outdated map[int]bool    // the lines whose jobs have changed, which Close removes
}

// earlier is a result that the file had at the start.
type earlier struct {
	line int
	hash string // its job's, or empty if it is from a release that wrote none
}

// keep reports whether j has a result that still holds. One for another version of j is outdated.
func (r *Results) keep(j *job) bool {
	result, ok := r.had[j.key]
	if ok && result.hash != "" && result.hash != j.hash {
		r.outdated[result.line] = true
		return false
	}
	return ok
}

// Stream writes results to w, with nothing to resume from.
func Stream(w io.Writer) *Results { return &Results{w: w} }

// Open locks a file of results. One that is not empty is refused unless resume
// is set, and is never changed unless it holds results and nothing else.
func Open(path string, resume bool) (*Results, error) {
	mode := os.O_RDWR | os.O_CREATE
	info, err := os.Stat(path)
	special := err == nil && !info.Mode().IsRegular()
	if special && resume {
		return nil, fmt.Errorf("%s is not a regular file, so there is nothing to resume from; name one with --output", path)
	} else if special {
		mode = os.O_WRONLY
	}
	f, err := os.OpenFile(path, mode, 0o666)
	if err != nil {
		return nil, fmt.Errorf("cannot write results: %w; name a file in a folder that you can write", err)
	}
	r := &Results{w: f, file: f, sync: !special, had: map[key]earlier{}, outdated: map[int]bool{}}
	if !special {
		if err := r.takeOver(resume); err != nil {
			f.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *Results) takeOver(resume bool) error {
	locked := func(err error) bool { return errors.Is(err, lockfile.ErrLocked) }
	err := retry.Policy{First: 20 * time.Millisecond, For: lockPatience}.While(context.Background(), locked, func() error { return lockfile.TryLockFile(r.file) })
	if errors.Is(err, lockfile.ErrLocked) || errors.Is(err, os.ErrNotExist) { // or the last holder has replaced it
		return fmt.Errorf("another batch is writing %s; wait for it, or name another file", r.file.Name())
	} else if err != nil {
		return fmt.Errorf("cannot lock %s: %w; name a file on another file system", r.file.Name(), err)
	}
	info, err := r.file.Stat()
	switch {
	case err != nil || info.Size() == 0:
		return err
	case !resume:
		return fmt.Errorf("%s is not empty; add --resume to keep its results and run the other jobs, or remove it to start again", r.file.Name())
	}
	end, ended, err := r.scan()
	if err != nil {
		return err
	}
	if err = r.file.Truncate(end); err == nil {
		_, err = r.file.Seek(end, io.SeekStart)
	}
	if err == nil && !ended {
		_, err = r.file.WriteString("\n")
	}
	return err
}

// scan notes each result's job. It returns where the last result ends, and whether it has its newline.
func (r *Results) scan() (end int64, ended bool, _ error) {
	lines := bufio.NewReaderSize(r.file, 64<<10)
	ended = true
	for number, offset := 1, int64(0); ; number++ {
		text, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(text) == 0 {
			return end, ended, nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return 0, false, fmt.Errorf("cannot read the results so far: %w", err)
		}
		offset += int64(len(text))
		if len(bytes.Trim(text, spaces)) == 0 {
			continue
		}
		if k, hash, ok := finishedJob(text); ok {
			if before := r.had[k]; before.hash != "" && hash != "" { // a batch was killed before it could remove that one
				r.outdated[before.line] = true
			}
			r.had[k], end, ended = earlier{number, hash}, offset, err == nil
		} else if _, more := lines.Peek(1); !errors.Is(more, io.EOF) || !isCut(text) {
			return 0, false, fmt.Errorf("line %d of %s is not a result of `sable batch`, so the file was left as it is; remove that line, or name another file", number, r.file.Name())
		}
	}
}

func finishedJob(text []byte) (_ key, hash string, ok bool) {
	var result struct {
		ID      json.RawMessage `json:"id"`
		CallID  string          `json:"call_id"`
		JobHash string          `json:"job_hash"`
		Status  string          `json:"status"`
	}
	if json.Unmarshal(text, &result) != nil || result.CallID == "" || result.Status == "" {
		return key{}, "", false
	}
	k, err := keyOf(result.ID)
	return k, result.JobHash, err == nil
}

// isCut reports whether text is the start of a result. A loss of power can leave zeros after it.
func isCut(text []byte) bool {
	text = bytes.TrimRight(text, "\x00\r\n")
	if len(text) <= len(lineStart) {
		return string(text) == lineStart[:len(text)]
	}
	return bytes.HasPrefix(text, []byte(lineStart)) && errors.Is(json.NewDecoder(bytes.NewReader(text)).Decode(&struct{}{}), io.ErrUnexpectedEOF)
}

func encode(j *job, result *sable.Result) ([]byte, error) {
	text, err := api.Marshal(resultLine{j.id, result.ID, j.hash, result})
	return append(text, '\n'), err
}

// Close returns when the results are on the disk.
func (r *Results) Close() (err error) {
	if r.file == nil {
		return nil
	}
	if r.sync {
		err = r.file.Sync()
	}
	if err == nil && len(r.outdated) > 0 {
		if err := r.closeWithoutOutdated(); err != nil {
			return fmt.Errorf("cannot remove the results of jobs that have changed from %s: %w; make room in its folder, let Sable write there, and resume again", r.file.Name(), err)
		}
		return nil
	}
	return errors.Join(err, r.file.Close())
}
