package batch

import (
	"bufio"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
)

// closeWithoutOutdated replaces the file in one step, so that no interruption can lose a result.
func (r *Results) closeWithoutOutdated() error {
	defer r.file.Close()
	path, err := filepath.EvalSymlinks(r.file.Name())
	if err != nil {
		return err
	}
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".sable-results-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name()) //nolint:errcheck // it is gone already if all went well
	err = r.copyCurrent(draft, io.NewSectionReader(r.file, 0, info.Size()))
	if err = errors.Join(err, draft.Chmod(info.Mode().Perm()), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if runtime.GOOS == "windows" { // which replaces no file that is open
		r.file.Close()
	}
	return os.Rename(draft.Name(), path)
}

// copyCurrent copies the lines that are not outdated.
func (r *Results) copyCurrent(to io.Writer, from io.Reader) error {
	in, out := bufio.NewReader(from), bufio.NewWriter(to)
	for number := 1; ; number++ {
		text, err := in.ReadBytes('\n')
		if !r.outdated[number] {
			_, _ = out.Write(text) // Flush reports a failure
		}
		if errors.Is(err, io.EOF) {
			return out.Flush()
		} else if err != nil {
			return err
		}
	}
}
