package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
)

// edit is one call of edit_file.
type edit struct {
	old, new string
	all      bool
}

// unfit says why an edit does not fit its file. It is safe to show, and may have several lines.
type unfit string

func (u unfit) Error() string { return string(u) }

func editFile(ctx context.Context, sandbox *openSandbox, args input) (*Output, error) {
	e := edit{args.text("old_text"), args.text("new_text"), args.boolean("replace_all")}
	switch e.old {
	case "":
		return nil, errors.New("old_text is empty, so nothing was changed; give the text to replace, or write the whole file with write_file")
	case e.new:
		return nil, errors.New("old_text and new_text are the same, so nothing was changed")
	}
	var found matches
	err := sandbox.Edit(ctx, args.text("path"), func(content []byte) (edited []byte, err error) {
		edited, found, err = e.apply(content)
		return edited, err
	})
	if why, ok := errors.AsType[unfit](err); ok {
		return &Output{Text: fmt.Sprintf("Error: nothing was changed in %s: %s", termsafe.Line(args.text("path"), 500), why), IsError: true}, nil
	} else if err != nil {
		return nil, withRemedy(err)
	}
	return sandbox.wrote(fmt.Sprintf("Replaced %s of", found), args.text("path")), nil
}

// apply edits a file's content, in the encoding that it declares.
func (e edit) apply(content []byte) ([]byte, matches, error) {
	mark, encoding := encodingOf(content)
	content = content[len(mark):]
	text, _ := encoding.NewDecoder().Bytes(content) // the check below finds any damage
	if again, err := encoding.NewEncoder().Bytes(text); err != nil || !bytes.Equal(again, content) {
		return nil, matches{}, unfit("it is not valid in the encoding that its first bytes declare; edit it with code")
	}
	if mark != "" { // the mark stays, even if the model has copied it from a command's output
		e.old, e.new = strings.TrimPrefix(e.old, "\ufeff"), strings.TrimPrefix(e.new, "\ufeff")
	}
	edited, found, err := e.replace(string(text))
	if err != nil {
		return nil, found, err
	}
	encoded, err := encoding.NewEncoder().String(edited)
	return []byte(mark + encoded), found, err
}

// replace tries the readings of an edit in turn, and carries out the first that matches.
func (e edit) replace(text string) (string, matches, error) {
	if foreign := e.foreignLetter(text); foreign != 0 {
		return "", matches{}, unfit(fmt.Sprintf("it is not UTF-8 and does not declare its encoding, so the bytes for %q are unknown; edit it with code", foreign))
	}
	for _, read := range []func(edit, string) edit{asTyped, unspelled, atTheEnd} {
		reading := read(e, text)
		if reading.old == "" {
			continue
		}
		s := newSearch(text, reading)
		found := s.count()
		switch {
		case found.count == 0:
			continue
		case found.count > 1 && !e.all:
			return "", found, unfit(fmt.Sprintf("old_text has %s; add the lines around the one that you mean, or set replace_all", found))
		case int64(len(text))+int64(found.count)*int64(len(e.new)-len(e.old)) > 2*protocol.MaxEdited:
			return "", found, unfit(fmt.Sprintf("it would grow past %s; edit it with code", bytesize.Format(2*protocol.MaxEdited)))
		}
		return s.replace(), found, nil
	}
	return "", matches{}, unfit("old_text has no match. " + e.nearMiss(text))
}

func asTyped(e edit, _ string) edit { return e }

// unspelled takes each escape that read_file shows for this text, such as \xe9 or \x1b, for what it stands for.
func unspelled(e edit, text string) edit {
	var pairs []string
	seen := map[string]bool{}
	for size := 0; len(text) > 0; text = text[size:] {
		_, size = utf8.DecodeRuneInString(text)
		char := text[:size]
		if ' ' <= char[0] && char[0] <= '~' || seen[char] || strings.HasPrefix(text, "\r\n") {
			continue
		}
		seen[char] = true
		if shown := termsafe.Text(char); shown != char && strings.Contains(e.old, shown) {
			pairs = append(pairs, shown, char)
		}
	}
	if len(pairs) == 0 {
		return edit{}
	}
	unspell := strings.NewReplacer(pairs...)
	return edit{old: unspell.Replace(e.old), new: unspell.Replace(e.new), all: e.all}
}

// atTheEnd drops the final newline that a model gives the last line of a file that has none.
func atTheEnd(e edit, text string) edit {
	e.old, _ = cutLineEnd(e.old)
	text, last := foldLineEnds(text), foldLineEnds(e.old)
	if strings.HasSuffix(text, "\n") || !strings.HasSuffix(text, last) || strings.Index(text, last) != len(text)-len(last) {
		return edit{}
	}
	e.new, _ = cutLineEnd(e.new)
	return e
}

// foreignLetter returns a character beyond ASCII that the edit would bring into a
// text in some other encoding than UTF-8, or 0. A few stray bytes do not make it one.
func (e edit) foreignLetter(text string) rune {
	strays := 0
	for at, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[at:], "\ufffd") {
			strays++
		} else if r >= utf8.RuneSelf {
			strays--
		}
	}
	if strays <= 0 {
		return 0
	}
	copied := map[rune]bool{} // a pair of another encoding's bytes can look like UTF-8
	for _, r := range e.old {
		copied[r] = true
	}
	for _, r := range e.new {
		if r >= utf8.RuneSelf && !copied[r] {
			return r
		}
	}
	return 0
}
