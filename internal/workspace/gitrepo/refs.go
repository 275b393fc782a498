package gitrepo

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/sable/sable/internal/workspace/policy"
)

const (
	maxRef   = 4 << 10
	maxLine  = 1 << 20
	maxLines = 1 << 20 // in packed-refs, shallow or a reflog
	maxList  = 64 << 20
)

// validRef reports whether git takes a name for a ref's. It passes over any other, which so keeps nothing reachable.
func validRef(name string) bool {
	if !strings.HasPrefix(name, "refs/") || strings.HasSuffix(name, ".") || strings.Contains(name, "..") || strings.Contains(name, "@{") ||
		strings.ContainsAny(name, " ~^:?*[\\\x7f") || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' }) {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}

// refGroup returns the folded name of the folder in refs that holds a ref.
func refGroup(name string) string {
	group, _, _ := strings.Cut(strings.TrimPrefix(name, "refs/"), "/")
	return policy.Fold(group)
}

// isReserved reports whether a ref is one that the code may not set.
func isReserved(name string) bool {
	group := refGroup(name)
	return group == "replace" || group == "sable"
}

// readRef returns the object that the host's file names, which is "" for a symbolic ref. Like git, it ignores what follows the name.
func (r *Repo) readRef(rel string) (ID, error) {
	if kind, _ := (policy.InRoot{Root: r.root}).Type(rel); kind == fs.ModeSymlink { // an old form of symbolic ref
		return "", nil
	}
	data, err := ReadFile(r.root, rel, maxRef)
	if size := 2 * int(r.format); err == nil && (len(data) == size || len(data) > size && isSpace(data[size])) {
		if id, ok := r.format.parse(string(data[:size])); ok {
			return id, nil
		}
	}
	return "", err
}

// parseRef is readRef for new content, which must be just as git writes it.
func (f format) parseRef(content *io.SectionReader) (ID, error) {
	data, err := readAll(content, maxRef)
	if err != nil {
		return "", err
	}
	text := strings.TrimSuffix(string(data), "\n")
	if target, ok := strings.CutPrefix(text, "ref: "); ok && validRef(target) && !isReserved(target) {
		return "", nil
	} else if id, ok := f.parse(text); ok {
		return id, nil
	}
	return "", errMalformed
}

// eachLine visits the lines of a file, which may be nil. All of them must end in a newline, or with torn all but the last.
func eachLine(content *io.SectionReader, torn bool, visit func(line string) error) error {
	if content == nil || content.Size() == 0 {
		return nil
	} else if content.Size() > maxList {
		return errTooLarge
	}
	var last [1]byte
	if _, err := content.ReadAt(last[:], content.Size()-1); err != nil || last[0] != '\n' && !torn {
		return errMalformed
	}
	lines := bufio.NewScanner(fromStart(content))
	lines.Buffer(nil, maxLine)
	lines.Split(func(data []byte, atEnd bool) (int, []byte, error) { // to git, a carriage return is part of the line
		n, _, err := bufio.ScanLines(data, atEnd)
		if n == 0 {
			return 0, nil, err
		}
		return n, bytes.TrimSuffix(data[:n], []byte("\n")), err
	})
	for n := 0; lines.Scan(); n++ {
		if n == maxLines {
			return errTooLarge
		} else if err := visit(lines.Text()); err != nil {
			return err
		}
	}
	return lines.Err()
}

// openIfThere returns nil for a file that does not exist.
func (s *store) openIfThere(rel string) (*io.SectionReader, error) {
	content, err := s.open(rel)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return content, err
}

// eachPacked visits the refs in a packed-refs file.
func (f format) eachPacked(content *io.SectionReader, visit func(name string, id ID)) error {
	first, sorted, mayPeel, previous := true, false, false, ""
	return eachLine(content, false, func(line string) error {
		traits, isHeader := strings.CutPrefix(line, "# pack-refs with:")
		if isHeader, first = isHeader && first, false; isHeader {
			sorted = strings.Contains(traits, "sorted")
			return nil
		}
		text, name, _ := strings.Cut(line, " ")
		if peeled, ok := strings.CutPrefix(line, "^"); ok && mayPeel {
			text, name = peeled, ""
		} else if !validRef(name) || sorted && name <= previous {
			return errMalformed
		}
		id, ok := f.parse(text)
		if !ok {
			return errMalformed
		} else if mayPeel = name != ""; mayPeel {
			previous = name
			visit(name, id)
		}
		return nil
	})
}

func (s *store) eachHostPacked(visit func(name string, id ID)) error {
	content, err := s.openIfThere(path.Join(s.Common, "packed-refs"))
	if err != nil {
		return err
	}
	return s.format.eachPacked(content, visit)
}

// eachLoose visits the refs beneath a folder that have files of their own. The id of a symbolic or broken one is "".
func (s *store) eachLoose(dir string, visit func(name string, id ID)) error {
	if strings.Count(dir, "/") > 64 {
		return errTooLarge
	}
	err := List(s.root, path.Join(s.Common, dir), func(entry fs.DirEntry) error {
		name := dir + "/" + entry.Name()
		if entry.IsDir() {
			return s.eachLoose(name, visit)
		}
		id, _ := s.readRef(path.Join(s.Common, name)) // it is then of no use as a start
		visit(name, id)
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// parseLog returns the objects before and after a line of a reflog, and its part from the second on.
func (f format) parseLog(line string) (from, to ID, event string, ok bool) {
	before, event, _ := strings.Cut(line, " ")
	after, who, _ := strings.Cut(event, " ")
	from, fromOK := f.parse(before)
	to, toOK := f.parse(after)
	return from, to, event, fromOK && toOK && strings.Contains(who, "> ")
}

// idSet is a set of objects.
type idSet map[ID]bool

func (f format) parseShallow(content *io.SectionReader) (idSet, error) {
	ids := idSet{}
	return ids, eachLine(content, true, func(line string) error {
		id, ok := f.parse(line)
		if !ok {
			return errMalformed
		}
		ids[id] = true
		return nil
	})
}
