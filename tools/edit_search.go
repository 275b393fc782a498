package tools

import (
	"cmp"
	"fmt"
	"iter"
	"strings"
)

// maxLinesNamed bounds the matches whose lines a model is told.
const maxLinesNamed = 10

// search finds an edit's old text in a file, where a line end of either kind matches one of the other.
type search struct {
	edit
	text    string
	folded  string // text as it is searched
	literal bool   // the edit is about line ends, so none is adapted
}

func newSearch(text string, e edit) *search {
	s := &search{edit: e, text: text, folded: text}
	s.literal = foldLineEnds(e.old) == foldLineEnds(e.new) || strings.HasSuffix(e.old, "\r")
	if s.literal {
		return s
	}
	if strings.Contains(e.old, "\r\n") {
		s.old, s.new = foldLineEnds(e.old), foldLineEnds(e.new)
	}
	s.folded = foldLineEnds(text)
	return s
}

func foldLineEnds(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func cutLineEnd(line string) (body, end string) {
	body, ok := strings.CutSuffix(line, "\n")
	if ok {
		body = strings.TrimSuffix(body, "\r")
	}
	return body, line[len(body):]
}

// starts yields where each match begins in folded. Matches that overlap count, unless all are to be replaced.
func (s *search) starts() iter.Seq[int] {
	return func(yield func(int) bool) {
		overlap := !s.all
		for from, last := 0, -1; ; {
			i := strings.Index(s.folded[from:], s.old)
			if i < 0 || !yield(from+i) {
				return
			}
			// One overlap proves the edit ambiguous, and to find them all could take long.
			overlap = overlap && (last < 0 || from+i >= last+len(s.old))
			last = from + i
			from = last + len(s.old)
			if overlap {
				from = last + 1
			}
		}
	}
}

// matches counts them, and has the lines of the first few.
type matches struct {
	count int
	lines []string
}

func (m matches) String() string {
	lines := strings.Join(m.lines, ", ")
	if m.count == 1 {
		return "1 match, at line " + lines
	} else if m.count > len(m.lines) {
		lines += ", ..."
	}
	return fmt.Sprintf("%d matches, at lines %s", m.count, lines)
}

func (s *search) count() (found matches) {
	for at := range s.starts() {
		found.count++
		if found.count <= maxLinesNamed {
			found.lines = append(found.lines, fmt.Sprint(1+strings.Count(s.folded[:at], "\n")))
		}
	}
	return found
}

// replace leaves every byte outside the matches as it is.
func (s *search) replace() string {
	var out strings.Builder
	inText, inFolded := 0, 0
	// advance moves on to a place in folded, and returns the text that it passed.
	advance := func(to int) string {
		from := inText
		for ; inFolded < to; inFolded++ {
			if !s.literal && strings.HasPrefix(s.text[inText:], "\r\n") {
				inText++
			}
			inText++
		}
		return s.text[from:inText]
	}
	lineEnd, endsAt := "", -1
	for at := range s.starts() {
		out.WriteString(advance(at))
		if endsAt < inText {
			lineEnd, endsAt = lineEndAt(s.text, inText)
		}
		if matched := advance(at + len(s.old)); s.literal || !strings.Contains(s.new, "\n") {
			out.WriteString(s.new)
		} else {
			out.WriteString(withLineEnds(s.new, matched, lineEnd))
		}
	}
	out.WriteString(s.text[inText:])
	return out.String()
}

// lineEndAt returns the end of the line that holds a byte, and where that line stops. A last line with none takes that of the line before.
func lineEndAt(text string, at int) (end string, stop int) {
	i := strings.IndexByte(text[at:], '\n')
	if i < 0 {
		_, end = cutLineEnd(text[:strings.LastIndexByte(text, '\n')+1])
		return cmp.Or(end, "\n"), len(text)
	}
	_, end = cutLineEnd(text[:at+i+1])
	return end, at + i
}

// withLineEnds gives the lines of a replacement the ends that the file has there, which may be
// mixed. A line that was in the match keeps its own. Any other takes that of the line in whose place it is.
func withLineEnds(replacement, matched, around string) string {
	var ends []string
	byBody := map[string][]string{}
	for line := range strings.Lines(matched) {
		if body, end := cutLineEnd(line); end != "" {
			ends, byBody[body] = append(ends, end), append(byBody[body], end)
		}
	}
	var out strings.Builder
	for line := range strings.Lines(replacement) {
		if len(ends) > 0 {
			around, ends = ends[0], ends[1:]
		}
		switch body, end := cutLineEnd(line); {
		case end != "\n": // none, or one that the model chose
			out.WriteString(line)
		case len(byBody[body]) > 0:
			out.WriteString(body + byBody[body][0])
			byBody[body] = byBody[body][1:]
		default:
			out.WriteString(body + around)
		}
	}
	return out.String()
}
