// Package gitpatch writes differences in git's format.
//
// Nothing that it writes can act on a terminal or pass for another line, whatever
// the names and contents are, and yet `git apply` restores them byte for byte.
package gitpatch

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sable/sable/internal/base/termsafe"
)

// MaxText is the size of the largest file that is compared by lines.
const MaxText = 8 << 20

// Side is one version of a file or a link.
type Side struct {
	Mode    fs.FileMode
	Content *io.SectionReader // a link's is its target
}

func (s *Side) mode() string {
	switch {
	case s.Mode&fs.ModeSymlink != 0:
		return "120000"
	case s.Mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

func (s *Side) size() int64 {
	if s == nil {
		return 0
	}
	return s.Content.Size()
}

func (s *Side) copyTo(w io.Writer) error {
	if s == nil {
		return nil
	}
	_, err := io.CopyN(w, io.NewSectionReader(s.Content, 0, s.size()), s.size())
	return err
}

// read returns git's name for the content, and the content if it is small.
func (s *Side) read() (id, text string, err error) {
	if s == nil {
		return strings.Repeat("0", 2*sha1.Size), "", nil
	}
	hash, kept := sha1.New(), &strings.Builder{}
	fmt.Fprintf(hash, "blob %d\x00", s.size())
	if s.size() > MaxText {
		err = s.copyTo(hash)
	} else {
		err = s.copyTo(io.MultiWriter(hash, kept))
	}
	return hex.EncodeToString(hash.Sum(nil)), kept.String(), err
}

// Write writes the patch of one path. A side is nil where the path has no file.
// It writes nothing if git would see no difference.
func Write(w io.Writer, path string, old, now *Side) error {
	if old != nil && now != nil && old.Mode.Type() != now.Mode.Type() {
		if err := Write(w, path, old, nil); err != nil {
			return err
		}
		old = nil
	}
	oldID, oldText, err := old.read()
	if err != nil {
		return err
	}
	newID, newText, err := now.read()
	if err != nil || oldID == newID && (old == nil || old.mode() == now.mode()) {
		return err
	}

	var head bytes.Buffer
	from, to, sameMode := quote("a/"+path), quote("b/"+path), ""
	fmt.Fprintf(&head, "diff --git %s %s\n", from, to)
	switch {
	case old == nil:
		from = "/dev/null"
		fmt.Fprintf(&head, "new file mode %s\n", now.mode())
	case now == nil:
		to = "/dev/null"
		fmt.Fprintf(&head, "deleted file mode %s\n", old.mode())
	case old.mode() != now.mode():
		fmt.Fprintf(&head, "old mode %s\nnew mode %s\n", old.mode(), now.mode())
	default:
		sameMode = " " + old.mode()
	}
	if oldID != newID {
		fmt.Fprintf(&head, "index %s..%s%s\n", oldID, newID, sameMode)
	}
	if oldID == newID || old.size()+now.size() == 0 {
		_, err = head.WriteTo(w)
		return err
	}

	lines := ""
	if max(old.size(), now.size()) <= MaxText {
		lines, _ = Hunks(oldText, newText)
	}
	if plain := strings.ReplaceAll(lines, "\r\n", "\n"); lines != "" && termsafe.Text(plain) == plain {
		_, err = fmt.Fprintf(w, "%s--- %s\n+++ %s\n%s", &head, from, to, lines)
		return err
	}
	// One control character must not be enough to keep a file's text from its reader.
	var comment bytes.Buffer
	if lines != "" {
		fmt.Fprintf(&comment, "# %s has bytes that a terminal would act on, so git gets it as binary. Spelled out:\n", quote(path))
	}
	for line := range strings.Lines(lines) {
		comment.WriteString("# " + termsafe.Text(line))
	}
	if _, err := fmt.Fprintf(w, "%s%sGIT binary patch\n", &comment, &head); err != nil {
		return err
	}
	return writeLiteral(w, now)
}

// Hunks returns the lines in which two contents differ, not yet escaped. text is false if they are data and not lines.
func Hunks(old, now string) (lines string, text bool) {
	if isData(old, now) {
		return "", false
	}
	return hunks(old, now), true
}

// isData reports whether a difference is not worth spelling out. Git's rule, any
// NUL, would let one such byte at its end hide a script that a shell still runs.
func isData(old, now string) bool {
	text, odd := cmp.Or(now, old), 0
	for _, r := range text {
		if r == utf8.RuneError || r < ' ' && !unicode.IsSpace(r) {
			odd++
		}
	}
	return strings.Contains(text, "\x00") && odd > len(text)/5
}

// quote spells a name as git does, and also quotes one that has a space.
func quote(name string) string {
	var b strings.Builder
	for _, c := range []byte(name) {
		switch {
		case c == '"' || c == '\\':
			b.Write([]byte{'\\', c})
		case c < ' ' || c > '~':
			fmt.Fprintf(&b, `\%03o`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.String() == name && !strings.Contains(name, " ") {
		return name
	}
	return `"` + b.String() + `"`
}
